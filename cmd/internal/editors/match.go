package editors

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A match is an entry's launch as a launch of one release.
type match struct {
	launch lock.Launch
	// sameVersion says that the entry named this very version of the package.
	sameVersion bool
}

// match reports whether the entry runs one of a server.json's packages, in any version, or reaches one of its remotes.
func (t *translation) match(document []byte) (match, bool) {
	d, err := launch.Parse(document)
	if err != nil {
		return match{}, false
	}
	l := t.launch
	if l.URL == "" {
		return matchCommand(d, l)
	}
	for _, r := range d.Remotes {
		// What the catalog shows to all is no secret.
		if strings.TrimSuffix(t.vars.server.url(), "/") == strings.TrimSuffix(r.URL, "/") {
			l.URL = r.URL
		}
	}
	_, ok := d.FindRemote(l.URL)
	return match{launch: l}, ok
}

func matchCommand(d launch.Document, l lock.Launch) (match, bool) {
	c, ok := launch.ParseCommand(l.Command)
	if !ok {
		return match{}, false
	}
	p, sameVersion, ok := d.Match(c)
	if !ok {
		return match{}, false
	}
	// Without a guard, a server finds these in the editor's environment, unless it runs in a container.
	if p.Registry != launch.OCI {
		l.Env = slices.Clone(l.Env)
		for _, variable := range p.OpenVariables() {
			l.Env = append(l.Env, variable.Name)
		}
	}
	l.Env = slices.Compact(slices.Sorted(slices.Values(l.Env)))
	start, err := p.Start(l.Env)
	if err == nil && c.IsPlain() && !slices.ContainsFunc(l.Env, func(name string) bool { return !c.Passes(name) }) {
		l.Command = slices.Concat(start, c.Arguments)
		return match{l, sameVersion}, true
	}
	// The entry keeps its own options, and the pin says if those are not the document's.
	c.Spec, err = p.Spec()
	l.Command = c.Words()
	return match{l, sameVersion}, err == nil
}

// words returns every text of a launch that may hold a placeholder.
func words(l lock.Launch) []string {
	all := append(slices.Clone(l.Command), l.URL, l.Dir)
	for _, h := range slices.SortedFunc(slices.Values(l.Headers), func(a, b lock.Header) int { return strings.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) }) {
		all = append(all, strings.ToLower(h.Name), h.Value)
	}
	return all
}

// adopt takes a pin's launch for l, if the two differ only in the names of their placeholders and in
// the variables that they pass on. So entries in several editors' spellings can share a pin.
func (t *translation) adopt(l, pinned lock.Launch) bool {
	ours, theirs, placeholder := words(l), words(pinned), patterns().braced
	if !slices.EqualFunc(ours, theirs, func(a, b string) bool {
		return placeholder.ReplaceAllString(a, "\x00") == placeholder.ReplaceAllString(b, "\x00")
	}) {
		return false
	}
	values := map[string]string{}
	from := placeholder.FindAllString(strings.Join(ours, "\x00"), -1)
	for i, to := range placeholder.FindAllString(strings.Join(theirs, "\x00"), -1) {
		name := strings.Trim(to, "${}")
		value, ok := t.vars.env[strings.Trim(from[i], "${}")]
		if !ok && to == from[i] {
			continue
		}
		// The lockfile chooses the name, so it must not be one that steers the guard.
		if old, twice := values[name]; !t.vars.free(name, value) || twice && old != value || to != from[i] && steers(name) {
			return false
		}
		values[name] = value
	}
	for name, value := range values {
		t.vars.add(name, value)
	}
	t.launch = pinned
	t.launch.Env = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Env, pinned.Env))))
	return true
}
