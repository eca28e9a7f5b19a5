package codelock

import (
	"cmp"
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
//
// An install is made in a partial folder and then renamed, so a crash or a full disk leaves a whole one or none. Two
// processes may make the same install at once, and the later one uses the earlier one's. Whoever uses or makes an
// install holds its lock in shared mode. [Store.Prune] takes it exclusively, and so removes nothing that is in use.
type Store struct {
	dir string
	// Env is the environment of npm and uv, and ScriptEnv that of install scripts.
	Env, ScriptEnv []string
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
	return &Store{dir: dir, Env: env.Inherited(), ScriptEnv: base.Env, Progress: progress, scripts: &sandbox.Spec{}}
}

const (
	// scratchKey takes the place of an install's key for the folders in which locks are made.
	scratchKey    = "scratch"
	partialMark   = ".partial-"
	inventoryFile = "inventory.json"
	// lockWait is how long a process waits for another one that is removing the install.
	lockWait, lockPoll = 30 * time.Second, 20 * time.Millisecond
)

// key is short, because Windows limits the length of a path. The inventory has the whole digest.
func key(code *manifest.Code) string { return code.Digest().Hex()[:32] }

type inventoryRecord struct {
	Lock  manifest.Digest `json:"lock"`
	Files inventory       `json:"files"`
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
	if err == nil && s.NeedsInstall(code) {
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
	return flock.New(filepath.Join(s.dir, "locks", key))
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
	if code.Ecosystem == manifest.NPM {
		err = s.installNPM(ctx, dir, code)
	} else {
		err = s.installPyPI(ctx, dir, code)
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
	var record inventoryRecord
	data, err := files.Read(filepath.Join(filepath.Dir(dir), inventoryFile), files.MaxBytes)
	if err != nil || json.Unmarshal(data, &record) != nil || record.Lock != code.Digest() {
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

// remove renames an install first, so that a crash does not leave a part of it in its place.
func (s *Store) remove(key string) error {
	partial, err := s.makePartial(key)
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := os.Rename(filepath.Join(s.dir, key), filepath.Join(partial, "old")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A User is a pin that has used an install.
type User struct {
	Lockfile string          `json:"lockfile"`
	Name     manifest.Name   `json:"name"`
	Lock     manifest.Digest `json:"lock"`
}

// addPin ignores a failure, which at worst causes another install later.
func (s *Store) addPin(code *manifest.Code, pin lock.Pin) {
	lockfile, err := filepath.Abs(pin.File)
	if err != nil || pin.Name == "" {
		return
	}
	id := manifest.Sum([]byte(lockfile + "\n" + pin.Name.Lower())).Hex()[:32]
	path := filepath.Join(s.dir, key(code), "pins", id+".json")
	if _, err := os.Stat(path); err != nil {
		_ = files.WriteJSON(path, User{lockfile, pin.Name, code.Digest()})
	}
}

// Prune removes each install that no process holds and no pin needs, and what interrupted installs have left.
func (s *Store) Prune(needs func(User) bool) (err error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		key, _, isPartial := strings.Cut(entry.Name(), partialMark)
		if !isPartial && (len(key) != 32 || s.isNeeded(key, needs)) {
			continue
		}
		held := s.fileLock(key)
		if free, _ := held.TryLock(); !free {
			continue
		}
		// A pin may have been written between the first look and the lock.
		if isPartial {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		} else if !s.isNeeded(key, needs) {
			err = cmp.Or(err, s.remove(key))
		}
		_ = held.Unlock()
	}
	return err
}

func (s *Store) isNeeded(key string, needs func(User) bool) bool {
	dir := filepath.Join(s.dir, key, "pins")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		var user User
		data, _ := files.Read(filepath.Join(dir, entry.Name()), files.MaxBytes)
		if json.Unmarshal(data, &user) == nil && needs(user) {
			return true
		}
	}
	return false
}
