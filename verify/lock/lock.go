// Package lock reads and writes mcp-tools.lock. docs/lockfile.md specifies the format.
//
// Start with [Read]. Any pull request can edit a lockfile, so a [Pin] is only a claim. Package verify checks it.
package lock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	// FileName is a lockfile's usual name.
	FileName  = "mcp-tools.lock"
	mediaType = "application/vnd.assay.lock.v1+json"
	// maxBytes has room for some 150,000 definitions.
	maxBytes = 32 << 20
)

type document struct {
	MediaType string `json:"mediaType"`
	Servers   []Pin  `json:"servers"`
}

// Read returns a lockfile's pins, sorted by name. The error wraps [fs.ErrNotExist] if there is no file.
func Read(path string) ([]Pin, error) {
	// The revision is taken first, so that a write during the read makes the revision look old, never new.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	data, err := files.Read(path, maxBytes)
	if err != nil {
		return nil, err
	}
	pins, err := parse(path, data)
	for i := range pins {
		pins[i].revision = info
	}
	return pins, err
}

func parse(path string, data []byte) ([]Pin, error) {
	var doc document
	if err := strictjson.Decode(strictjson.Text(data), &doc); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if doc.MediaType != mediaType {
		return nil, fmt.Errorf("%s: not a lockfile that this version can read: its mediaType is not %s",
			path, mediaType)
	}
	slices.SortFunc(doc.Servers, byName)
	for i, pin := range doc.Servers {
		if err := pin.check(); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if i > 0 && byName(doc.Servers[i-1], pin) == 0 {
			return nil, fmt.Errorf("%s: %s is pinned twice; keep one of the two", path, pin.Name)
		}
		doc.Servers[i].File = path
	}
	return doc.Servers, nil
}

func byName(a, b Pin) int { return cmp.Compare(a.Name.Lower(), b.Name.Lower()) }

// Lookup returns the pin of that name.
func Lookup(pins []Pin, name manifest.Name) (Pin, bool) {
	i := slices.IndexFunc(pins, func(p Pin) bool { return p.Name.Lower() == name.Lower() })
	if i < 0 {
		return Pin{}, false
	}
	return pins[i], true
}

// Find returns the lockfile that applies in dir: the nearest one there or above, up to the root
// of the repository. Where there is none, it returns the path that a new one in dir would have.
func Find(dir string) (string, error) {
	start, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	for dir = start; ; dir = filepath.Dir(dir) {
		path := filepath.Join(dir, FileName)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil || dir == filepath.Dir(dir) {
			return filepath.Join(start, FileName), nil
		}
	}
}

// maxRereads bounds how often [Retry] starts again because the lockfile was rewritten.
const maxRereads = 20

// Retry calls check with the pin. If that fails and the lockfile has been rewritten since the pin was
// read, it calls check again with the pin that is there now. It returns the last pin and error.
//
// A pin, its evidence and its allowance are separate files, and readers take no lock. So a check
// that overlaps the end of "assay pin" may see the old pin with the new files.
func Retry(pin Pin, check func(Pin) error) (Pin, error) {
	err := check(pin)
	for tries := 0; err != nil && tries < maxRereads && pin.isRewritten(); tries++ {
		// A lockfile that cannot be read any more has no better pin to offer.
		pins, _ := Read(pin.File)
		now, found := Lookup(pins, pin.Name)
		if !found {
			break
		}
		pin = now
		err = check(pin)
	}
	return pin, err
}

// isRewritten reports whether the pin's lockfile has been replaced since the pin was read from it.
func (p Pin) isRewritten() bool {
	now, err := os.Stat(p.File)
	return p.revision != nil && err == nil && !files.Unchanged(p.revision, now)
}

// An Entry is a pin with the files that are kept beside its lockfile.
type Entry struct {
	Pin      Pin
	Evidence ledger.Evidence
}

// Write puts the pin and its evidence in pin.File, in place of any pin of that name.
// If it fails, the files are as they were.
func Write(pin Pin, evidence ledger.Evidence) error {
	return WriteAll(pin.File, []Entry{{pin, evidence}})
}

