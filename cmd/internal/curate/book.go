package curate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// A Book is the file that records the launches that a curator has confirmed. Anyone who can write it can run commands
// as the curator. The keys of its maps are server names in lower case.
type Book struct {
	MediaType string `json:"mediaType"`
	// Origin is the registry that has the releases.
	Origin  ledger.Origin     `json:"origin"`
	Servers map[string]record `json:"servers"`
	// Unanswered has the releases that were sent without an answer, so the registry may or may not have them.
	Unanswered map[string]unanswered `json:"unanswered,omitempty"`
	// Signed has the digests of the curator's latest releases. They show which releases a key's thief did not make.
	Signed map[string][]manifest.Digest `json:"signed,omitempty"`

	path string
	// lock keeps other processes from changing the file. It is nil for a book from [ReadBook].
	lock *flock.Flock
}

// A record is a server's last release, and the confirmation that it was captured under.
type record struct {
	Release ledger.Release `json:"release"`
	// Content is the [contentDigest] of the capture. A new release is made when it differs, so zero forces one.
	Content   manifest.Digest `json:"content,omitzero"`
	Confirmed confirmation    `json:"confirmed"`
	// Code is the release's lock. It is kept for as long as the package's version stays the same.
	Code *manifest.Code `json:"code,omitzero"`
}

type unanswered struct {
	Record   record `json:"record"`
	Manifest []byte `json:"manifest"`
}

// Select returns the servers of those names or, without names, all of them.
func (b *Book) Select(names []manifest.Name) ([]manifest.Name, error) {
	known := map[string]manifest.Name{}
	for key, u := range b.Unanswered {
		known[key] = u.Record.Release.Name
	}
	for key, r := range b.Servers {
		known[key] = r.Release.Name
	}
	if len(names) == 0 {
		return slices.Sorted(maps.Values(known)), nil
	}
	var chosen []manifest.Name
	for _, name := range names {
		if known[name.Lower()] == "" {
			return nil, fmt.Errorf("%s has not been imported: %s does not have it", name, b.path)
		}
		chosen = append(chosen, known[name.Lower()])
	}
	return slices.Compact(slices.Sorted(slices.Values(chosen))), nil
}

// Forget removes the confirmations of these servers. Their releases stay in the registry.
func (b *Book) Forget(names []manifest.Name) (results []Result, err error) {
	for _, name := range names {
		delete(b.Servers, name.Lower())
		delete(b.Unanswered, name.Lower())
		results = append(results, Result{Name: string(name), Outcome: Forgotten})
	}
	return results, b.save()
}

// isImported reports whether the server is already imported with exactly this confirmation.
func (b *Book) isImported(name manifest.Name, c confirmation) bool {
	r, known := b.Servers[name.Lower()]
	_, open := b.Unanswered[name.Lower()]
	return known && !open && r.Confirmed.equal(c)
}

const (
	mediaType    = "application/vnd.assay.curated.v1+json"
	maxBookBytes = 256 << 20
	lockPoll     = 50 * time.Millisecond
)

// ErrBusy means that another import or refresh holds the book.
var ErrBusy = errors.New("another import or refresh is running")

// ReadBook reads a book for planning. A missing file is an empty book.
func ReadBook(path string) (*Book, error) {
	b := &Book{MediaType: mediaType, Servers: map[string]record{}, Unanswered: map[string]unanswered{}, path: path}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := readAtMost(f, maxBookBytes)
	if err == nil {
		err = b.decode(strictjson.Text(data))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

func (b *Book) decode(data []byte) error {
	var head struct {
		MediaType string `json:"mediaType"`
	}
	if json.Unmarshal(data, &head) == nil && head.MediaType != mediaType {
		return fmt.Errorf("not a list of curated servers that this version can read: its mediaType is %.80q, not %q",
			head.MediaType, mediaType)
	}
	if err := strictjson.Decode(data, b); err != nil {
		return err
	}
	if b.Servers == nil || b.Unanswered == nil {
		return errors.New(`"servers" and "unanswered" must be objects`)
	}
	return nil
}

// OpenBook reads a book for writing, and locks it until [Book.Close]. The lock is held for a whole run, because two
// runs that saw the same change would both submit it.
func OpenBook(ctx context.Context, path string, wait time.Duration) (*Book, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	held := flock.New(path + ".lock")
	if _, err := held.TryLockContext(ctx, lockPoll); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w: it has held %s for %s", ErrBusy, path, wait)
	} else if err != nil {
		return nil, err
	}
	b, err := ReadBook(path)
	if err != nil {
		return nil, errors.Join(err, held.Unlock())
	}
	b.lock = held
	return b, nil
}

// Close unlocks a book from [OpenBook].
func (b *Book) Close() { _ = b.lock.Unlock() }

func (b *Book) save() error {
	data, err := json.Marshal(b, jsontext.WithIndent("  "), jsontext.PreserveRawStrings(true), json.Deterministic(true))
	if err == nil && len(data) >= maxBookBytes {
		err = fmt.Errorf("it would be larger than the limit of %d bytes", maxBookBytes)
	}
	if err == nil {
		err = atomicwriter.WriteFile(b.path, append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", b.path, err)
	}
	return nil
}

func readAtMost(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && len(data) > limit {
		err = fmt.Errorf("it is larger than the limit of %d bytes", limit)
	}
	return data, err
}

// maxRemembered bounds the digests that a book keeps for one name.
const maxRemembered = 100

// recordSigned notes a release that the curator is about to sign.
func (b *Book) recordSigned(r ledger.Release) {
	key := r.Name.Lower()
	if b.Signed == nil {
		b.Signed = map[string][]manifest.Digest{}
	}
	// A book that has no list of signed releases still knows its last release.
	if last, ok := b.Servers[key]; ok && len(b.Signed[key]) == 0 {
		b.Signed[key] = []manifest.Digest{last.Release.Digest}
	}
	all := append(b.Signed[key], r.Digest)
	b.Signed[key] = all[max(0, len(all)-maxRemembered):]
}

// signed reports whether the curator made exactly this release.
func (b *Book) signed(r ledger.Release) bool {
	key := r.Name.Lower()
	return slices.Contains(b.Signed[key], r.Digest) || b.Servers[key].Release == r ||
		b.Unanswered[key].Record.Release == r
}

// forceNextRelease makes the next refresh submit each server whose last release was lost before its review, even if
// the server has not changed. It reports whether it changed the book.
func (b *Book) forceNextRelease(lost []*timeline) (changed bool) {
	for _, l := range lost {
		key := l.Name.Lower()
		last := b.Servers[key]
		if u := b.Unanswered[key]; u.Record.Release == l.Release {
			last = u.Record
			delete(b.Unanswered, key)
		} else if last.Release != l.Release || l.approval != 0 {
			continue
		}
		last.Content = manifest.Digest{}
		b.Servers[key], changed = last, true
	}
	return changed
}
