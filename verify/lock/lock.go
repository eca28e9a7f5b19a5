// Package lock reads and writes mcp-tools.lock. docs/lockfile.md specifies the format.
//
// Any pull request can edit a lockfile, so a [Pin] is a claim and holds no trust:
// package verify decides whether it stands.
package lock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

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

// A Pin fixes one server to one release and one way of starting it.
type Pin struct {
	// File is the path of the lockfile that holds the pin.
	File string `json:"-"`

	ledger.Release
	// Registry and Signer are both unset in an unsigned pin.
	Registry ledger.Origin  `json:"registry,omitempty"`
	Signer   *ledger.Signer `json:"signer,omitempty"`
	// Follow takes the publisher's releases as the registry approves them, from this one on.
	Follow      bool         `json:"follow,omitzero"`
	Launch      Launch       `json:"launch,omitzero"`
	Guard       Guard        `json:"guard,omitzero"`
	Definitions []Definition `json:"definitions"`
	// PinnedBy says who made the pin. Nothing vouches for it.
	PinnedBy string `json:"pinnedBy,omitempty"`

	revision revision
}

// A Definition is the digest of one greeting or definition of the pinned manifest.
type Definition struct {
	Kind   manifest.Kind   `json:"kind"`
	Name   string          `json:"name,omitempty"`
	Digest manifest.Digest `json:"digest"`
}

// NewPin returns an unsigned pin of m, without a launch.
func NewPin(file string, m *manifest.Manifest) Pin {
	pin := Pin{File: file, Release: ledger.Release{Ref: m.Ref(), Digest: m.Digest()}}
	for _, d := range m.Parts() {
		if d.Kind != manifest.KindServer {
			pin.Definitions = append(pin.Definitions, Definition{d.Kind, d.Name, d.Digest})
		}
	}
	return pin
}

// Equal reports whether two pins say the same, whoever made them and wherever they lie.
func (p Pin) Equal(other Pin) bool {
	p.PinnedBy, other.PinnedBy = "", ""
	a, errA := files.Encode(p)
	b, errB := files.Encode(other)
	return errA == nil && errB == nil && slices.Equal(a, b)
}

func (p Pin) check() error {
	if _, err := manifest.ParseRef(p.Ref.String()); err != nil || p.Version == "" || p.Digest.IsZero() {
		return errors.New("a pin needs a name, a version and a digest")
	}
	if (p.Registry == "") != (p.Signer == nil) {
		return fmt.Errorf("%s: a pin has both a registry and a signer, or neither", p.Name)
	}
	if p.Follow && p.Signer == nil {
		return fmt.Errorf("%s: an unsigned pin has no catalog to follow", p.Name)
	}
	if err := cmp.Or(p.Launch.Check(), p.Guard.check()); err != nil {
		return fmt.Errorf("%s: %w", p.Name, err)
	}
	return nil
}

type document struct {
	MediaType string `json:"mediaType"`
	Servers   []Pin  `json:"servers"`
}

// Read returns a lockfile's pins, sorted by name. The error wraps [fs.ErrNotExist] if there is no file.
func Read(path string) ([]Pin, error) {
	// The time is taken first, so that a write during the read makes the revision look old, never new.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	data, err := files.Read(path, maxBytes)
	if err != nil {
		return nil, err
	}
	pins, err := parse(path, data)
	read := revision{info.ModTime(), manifest.Sum(data)}
	for i := range pins {
		pins[i].revision = read
	}
	return pins, err
}

func parse(path string, data []byte) ([]Pin, error) {
	var doc document
	if err := strictjson.Decode(strictjson.Text(data), &doc); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if doc.MediaType != mediaType {
		return nil, fmt.Errorf("%s: not a lockfile that this version can read: its mediaType is not %s", path, mediaType)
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
