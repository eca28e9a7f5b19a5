package curate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/strictjson"
)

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
		return fmt.Errorf("not a list of curated servers that this version can read: its mediaType is %.80q, not %q", head.MediaType, mediaType)
	}
	if err := strictjson.Decode(data, b); err != nil {
		return err
	}
	if b.Servers == nil || b.Unanswered == nil {
		return errors.New(`"servers" and "unanswered" must be objects`)
	}
	return nil
}

// OpenBook reads a book for writing, and keeps other processes from it until [Book.Close].
// The lock lasts for a whole run, since two runs that saw one change would each submit it.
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

// Close lets go of a book from [OpenBook].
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
