package destination

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	maxRecordBytes = 8 << 20
	// joinWait bounds the wait for another guard that is emptying the folder.
	joinWait, joinRetry = 10 * time.Second, 5 * time.Millisecond
)

// errFolder names no file, because it reaches the client.
var errFolder = errors.New("the record of untrusted results cannot be read or written")

// A Folder is a [Store] that the guards of one user share, since a client runs one guard for each server. It ignores
// the subject. The records last while any guard uses the folder, and the last one to leave removes them.
//
// Each record is a file named TIME-SIZE-RANDOM.json, so that the folder can be pruned without reading the files.
type Folder struct {
	dir    string
	notice func(string)

	// mu guards the fields below.
	mu sync.Mutex
	// users is locked in shared mode by each guard that has joined.
	users *flock.Flock
	// read has the records that this process has read, by their file's name.
	read map[string]*Record
}

// NewFolder touches no file yet. notice receives the cause of each failure.
func NewFolder(dir string, notice func(string)) *Folder {
	return &Folder{dir: dir, notice: notice, users: flock.New(dir + ".lock")}
}

// Join makes the records last until [Folder.Close]. The first use of the folder joins it too.
func (f *Folder) Join(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.report(f.join(ctx))
}

func (f *Folder) join(ctx context.Context) error {
	if !f.users.RLocked() {
		// A guard that was killed may have left its records.
		if err := f.emptyIfUnused(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, joinWait)
		defer cancel()
		if _, err := f.users.TryRLockContext(ctx, joinRetry); err != nil {
			return err
		}
	}
	return os.MkdirAll(f.dir, 0o700)
}

func (f *Folder) emptyIfUnused() error {
	if alone, err := f.users.TryLock(); !alone {
		return err
	}
	return errors.Join(os.RemoveAll(f.dir), f.users.Unlock())
}

// Close leaves the folder.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.users.RLocked() && f.users.Unlock() == nil {
		_ = f.emptyIfUnused() // The next guard to join tries again.
	}
}

func (f *Folder) report(err error) error {
	if err == nil {
		return nil
	}
	f.notice(fmt.Sprintf("%v: %v", errFolder, err))
	return errFolder
}

// AddRecord implements [Store].
func (f *Folder) AddRecord(ctx context.Context, _ string, r *Record) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.report(f.add(ctx, r))
}

func (f *Folder) add(ctx context.Context, r *Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if _, err := f.list(ctx); err != nil {
		return err
	}
	// The file is not synced, because no record is needed after a crash of the machine.
	name := filepath.Join(f.dir, fmt.Sprintf("%020d-%d-%s", r.Time.UnixNano(), r.Size(), rand.Text()))
	if err := os.WriteFile(name, data, 0o600); err != nil {
		return err
	}
	return os.Rename(name, name+".json")
}

// FindRecords implements [Store].
func (f *Folder) FindRecords(ctx context.Context, _ string, _ []Hash) ([]*Record, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	records, err := f.load(ctx)
	return records, f.report(err)
}

func (f *Folder) load(ctx context.Context) (records []*Record, err error) {
	names, err := f.list(ctx)
	if err != nil {
		return nil, err
	}
	read := map[string]*Record{}
	for _, name := range names {
		r := f.read[name]
		if r == nil {
			data, err := files.Read(filepath.Join(f.dir, name), maxRecordBytes)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			r = new(Record)
			if err = errors.Join(err, json.Unmarshal(data, r)); err != nil {
				return nil, fmt.Errorf("%s: %w", filepath.Join(f.dir, name), err)
			}
		}
		read[name], records = r, append(records, r)
	}
	f.read = read
	return records, nil
}

// list removes the records that are past the limits, and returns the names of the others, oldest first.
func (f *Folder) list(ctx context.Context) (names []string, err error) {
	if err := f.join(ctx); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			names = append(names, entry.Name())
		}
	}
	old := expired(names, describeFile)
	for _, name := range names[:old] {
		_ = os.Remove(filepath.Join(f.dir, name)) // Another guard may have been faster.
	}
	return names[old:], err
}

// describeFile takes a name that is not a record's for a new and empty one, so that it expires nothing else.
func describeFile(name string) (made time.Time, size int) {
	first, rest, _ := strings.Cut(name, "-")
	second, _, _ := strings.Cut(rest, "-")
	nanoseconds, err := strconv.ParseInt(first, 10, 64)
	if size, _ = strconv.Atoi(second); err != nil {
		return time.Now(), 0
	}
	return time.Unix(0, nanoseconds), size
}
