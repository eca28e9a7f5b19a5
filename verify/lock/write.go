package lock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

// The evidence has one path per server, whatever the version, so that git shows the changed words.
func (p Pin) evidencePath(part string) string {
	return filepath.Join(p.File+".d", files.Name(part, p.Name))
}

// Evidence returns the files that lie beside the lockfile for this pin, unchecked.
// An unsigned pin has only a manifest.
func (p Pin) Evidence(limits manifest.Limits) (e ledger.Evidence, err error) {
	if e.Manifest, err = files.Read(p.evidencePath("manifest"), limits.WithDefaults().Bytes); err != nil || p.Signer == nil {
		return e, err
	}
	if e.Bundle, err = files.Read(p.evidencePath("publisher"), signing.MaxBundleBytes); err != nil {
		return e, err
	}
	e.Approval, err = files.Read(p.evidencePath("approval"), signing.MaxBundleBytes)
	return e, err
}

// Write puts the pin and its evidence in pin.File, in place of any pin of that name.
// If it fails, the files are as they were.
func Write(pin Pin, evidence ledger.Evidence) error {
	if err := pin.check(); err != nil {
		return err
	}
	return edit(pin, evidence, func(pins []Pin) []Pin {
		if old, ok := Lookup(pins, pin.Name); ok && old.Equal(pin) {
			return pins
		}
		return append(without(pins, pin), pin)
	})
}

// Remove takes the pin of that name and its evidence out of pin.File. If it fails, the files are as they were.
func Remove(pin Pin) error {
	return edit(pin, ledger.Evidence{}, func(pins []Pin) []Pin { return without(pins, pin) })
}

func without(pins []Pin, pin Pin) []Pin {
	return slices.DeleteFunc(pins, func(p Pin) bool { return byName(p, pin) == 0 })
}

func edit(pin Pin, evidence ledger.Evidence, change func([]Pin) []Pin) error {
	dir := pin.File + ".d"
	if err := cmp.Or(files.RefuseLink(pin.File), files.RefuseLink(dir)); err != nil {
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

	pins, err := Read(pin.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	pins = change(pins)
	slices.SortFunc(pins, byName)
	lockfile, err := files.Encode(document{mediaType, pins})
	if err != nil {
		return err
	}
	if len(lockfile) > maxBytes {
		return fmt.Errorf("%s would be larger than the limit of %d bytes; keep some pins in another lockfile", pin.File, maxBytes)
	}
	// The lockfile comes last. Until then the evidence may not match the old pin, so package verify
	// keeps a backup of the old evidence, for readers and in case of a crash.
	return replace([]file{
		{filepath.Join(dir, ".gitattributes"), []byte("* -text\n")},
		{filepath.Join(dir, ".gitignore"), []byte(".lock\n")},
		{pin.evidencePath("manifest"), evidence.Manifest},
		{pin.evidencePath("publisher"), evidence.Bundle},
		{pin.evidencePath("approval"), evidence.Approval},
		{pin.File, lockfile},
	})
}

// A file with nil data is absent.
type file struct {
	path string
	data []byte
}

func (f file) write() error {
	if f.data != nil {
		return files.Replace(f.path, f.data, 0o644)
	}
	if err := os.Remove(f.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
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
	if err := next.write(); err != nil {
		return err
	}
	if err := replace(list[1:]); err != nil {
		return errors.Join(err, file{next.path, old}.write())
	}
	return nil
}
