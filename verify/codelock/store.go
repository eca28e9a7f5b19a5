package codelock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/sandbox"
)

// A Store has one user's installs, for any number of processes. Its folder holds:
//
//	KEY/files/          an install, where KEY is the start of the lock's digest
//	KEY/inventory.json  the hash of each file in it
//	KEY/pins/           a file for each pin that has used it
//	KEY.partial-*/      an install that is being made or removed
//	locks/KEY           a file lock
//	saved/              the files that had been added to installs that are now removed
//
// An install is made in a partial folder and then renamed, so a crash or a full disk leaves a whole one or none. Two
// processes may make the same install at once, and the later one uses the earlier one's. Whoever uses or makes an
// install holds its lock in shared mode. [Store.Prune] takes it exclusively, and so removes nothing that is in use.
type Store struct {
	dir string
	// env is the environment of npm and uv, and scriptEnv that of install scripts.
	env, scriptEnv []string
	// Progress receives messages for a person. It may be nil.
	Progress func(string)
	// scripts confines install scripts, unless it is nil.
	scripts *sandbox.Spec
}

// NewStore returns the store in a user's ASSAY_HOME.
func NewStore(home string, env lock.Environment, progress func(string)) *Store {
	// A server runs in another folder, so its path must be absolute. That fails only without a working folder.
	dir, err := filepath.Abs(filepath.Join(home, "code"))
	if err != nil {
		dir = filepath.Join(home, "code")
	}
	// A launch without placeholders can always be filled in.
	base, _ := lock.Launch{}.TargetIn(env, "")
	return &Store{dir: dir, env: env.Inherited(), scriptEnv: base.Env, Progress: progress, scripts: &sandbox.Spec{}}
}

const (
	// workspaceKey takes the place of an install's key for the folders in which locks are made.
	workspaceKey  = "workspace"
	keyLength     = 32
	partialMark   = ".partial-"
	inventoryFile = "inventory.json"
	locksFolder   = "locks"
	// lockWait is how long a process waits for another one that is removing the install.
	lockWait, lockPoll = 30 * time.Second, 20 * time.Millisecond
)

// key is short, because Windows limits the length of a path. The inventory has the whole digest.
func key(code *manifest.Code) string { return code.Digest().Hex()[:keyLength] }

type inventoryRecord struct {
	Lock  manifest.Digest `json:"lock"`
	Files inventory       `json:"files"`
}

// readInventory returns the zero value if the file is missing or damaged.
func (s *Store) readInventory(key string) (record inventoryRecord) {
	data, err := files.Read(filepath.Join(s.dir, key, inventoryFile), files.MaxBytes)
	if err != nil || json.Unmarshal(data, &record) != nil {
		return inventoryRecord{}
	}
	return record
}

// Dir returns the folder that holds a lock's files once it is installed.
func (s *Store) Dir(code *manifest.Code) string { return filepath.Join(s.dir, key(code), "files") }

// NeedsInstall reports whether [Store.Use] would have to install something. Docker fetches an image by itself.
func (s *Store) NeedsInstall(code *manifest.Code) bool {
	if !hasInstall(code) {
		return false
	}
	_, err := os.Lstat(filepath.Join(s.dir, key(code)))
	return errors.Is(err, fs.ErrNotExist)
}

func hasInstall(code *manifest.Code) bool { return code != nil && code.Ecosystem != manifest.OCI }

func (s *Store) progress(format string, args ...any) {
	if s.Progress != nil {
		s.Progress(fmt.Sprintf(format, args...))
	}
}

// UseOptions are for [Store.Use].
type UseOptions struct {
	// Pin, if it has a name, keeps the install from being removed for as long as the pin needs it.
	Pin lock.Pin
	// Repair replaces an install that has changed.
	Repair bool
	// Detached installs in another process, which goes on if the context or this process ends first.
	Detached bool
}

