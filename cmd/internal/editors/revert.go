package editors

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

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
