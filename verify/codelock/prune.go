package codelock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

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
	id := manifest.Sum([]byte(lockfile + "\n" + pin.Name.Lower())).Hex()[:keyLength]
	path := filepath.Join(s.dir, key(code), "pins", id+".json")
	if _, err := os.Stat(path); err != nil {
		_ = files.WriteJSON(path, User{lockfile, pin.Name, code.Digest()})
	}
}

func (s *Store) users(key string) (all []User) {
	dir := filepath.Join(s.dir, key, "pins")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		var user User
		data, _ := files.Read(filepath.Join(dir, entry.Name()), files.MaxBytes)
		if json.Unmarshal(data, &user) == nil {
			all = append(all, user)
		}
	}
	return all
}

// Prune removes each install that no process holds and no pin needs, and what interrupted installs have left.
//
// It locks every install that it may remove before it first calls needs. No pin of those can be written until they are
// unlocked, so needs may read a lockfile once and remember it.
func (s *Store) Prune(needs func(User) bool) error {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	locks := map[string]*flock.Flock{}
	var free []string
	for _, entry := range entries {
		key, _, isPartial := strings.Cut(entry.Name(), partialMark)
		if !isPartial && len(key) != keyLength {
			continue
		}
		if locks[key] == nil {
			locks[key] = s.fileLock(key)
			defer locks[key].Close()
		}
		if locked, _ := locks[key].TryLock(); locked {
			free = append(free, entry.Name())
		}
	}
	var unused []string
	for _, name := range free {
		if strings.Contains(name, partialMark) {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(s.dir, name)))
		} else if !slices.ContainsFunc(s.users(name), needs) {
			unused = append(unused, name)
		}
	}
	// Removing takes a while, and a server whose install stays must not wait for that.
	for key, held := range locks {
		if !slices.Contains(unused, key) {
			_ = held.Unlock()
		}
	}
	for _, key := range unused {
		err = cmp.Or(err, s.remove(key))
	}
	return err
}

// remove renames an install first, so that a crash does not leave a part of it in its place.
func (s *Store) remove(key string) error {
	if err := s.saveAddedFiles(key); err != nil {
		return err
	}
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

// saveAddedFiles moves the files that have been added to a pin's install out of it. They may be the user's data,
// so nothing deletes them later. It follows no link, which would make it move files that are not in the store.
func (s *Store) saveAddedFiles(key string) error {
	if len(s.users(key)) == 0 {
		return nil
	}
	store, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer store.Close()
	dir, original := key+"/files", s.readInventory(key).Files
	if info, _ := store.Lstat(dir); info == nil || !info.IsDir() {
		return nil
	}
	var added []string
	// The walk passes over what it cannot read, so that a damaged install can still be removed.
	_ = fs.WalkDir(store.FS(), dir, func(file string, entry fs.DirEntry, err error) error {
		file = strings.TrimPrefix(file, dir+"/")
		// Without an inventory, only a file's name tells.
		isAdded := original[file] == "" && (original != nil || isData(file))
		if err == nil && isAdded && entry.Type().IsRegular() && entry.Name() != finderFile {
			added = append(added, file)
		}
		return nil //nolint:nilerr // See above.
	})
	saved := filepath.Join("saved", time.Now().UTC().Format("20060102-150405.000-")+key)
	for _, file := range added {
		to := filepath.Join(saved, file)
		if err := cmp.Or(store.MkdirAll(filepath.Dir(to), 0o700), store.Rename(dir+"/"+file, to)); err != nil {
			return fmt.Errorf("the files that were added to an install cannot be moved to %s: %w",
				filepath.Join(s.dir, saved), err)
		}
	}
	if len(added) > 0 {
		s.progress("the files that had been added to an old install, such as %.200q, are now in %s",
			added[0], filepath.Join(s.dir, saved))
	}
	return nil
}
