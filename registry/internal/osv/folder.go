package osv

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// maxRecordBytes is many times the size of a record that lists thousands of versions.
const maxRecordBytes = 16 << 20

// A Folder is a folder of archives that its owner keeps current. It is safe for concurrent use.
type Folder struct {
	Path string

	// mu guards the fields below. It is held while the archives are read, so that they are read only once.
	mu       sync.Mutex
	archives []archiveFile
	database *Database
	err      error
}

// An archiveFile identifies one version of an archive.
type archiveFile struct {
	path string
	info fs.FileInfo
}

func (a archiveFile) same(b archiveFile) bool {
	return a.path == b.path && os.SameFile(a.info, b.info) && a.info.Size() == b.info.Size() &&
		a.info.ModTime().Equal(b.info.ModTime()) && a.info.Mode() == b.info.Mode()
}

// Load returns the advisories in the zip files of the folder and its subfolders. It reads them again only if one has
// changed. It fails unless every archive can be read, and one of them has an advisory.
func (f *Folder) Load() (*Database, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	archives, err := f.list()
	if err != nil {
		return nil, err
	}
	if !slices.EqualFunc(archives, f.archives, archiveFile.same) {
		f.archives = archives
		f.database, f.err = readArchives(archives)
	}
	return f.database, f.err
}

func (f *Folder) list() (archives []archiveFile, _ error) {
	// The final separator makes the walk follow a link to the folder.
	err := filepath.WalkDir(f.Path+string(filepath.Separator), func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || !hasExtension(d.Name(), ".zip") {
			return err
		}
		info, err := os.Stat(path)
		archives = append(archives, archiveFile{path, info})
		return err
	})
	if err == nil && len(archives) == 0 {
		err = fmt.Errorf("%s has no .zip file; save OSV's all.zip for npm or PyPI there, without unpacking it", f.Path)
	}
	return archives, err
}

// hasExtension is false for the "._" files in which macOS keeps another file's attributes.
func hasExtension(name, extension string) bool {
	return strings.EqualFold(path.Ext(name), extension) && !strings.HasPrefix(path.Base(name), "._")
}

func readArchives(archives []archiveFile) (*Database, error) {
	d := &Database{packages: map[packageKey][]Advisory{}, newest: map[Ecosystem]time.Time{}}
	for _, archive := range archives {
		if err := d.readArchive(archive.path); err != nil {
			return nil, fmt.Errorf("%s: %w", archive.path, err)
		}
	}
	if len(d.newest) == 0 {
		return nil, errors.New("the archives have no advisory about npm or PyPI")
	}
	return d, nil
}

func (d *Database) readArchive(path string) error {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	for _, entry := range archive.File {
		if !hasExtension(entry.Name, ".json") {
			continue
		}
		r, err := readRecord(entry)
		if err != nil {
			return fmt.Errorf("%.200s: %w", entry.Name, err)
		}
		d.add(r)
	}
	return nil
}

func readRecord(entry *zip.File) (record, error) {
	// Package zip refuses a member that is larger than its header says.
	if entry.UncompressedSize64 > maxRecordBytes {
		return record{}, fmt.Errorf("it is larger than the limit of %d MiB", maxRecordBytes>>20)
	}
	content, err := entry.Open()
	if err != nil {
		return record{}, err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	if err != nil {
		return record{}, err
	}
	return parseRecord(data)
}

func parseRecord(data []byte) (r record, _ error) {
	if err := json.Unmarshal(strictjson.Text(data), &r, jsontext.AllowInvalidUTF8(true)); err != nil {
		return r, fmt.Errorf("not an OSV record: %w", err)
	}
	if r.ID == "" {
		return r, errors.New(`not an OSV record: it has no "id"`)
	}
	return r, nil
}
