// Package drift stores, in ASSAY_HOME, the definitions that a guard saw and that the server's pin does not cover.
//
// A record that blocks the server has its own file, so that no later record can replace it. Lifting a block deletes
// nothing: [Archive] renames the records, and [Archived] reads them for an incident report.
package drift

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	mediaType = "application/vnd.assay.drift.v1+json"
	// An archived record is archive/TIME/FILE in its lockfile's folder. The times sort as text.
	archiveFolder = "archive"
	archiveTime   = "20060102T150405.000000000Z"
)

// A Slot is one of a pin's two records.
type Slot string

const (
	// Block refuses the server for as long as it exists.
	Block Slot = "block"
	// Seen is the latest change that did not block the server.
	Seen Slot = "seen"
)

// A Record is one observation of changed definitions.
type Record struct {
	MediaType string    `json:"mediaType"`
	Time      time.Time `json:"time"`
	// Release is the newest release that the pin accepted at that time.
	Release manifest.Digest `json:"release,omitzero"`
	// Reason quotes nothing that is not signed.
	Reason string `json:"reason"`
	Live   []Live `json:"live"`
	// Signed is what the live definitions differ from. With it, the record shows the change after the
	// pin has moved to another release. It is nil until [Record.SetSigned].
	Signed *Signed `json:"signed,omitzero"`

	// Archived is when the record was archived, and Slot is where it had been. Only [Archived] sets them.
	Archived time.Time `json:"-"`
	Slot     Slot      `json:"-"`
}

// Signed is the part of a release that a record is about.
type Signed struct {
	Version     manifest.Version `json:"version"`
	Definitions []Live           `json:"definitions"`
}

// SetSigned copies from m the definitions that have the same names as the live ones.
func (r *Record) SetSigned(m *manifest.Manifest) {
	type key struct {
		kind manifest.Kind
		name string
	}
	differs := map[key]bool{}
	for _, stored := range r.Live {
		if d, err := stored.Parse(); err == nil {
			differs[key{d.Kind, d.Name}] = true
		}
	}
	r.Signed = &Signed{Version: m.Ref().Version}
	for _, d := range slices.Concat(m.Contents().Instructions(), m.Contents().Definitions) {
		if differs[key{d.Kind, d.Name}] {
			r.Signed.Definitions = append(r.Signed.Definitions, Live{Kind: d.Kind, Definition: d.Raw})
		}
	}
}

// Parse returns the signed definitions.
func (s *Signed) Parse() ([]manifest.Definition, error) {
	var all []manifest.Definition
	for _, stored := range s.Definitions {
		d, err := stored.Parse()
		if err != nil {
			return nil, errors.New("a recorded definition is damaged")
		}
		all = append(all, d)
	}
	return all, nil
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

func read(path string) (*Record, error) {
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

// Archive lifts the pin's block, if it has one, and keeps both records for [Archived].
func Archive(home string, pin lock.Pin) error {
	now := time.Now().UTC().Format(archiveTime)
	// The block comes last, so that a crash leaves the server blocked.
	for _, s := range []Slot{Seen, Block} {
		path, err := s.path(home, pin)
		if err != nil {
			return err
		}
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		dir := filepath.Join(filepath.Dir(path), archiveFolder, now)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		// Another guard may have archived the record meanwhile.
		err = os.Rename(path, filepath.Join(dir, filepath.Base(path)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Archived returns the pin's archived records, the last to be archived first, and a block before the
// record that was archived with it. The error names those that cannot be read; the rest are still returned.
func Archived(home string, pin lock.Pin) ([]*Record, error) {
	path, err := Block.path(home, pin)
	if err != nil {
		return nil, err
	}
	archive := filepath.Join(filepath.Dir(path), archiveFolder)
	entries, err := os.ReadDir(archive)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var records []*Record
	for _, entry := range slices.Backward(entries) {
		archived, notATime := time.Parse(archiveTime, entry.Name())
		if notATime != nil {
			continue
		}
		for _, s := range []Slot{Block, Seen} {
			r, unreadable := read(filepath.Join(archive, entry.Name(), files.Name(string(s), pin.Name)))
			err = errors.Join(err, unreadable)
			if r != nil {
				r.Archived, r.Slot = archived, s
				records = append(records, r)
			}
		}
	}
	return records, err
}

// Read returns nil if there is no record.
func (s Slot) Read(home string, pin lock.Pin) (*Record, error) {
	path, err := s.path(home, pin)
	if err != nil {
		return nil, err
	}
	return read(path)
}