// WriteAll is [Write] for many pins of the lockfile at path, which it reads and replaces only once.
func WriteAll(path string, entries []Entry) error {
	for _, e := range entries {
		if err := e.Pin.check(); err != nil {
			return err
		}
		if e.Pin.File != path {
			return fmt.Errorf("the pin of %s belongs in %s, not in %s", e.Pin.Name, e.Pin.File, path)
		}
	}
	return edit(path, entries, func(pins map[string]Pin) {
		for _, e := range entries {
			if old, ok := pins[e.Pin.Name.Lower()]; !ok || !old.Equal(e.Pin) {
				pins[e.Pin.Name.Lower()] = e.Pin
			}
		}
	})
}

// Remove takes the pin of that name and its evidence out of pin.File. If it fails, the files are as they were.
func Remove(pin Pin) error {
	return edit(pin.File, []Entry{{Pin: pin}}, func(pins map[string]Pin) { delete(pins, pin.Name.Lower()) })
}

// ReadByName is [Read], with each pin under its name in lower case. A missing file has no pins.
func ReadByName(path string) (map[string]Pin, error) {
	pins, err := Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	named := map[string]Pin{}
	for _, pin := range pins {
		named[pin.Name.Lower()] = pin
	}
	return named, nil
}

// edit changes a lockfile's pins, and replaces the evidence of the entries.
func edit(path string, entries []Entry, change func(pins map[string]Pin)) error {
	dir := path + ".d"
	if err := cmp.Or(files.RefuseLink(path), files.RefuseLink(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	unlock, err := files.Lock(filepath.Join(dir, ".lock"))
	if err != nil {
		return err
	}
	defer unlock()

	pins, err := ReadByName(path)
	if err != nil {
		return err
	}
	change(pins)
	lockfile, err := files.Encode(document{mediaType, slices.SortedFunc(maps.Values(pins), byName)})
	if err != nil {
		return err
	}
	if len(lockfile) > maxBytes {
		return fmt.Errorf("%s would be larger than the limit of %d bytes; keep some pins in another lockfile",
			path, maxBytes)
	}
	list := []file{
		{filepath.Join(dir, ".gitattributes"), []byte("* -text\n")},
		{filepath.Join(dir, ".gitignore"), []byte(".lock\n")},
	}
	for _, e := range entries {
		list = append(list,
			file{e.Pin.evidencePath("manifest"), e.Evidence.Manifest},
			file{e.Pin.evidencePath("publisher"), e.Evidence.Bundle},
			file{e.Pin.evidencePath("approval"), e.Evidence.Approval})
	}
	// The lockfile comes last. Until then the evidence may not match the old pin, so package verify
	// keeps a backup of the old evidence, for readers and in case of a crash.
	return replace(append(list, file{path, lockfile}))
}

// A file with nil data is absent.
type file struct {
	path string
	data []byte
}

// replace writes each file in turn, and puts the earlier ones back if one fails.
func replace(list []file) error {
	if len(list) == 0 {
		return nil
	}
	next := list[0]
	if err := files.RefuseLink(next.path); err != nil {
		return err
	}
	old, err := files.Read(next.path, files.MaxBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := files.WriteOrRemove(next.path, next.data, 0o644); err != nil {
		return err
	}
	if err := replace(list[1:]); err != nil {
		return errors.Join(err, files.WriteOrRemove(next.path, old, 0o644))
	}
	return nil
}

// evidencePath is the same for every version of a server, so that git shows what has changed in an update.
func (p Pin) evidencePath(part string) string {
	return filepath.Join(p.File+".d", files.Name(part, p.Name))
}

// Evidence returns the pin's files beside the lockfile, unchecked. An unsigned pin has only a manifest.
func (p Pin) Evidence(limits manifest.Limits) (e ledger.Evidence, err error) {
	e.Manifest, err = files.Read(p.evidencePath("manifest"), limits.WithDefaults().Bytes)
	if err != nil || p.Signer == nil {
		return e, err
	}
	if e.Bundle, err = files.Read(p.evidencePath("publisher"), signing.MaxBundleBytes); err != nil {
		return e, err
	}
	e.Approval, err = files.Read(p.evidencePath("approval"), signing.MaxBundleBytes)
	return e, err
}
