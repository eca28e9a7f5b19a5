package editors

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// A Reversal takes back every change that was saved to one file.
type Reversal struct {
	// Restored and Removed have the keys of the entries that were wrapped, and of those that were installed.
	Restored, Removed []string
	// Kept has the entries that stay guarded, because no backup shows them otherwise.
	Kept []string

	backups Backups
	file    *File
	data    []byte
}

// Revert works out what the file would be without the saved changes. What has been edited since stays.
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
	for _, s := range f.Servers {
		switch then := end.find(s); {
		case then == nil:
			r.Removed = append(r.Removed, s.Key)
		case !same(then.entry.Object, s.entry.Object):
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

func (f *File) find(s *Server) *Server {
	for _, other := range f.Servers {
		if other.Key == s.Key && slices.Equal(other.group, s.group) {
			return other
		}
	}
	return nil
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
	for _, written := range after.Servers {
		was, is := before.find(written), now.find(written)
		if was != nil && same(was.entry.Object, written.entry.Object) {
			continue
		}
		// An entry that was renamed is known by what it guards.
		for _, other := range now.Servers {
			if is == nil && after.find(other) == nil && slices.Equal(other.group, written.group) && other.Guards == written.Guards {
				is = other
			}
		}
		if is == nil || is.Guards.Name != written.Guards.Name {
			continue
		}
		servers := now.root.child(is.group...)
		switch {
		case was == nil:
			if servers.remove(is.Key); len(is.group) == 1 && len(servers.Members) == 0 && before.root.get(is.group[0]) == nil {
				now.root.remove(is.group[0])
			}
		case bytes.Equal(packed(is.entry.Object), packed(written.entry.Object)):
			servers.set(is.Key, was.entry.Object)
		default:
			carryBack(was.entry, written.entry, is.entry)
			restore(was.entry, written.entry, is.entry)
		}
	}
	if !now.Changed() {
		return data, nil
	}
	return now.Bytes()
}

// restore gives each member that went from was to written its old value, in is.
func restore(was, written, is object) {
	for i, m := range was.members() {
		name := nameOf(m)
		if name != "env" && !same(m.Value.Value, written.get(name)) {
			is.setAt(min(i, len(is.Members)), name, m.Value.Value)
		}
	}
	for _, m := range written.members() {
		name := nameOf(m)
		if env := is.child(name); name == "env" && env.Object != nil {
			if restore(was.child(name), written.child(name), env); len(env.Members) == 0 && was.get(name) == nil {
				is.remove(name)
			}
		} else if was.get(name) == nil {
			is.remove(name)
		}
	}
}

// carryBack puts into was the new value of each secret that had moved to a variable and was replaced there.
func carryBack(was, written, is object) {
	for _, m := range written.child("env").members() {
		name, old := nameOf(m), textOf(m.Value.Value)
		fresh := is.child("env").text(name)
		if fresh == "" || old == "" || fresh == old || was.child("env").get(name) != nil {
			continue
		}
		for i, member := range was.Members {
			if !slices.Contains([]string{"args", "url", "httpUrl", "headers"}, nameOf(member)) {
				continue
			}
			for v := range was.Members[i].Value.All() {
				if text := textOf(v.Value); strings.Contains(text, old) {
					at := strings.LastIndex(text, old)
					v.Value = hujson.String(text[:at] + fresh + text[at+len(old):])
				}
			}
		}
	}
}

func packed(v hujson.ValueTrimmed) []byte { return hujson.Value{Value: v}.Pack() }

// same compares two values of one program's writing, without their space and comments.
func same(a, b hujson.ValueTrimmed) bool {
	if a == nil || b == nil {
		return a == b
	}
	x, y := hujson.Value{Value: a}.Clone(), hujson.Value{Value: b}.Clone()
	x.Minimize()
	y.Minimize()
	return bytes.Equal(x.Pack(), y.Pack())
}
