// Package drift keeps, in ASSAY_HOME, what a guard saw a server say that its pin does not cover.
//
// A record that blocks lies in a file of its own, so that no later record can replace it.
package drift

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const mediaType = "application/vnd.assay.drift.v1+json"

// A Slot is one of a pin's two records.
type Slot string

const (
	// Block refuses the server for as long as it exists.
	Block Slot = "block"
	// Seen is the latest drift that the guard went on from.
	Seen Slot = "seen"
)

// A Record is one sighting.
type Record struct {
	MediaType string    `json:"mediaType"`
	Time      time.Time `json:"time"`
	// Release is the newest that the pin stood for then.
	Release manifest.Digest `json:"release,omitzero"`
	// Reason quotes nothing that is not signed.
	Reason string `json:"reason"`
	Live   []Live `json:"live"`
}

// Live is one definition as the server gave it.
type Live struct {
	Kind       manifest.Kind      `json:"kind"`
	Definition stdjson.RawMessage `json:"definition"`
	// Served is the signed variant that the connection had been given before, if any.
	Served manifest.Digest `json:"served,omitzero"`
}

// Parse returns the definition.
func (l Live) Parse() (manifest.Definition, error) {
	if l.Kind != manifest.KindInstructions {
		return manifest.ParseDefinition(l.Kind, l.Definition)
	}
	g, err := manifest.ParseGreeting(l.Definition)
	return manifest.Listing{Greetings: []manifest.Greeting{g}}.Instructions()[0], err
}

func (s Slot) path(home string, pin lock.Pin) (string, error) {
	dir, err := files.LockfileFolder(filepath.Join(home, "drift"), pin.File)
	return filepath.Join(dir, files.Name(string(s), pin.Name)), err
}

// Write replaces the record.
func (s Slot) Write(home string, pin lock.Pin, r Record) error {
	path, err := s.path(home, pin)
	if err != nil {
		return err
	}
	r.MediaType = mediaType
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return files.WritePrivate(path, append(data, '\n'))
}

// Read returns nil if there is no record.
func (s Slot) Read(home string, pin lock.Pin) (*Record, error) {
	path, err := s.path(home, pin)
	if err != nil {
		return nil, err
	}
	data, err := files.Read(path, files.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var r Record
	// The parser's own error could quote the server.
	if json.Unmarshal(data, &r) != nil || r.MediaType != mediaType {
		return nil, fmt.Errorf("%s is damaged", path)
	}
	return &r, nil
}

// Clear removes both records.
func Clear(home string, pin lock.Pin) error {
	for _, s := range []Slot{Seen, Block} {
		path, err := s.path(home, pin)
		if err == nil {
			err = os.Remove(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
