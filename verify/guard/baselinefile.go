package guard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	baselineType     = "application/vnd.assay.baseline.v1+json"
	maxBaselineBytes = 8 << 20
	maxKeyBytes      = 1024
)

func baselineFolder(home string) string { return filepath.Join(home, "baselines") }

func readMarkKey(home string) ([]byte, error) {
	return files.Read(filepath.Join(baselineFolder(home), "key"), maxKeyBytes)
}

// loadBaseline returns one that can be used, also with an error.
func loadBaseline(home string, server manifest.Name) (*baseline, error) {
	b, folder := newBaseline(), baselineFolder(home)
	unlock, err := lockBaselines(folder)
	if err != nil {
		return b, err
	}
	defer unlock()
	key, err := readMarkKey(home)
	if errors.Is(err, fs.ErrNotExist) {
		key = []byte(rand.Text())
		err = files.WritePrivate(filepath.Join(folder, "key"), key)
	}
	if err != nil {
		return b, err
	}
	b.key, b.path = key, filepath.Join(folder, files.Name("baseline", server))
	return b, b.mergeStored()
}

func lockBaselines(folder string) (unlock func(), err error) {
	return files.LockOrProceed(filepath.Join(folder, "lock"))
}

func (b *baseline) mergeStored() error {
	data, err := files.Read(b.path, maxBaselineBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var stored baseline
	if json.Unmarshal(data, &stored) != nil || stored.MediaType != baselineType {
		return fmt.Errorf("%s is damaged", b.path)
	}
	b.merge(&stored)
	return nil
}

// save does nothing for a baseline without the home's key, whose marks no other guard could match.
func (b *baseline) save() error {
	if b.path == "" {
		return nil
	}
	unlock, err := lockBaselines(filepath.Dir(b.path))
	if err != nil {
		return err
	}
	defer unlock()
	// A damaged file was reported when it was loaded, and is replaced.
	_ = b.mergeStored()
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return files.WritePrivate(b.path, data)
}