// Use installs a lock if necessary, and checks every file. The install is not removed until release is called. For a
// nil lock or an image it does nothing.
func (s *Store) Use(ctx context.Context, code *manifest.Code, o UseOptions) (release func(), err error) {
	if !hasInstall(code) {
		return func() {}, nil
	}
	if release, err = s.Hold(code); err != nil {
		return nil, err
	}
	if o.Repair && !s.NeedsInstall(code) {
		if changed := s.Check(code); changed != nil {
			s.progress("%v; installing it again", changed)
			err = s.remove(key(code))
		}
	}
	switch {
	case err != nil || !s.NeedsInstall(code):
	case o.Detached:
		err = s.installDetached(ctx, code, o.Pin)
	default:
		err = s.install(ctx, code)
	}
	if err == nil {
		err = s.Check(code)
	}
	if err != nil {
		release()
		return nil, err
	}
	s.addPin(code, o.Pin)
	return release, nil
}

// Hold keeps an install from being removed until release is called. It checks nothing.
func (s *Store) Hold(code *manifest.Code) (release func(), err error) {
	if !hasInstall(code) {
		return func() {}, nil
	}
	return s.hold(key(code))
}

func (s *Store) hold(key string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockWait)
	defer cancel()
	held := s.fileLock(key)
	if err = os.MkdirAll(filepath.Dir(held.Path()), 0o700); err == nil {
		_, err = held.TryRLockContext(ctx, lockPoll)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: cannot lock %s: %w", ErrUnavailable, held.Path(), err)
	}
	return func() { _ = held.Unlock() }, nil
}

func (s *Store) fileLock(key string) *flock.Flock {
	return flock.New(filepath.Join(s.dir, locksFolder, key))
}

func (s *Store) makePartial(key string) (string, error) { return os.MkdirTemp(s.dir, key+partialMark) }

func (s *Store) install(ctx context.Context, code *manifest.Code) error {
	partial, err := s.makePartial(key(code))
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	dir := filepath.Join(partial, "files")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	s.progress("installing %s", strings.TrimPrefix(code.Summary(), "locked: "))
	if w := (Workspace{dir, s}); code.Ecosystem == manifest.NPM {
		err = w.installNPM(ctx, code)
	} else {
		err = w.installPyPI(ctx, code)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", code, err)
	}
	if _, err := os.Stat(entryPath(dir, code)); err != nil {
		return fmt.Errorf("%s does not contain its entry point %q", code, code.Entry)
	}
	record := inventoryRecord{Lock: code.Digest()}
	if record.Files, err = takeInventory(dir); err != nil {
		return err
	}
	if err := files.WriteJSON(filepath.Join(partial, inventoryFile), record); err != nil {
		return err
	}
	// The rename fails if another process has finished the same install first.
	if err := os.Rename(partial, filepath.Join(s.dir, key(code))); err != nil && s.NeedsInstall(code) {
		return err
	}
	s.progress("installed %s", code)
	return nil
}

// Check compares an install with its inventory. Its error wraps [ErrEdited].
func (s *Store) Check(code *manifest.Code) error {
	if !hasInstall(code) {
		return nil
	}
	dir := s.Dir(code)
	record := s.readInventory(key(code))
	if record.Lock != code.Digest() {
		return fmt.Errorf("%w: the list of files of the install in %s is missing or damaged", ErrEdited, dir)
	}
	now, err := takeInventory(dir)
	if err == nil && code.Ecosystem == manifest.PyPI {
		// The Python that the install links to may have been removed.
		_, err = os.Stat(venvProgram(dir, "python"))
	}
	if err != nil {
		return fmt.Errorf("%w: the install of %s cannot be read: %w", ErrEdited, code, err)
	}
	if difference := record.Files.difference(now); difference != "" {
		return fmt.Errorf("%w: in the install of %s in %s, %s", ErrEdited, code, dir, difference)
	}
	return nil
}
