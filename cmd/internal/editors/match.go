package editors

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A match is an entry's launch, rewritten for the package version of one release.
type match struct {
	launch lock.Launch
	// sameVersion is set if the entry already named that version of the package.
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
		// A URL that the catalog publishes is not a secret.
		if strings.TrimSuffix(t.vars.server.url(), "/") == strings.TrimSuffix(r.URL, "/") {
			l.URL = r.URL
		}
	}
	return match{launch: l}, d.IdentifiesURL(l.URL)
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
	if err == nil && c.IsPlain() && all(l.Env, c.Passes) {
		l.Command = slices.Concat(start, c.Arguments)
		return match{l, sameVersion}, true
	}
	// The entry keeps its own options. Pinning reports any that the document does not declare.
	c.Spec, err = p.Spec()
	l.Command = c.Words()
	return match{l, sameVersion}, err == nil
}

// launchTexts returns every text of a launch that may hold a placeholder.
func launchTexts(l lock.Launch) []string {
	all := append(slices.Clone(l.Command), l.URL, l.Dir)
	byName := func(a, b lock.Header) int { return strings.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) }
	for _, h := range slices.SortedFunc(slices.Values(l.Headers), byName) {
		all = append(all, strings.ToLower(h.Name), h.Value)
	}
	return all
}

// adopt switches to a pin's launch if it differs from l only in the names of its placeholders and in the variables
// that it passes on. This lets entries in different editors share one pin.
func (t *translation) adopt(l, pinned lock.Launch) bool {
	ours, theirs, placeholder := launchTexts(l), launchTexts(pinned), bracedReference()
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
		// The lockfile chooses the name, so the name must not be a reserved one.
		old, twice := values[name]
		if !t.vars.canSet(name, value) || twice && old != value || to != from[i] && isReservedVariable(name) {
			return false
		}
		values[name] = value
	}
	for name, value := range values {
		t.vars.add(name, value)
	}
	t.launch = pinned
	t.launch.Env = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Env, pinned.Env))))
	t.findOptional()
	return true
}

// matchPublished is like [translation.match], but first restores the values that the server.json publishes, such as a
// fixed argument.
func (t *translation) matchPublished(document []byte) (match, bool) {
	text, revealed := string(document), *t
	revealed.launch = t.vars.reveal(t.launch, func(value string) bool {
		quoted, err := json.Marshal(value)
		return err == nil && strings.Contains(text, string(quoted)) ||
			strings.Contains(text, "/"+value+"/") || strings.Contains(text, "/"+value+`"`)
	})
	return revealed.match(document)
}

// adoptPinned is [translation.adopt] for a pin that may spell out values which the translation hides.
func (t *translation) adoptPinned(l, pinned lock.Launch) bool {
	return t.adopt(l, pinned) || t.adopt(t.vars.revealPinned(l, pinned), pinned)
}
