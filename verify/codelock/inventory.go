package codelock

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// An inventory describes each file of an install, by its path: the SHA-256 of its content, or where it links to.
type inventory map[string]string

// takeInventory reads every file below dir. It trusts no size or date, and follows no link.
func takeInventory(dir string) (inventory, error) {
	type job struct {
		path string
		kind fs.FileMode
	}
	jobs, all := make(chan job, 256), inventory{}
	var workers sync.WaitGroup
	// mu guards all and failure.
	var mu sync.Mutex
	var failure error
	for range min(runtime.GOMAXPROCS(0), 8) {
		workers.Go(func() {
			buffer := make([]byte, 64<<10)
			for j := range jobs {
				description, err := describeFile(j.path, j.kind, buffer)
				mu.Lock()
				all[filepath.ToSlash(j.path[len(dir)+1:])], failure = description, cmp.Or(failure, err)
				mu.Unlock()
			}
		})
	}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case path == dir:
			return fmt.Errorf("%s is not a folder", dir)
		}
		jobs <- job{path, entry.Type()}
		return nil
	})
	close(jobs)
	workers.Wait()
	return all, cmp.Or(err, failure)
}

func describeFile(path string, kind fs.FileMode, buffer []byte) (string, error) {
	if kind&fs.ModeSymlink != 0 {
		target, err := os.Readlink(path)
		return "link to " + target, err
	}
	if !kind.IsRegular() {
		return kind.String(), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	// The wrapper hides the file's own WriteTo, which would allocate a buffer for each file.
	_, err = io.CopyBuffer(sum, struct{ io.Reader }{f}, buffer)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// finderFile is added by the Finder to each folder that a person looks at.
const finderFile = ".DS_Store"

// dataExtensions are those of the logs and databases that some servers, such as server-memory, keep beside their code.
var dataExtensions = []string{".jsonl", ".ndjson", ".log", ".db", ".sqlite", ".sqlite3"}

// isData reports whether adding a file leaves the code unchanged. Such a file that came in a package is checked.
func isData(file string) bool {
	// SQLite adds files such as notes.db-wal.
	extension, _, _ := strings.Cut(filepath.Ext(file), "-")
	return slices.Contains(dataExtensions, extension) || filepath.Base(file) == finderFile
}

// shadows reports whether Node could load file in place of the install's code. It takes a file of any extension for a
// script, so an added quick.db would come before the package quick.db, or before quick.db.js beside it.
func (before inventory) shadows(file string) bool {
	isInstalled := func(extension string) bool { return before[file+extension] != "" }
	folder := path.Dir(file)
	if strings.HasPrefix(path.Base(folder), "@") {
		folder = path.Dir(folder)
	}
	// The name of a package cannot begin with a dot.
	return path.Base(folder) == "node_modules" && path.Base(file) != finderFile ||
		slices.ContainsFunc([]string{".js", ".json", ".node"}, isInstalled)
}

// difference describes the first way in which now differs from the inventory, or returns "".
func (before inventory) difference(now inventory) string {
	maps.DeleteFunc(now, func(file, _ string) bool {
		return before[file] == "" && isData(file) && !before.shadows(file)
	})
	if maps.Equal(before, now) {
		return ""
	}
	for _, path := range slices.Sorted(maps.Keys(now)) {
		if was, known := before[path]; !known {
			return fmt.Sprintf("%.200q was added", path)
		} else if was != now[path] {
			return fmt.Sprintf("%.200q was edited", path)
		}
	}
	removed := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(path string) bool { return now[path] != "" })
	return fmt.Sprintf("%.200q was removed", removed[0])
}
