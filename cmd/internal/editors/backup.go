package editors

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"
	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Backups is the folder that keeps a copy of each file from before and after every change. It belongs to the user,
// because the files hold secrets and a copy inside a repository could get committed.
type Backups string

// A step is one saved change: the files "before" and "after" in a numbered folder. A new file has no "before".
type step struct {
	dir           string
	before, after []byte
}

func (b Backups) folder(p Place) string {
	return filepath.Join(string(b), filepath.Base(p.Path)+"-"+manifest.Sum([]byte(realPath(p.Path))).Hex()[:16])
}

// realPath follows links as far as the path exists.
func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return real
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}

// steps returns a file's changes, oldest first.
func (b Backups) steps(p Place) (steps []step, err error) {
	for {
		s := step{dir: filepath.Join(b.folder(p), strconv.Itoa(len(steps)+1))}
		if s.after, err = readBytes(filepath.Join(s.dir, "after")); errors.Is(err, fs.ErrNotExist) {
			return steps, nil
		} else if err != nil {
			return nil, err
		}
		if s.before, err = readBytes(filepath.Join(s.dir, "before")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		steps = append(steps, s)
	}
}

// Writable returns an error if a change to the file could not be saved.
func (f *File) Writable() error {
	if repository, _ := ProjectRoot(f.Root); f.Root != "" {
		relative, err := filepath.Rel(realPath(repository), realPath(f.Path))
		if err != nil || !filepath.IsLocal(relative) {
			return fmt.Errorf("%s is a link that leaves the repository, so it was left alone", f.Place)
		}
	}
	if info, err := os.Stat(f.Path); err == nil && info.Mode().Perm()&0o200 == 0 {
		return fmt.Errorf("%s is read-only, so it was left alone", f.Place)
	}
	_, err := f.Bytes()
	return err
}

// Save writes a changed file, and returns the path of its backup, or "" if there was no file or no change.
func (b Backups) Save(f *File) (backup string, err error) {
	data, err := f.Bytes()
	if err != nil || bytes.Equal(data, f.raw) {
		return "", err
	}
	err = b.replace(f, data, func() error {
		steps, err := b.steps(f.Place)
		dir := filepath.Join(b.folder(f.Place), strconv.Itoa(len(steps)+1))
		if err := errors.Join(err, os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
			return err
		}
		// A step counts only once "after" exists, so that is written last. A crash before the editor's file is written
		// leaves a step that the file does not contain, and reverting that step changes nothing.
		if f.raw != nil {
			backup = filepath.Join(dir, "before")
			if err := atomicwriter.WriteFile(backup, f.raw, 0o600); err != nil {
				return err
			}
		}
		return atomicwriter.WriteFile(filepath.Join(dir, "after"), data, 0o600)
	})
	return backup, err
}

// replace writes data to the file, or removes the file if data is nil. It fails if the file has changed since it was
// read. It calls backUp just before the write.
func (b Backups) replace(f *File, data []byte, backUp func() error) error {
	if err := errors.Join(f.Writable(), os.MkdirAll(string(b), 0o700)); err != nil {
		return err
	}
	if _, err := parse(f.Place, data); err != nil {
		return fmt.Errorf("the change would break the file, so it was left alone: %w", err)
	}
	// The lock keeps other Assay processes from changing the file and its backups between the comparison and the write.
	lock := flock.New(filepath.Join(string(b), ".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	if now, _ := readBytes(f.Path); !bytes.Equal(now, f.raw) {
		return fmt.Errorf("%s has changed since it was read, so it was left alone; run the command again", f.Place)
	}
	if err := backUp(); err != nil {
		return fmt.Errorf("cannot keep a backup of %s, so it was left alone: %w", f.Place, err)
	}
	if data == nil {
		if err := os.Remove(f.Path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	mode := fs.FileMode(0o644)
	if f.Root == "" {
		mode = 0o600
	}
	return f.write(data, mode)
}

// write keeps the mode of an existing file. It writes through a link, because many people link their settings into a
// git repository.
func (f *File) write(data []byte, mode fs.FileMode) error {
	path := realPath(f.Path)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = atomicwriter.WriteFile(path, data, mode)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", f.Place, err)
	}
	return nil
}

// A Reversal undoes every change that was saved to one file.
type Reversal struct {
	// Restored and Removed have the keys of the entries that were wrapped, and of those that were installed.
	Restored, Removed []string
	// Kept has the entries that stay guarded, because no backup has them without a guard.
	Kept []string

	backups Backups
	file    *File
	data    []byte
}

// Revert works out what the file would be without the saved changes. Later edits by others are kept.
func (b Backups) Revert(f *File) (*Reversal, error) {
	steps, err := b.steps(f.Place)
	if err != nil {
		return nil, err
	}
	r := &Reversal{backups: b, file: f, data: f.raw}
	for _, s := range slices.Backward(steps) {
		if r.data, err = s.revert(f.Place, r.data); err != nil {
			return nil, err
		}
	}
	end, err := parse(f.Place, r.data)
	if err != nil {
		return nil, err
	}
	atEnd := end.serversByID()
	for _, s := range f.Servers {
		switch then := atEnd[s.id()]; {
		case then == nil:
			r.Removed = append(r.Removed, s.Key)
		case !sameValue(then.entry.Object, s.entry.Object):
			r.Restored = append(r.Restored, s.Key)
		case s.Guards.Name != "":
			r.Kept = append(r.Kept, s.Key)
		}
	}
	return r, nil
}

// Changes reports whether the file would change.
func (r *Reversal) Changes() bool { return !bytes.Equal(r.data, r.file.raw) }

// Apply writes the file, and then removes its backups, which hold secrets.
func (r *Reversal) Apply() error {
	if !r.Changes() {
		return nil
	}
	if err := r.backups.replace(r.file, r.data, func() error { return nil }); err != nil {
		return err
	}
	return os.RemoveAll(r.backups.folder(r.file.Place))
}

// id tells an entry from the others of its file.
func (s *Server) id() string { return keyPath(s.group).with(s.Key).id() }

func (f *File) serversByID() map[string]*Server {
	servers := map[string]*Server{}
	for _, s := range f.Servers {
		servers[s.id()] = s
	}
	return servers
}

func (s step) revert(p Place, data []byte) ([]byte, error) {
	if bytes.Equal(data, s.after) {
		return s.before, nil
	}
	if data == nil {
		return nil, nil
	}
	var files [3]*File
	for i, raw := range [][]byte{s.before, s.after, data} {
		var err error
		if files[i], err = parse(p, raw); err != nil {
			return nil, err
		}
	}
	before, after, now := files[0], files[1], files[2]
	inBefore, inAfter, inNow := before.serversByID(), after.serversByID(), now.serversByID()
	renamed := slices.DeleteFunc(slices.Clone(now.Servers), func(s *Server) bool { return inAfter[s.id()] != nil })
	for _, written := range after.Servers {
		was, is := inBefore[written.id()], inNow[written.id()]
		if was != nil && sameValue(was.entry.Object, written.entry.Object) {
			continue
		}
		// An entry that was renamed is recognised by the pin that it guards.
		for _, other := range renamed {
			if is == nil && slices.Equal(other.group, written.group) && other.Guards == written.Guards {
				is = other
			}
		}
		if is == nil || is.Guards.Name != written.Guards.Name {
			continue
		}
		servers := now.root.child(is.group...)
		switch {
		case was == nil:
			servers.remove(is.Key)
			if len(is.group) == 1 && len(servers.Members) == 0 && before.root.get(is.group[0]) == nil {
				now.root.remove(is.group[0])
			}
		case bytes.Equal(packed(is.entry.Object), packed(written.entry.Object)):
			*is.entry.Object = *was.entry.Object
		default:
			carrySecretsBack(was, written, is)
			restore(was.body, written.body, is.body, is.shape.env)
		}
	}
	if !now.Changed() {
		return data, nil
	}
	return now.Bytes()
}

// restore undoes, in is, each change of a member that was made between was and written. It looks inside the
// member that envName names.
func restore(was, written, is object, envName string) {
	for i, m := range was.members() {
		name := nameOf(m)
		if name != envName && !sameValue(m.Value.Value, written.get(name)) {
			is.setAt(min(i, len(is.Members)), name, m.Value.Value)
		}
	}
	for _, m := range written.members() {
		name := nameOf(m)
		if env := is.child(name); name == envName && env.Object != nil {
			restore(was.child(name), written.child(name), env, "")
			if len(env.Members) == 0 && was.get(name) == nil {
				is.remove(name)
			}
		} else if was.get(name) == nil {
			is.remove(name)
		}
	}
}

// carrySecretsBack handles a secret that was moved into a variable and later replaced there. It puts the new value
// into was, where the old value used to be.
func carrySecretsBack(was, written, is *Server) {
	for _, m := range written.env().members() {
		name, old := nameOf(m), textOf(m.Value.Value)
		fresh := is.env().text(name)
		if fresh == "" || old == "" || fresh == old || was.env().get(name) != nil {
			continue
		}
		for i, member := range was.body.Members {
			sh := was.shape
			if !hasWord(strings.Join([]string{cmp.Or(sh.args, sh.command), sh.urls, sh.headers}, " "), nameOf(member)) {
				continue
			}
			for v := range was.body.Members[i].Value.All() {
				if text := textOf(v.Value); strings.Contains(text, old) {
					at := strings.LastIndex(text, old)
					v.Value = hujson.String(text[:at] + fresh + text[at+len(old):])
				}
			}
		}
	}
}

func packed(v hujson.ValueTrimmed) []byte { return hujson.Value{Value: v}.Pack() }

// sameValue compares two JSON values, ignoring white space and comments.
func sameValue(a, b hujson.ValueTrimmed) bool {
	if a == nil || b == nil {
		return a == b
	}
	x, y := hujson.Value{Value: a}.Clone(), hujson.Value{Value: b}.Clone()
	x.Minimize()
	y.Minimize()
	return bytes.Equal(x.Pack(), y.Pack())
}
