package editors

import (
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// sources is the part of a server.json that says where the server comes from.
type sources struct {
	Packages []serverPackage `json:"packages"`
	Remotes  []struct {
		URL string `json:"url"`
	} `json:"remotes"`
}

type serverPackage struct {
	Type       string `json:"registryType"`
	Identifier string `json:"identifier"`
	Version    string `json:"version"`
	Variables  []struct {
		Name     string `json:"name"`
		Required bool   `json:"isRequired"`
	} `json:"environmentVariables"`
}

func sourcesOf(document []byte) (s sources) {
	// A malformed document matches nothing.
	if json.Unmarshal(document, &s) != nil {
		return sources{}
	}
	return s
}

// A match is an entry's launch as a launch of one release.
type match struct {
	launch lock.Launch
	// sameVersion says that the entry named this very version of the package.
	sameVersion bool
}

// match reports whether the entry runs one of a server.json's packages, in any version, or reaches one of its remotes.
func (t *translation) match(document []byte) (match, bool) {
	l, s := t.Launch, sourcesOf(document)
	for _, r := range s.Remotes {
		// What the catalog shows to all is no secret.
		if l.URL != "" && strings.TrimSuffix(t.server.url(), "/") == strings.TrimSuffix(r.URL, "/") {
			l.URL = r.URL
		}
	}
	if l.URL != "" {
		_, serves := verify.MoveLaunch(document, document, l)
		return match{launch: l}, serves
	}
	for _, p := range s.Packages {
		if m, ok := p.match(l); ok {
			return m, true
		}
	}
	return match{}, false
}

func (p serverPackage) match(l lock.Launch) (match, bool) {
	runner := map[string]string{"npm": "npx", "pypi": "uvx", "oci": "docker"}[p.Type]
	at := slices.IndexFunc(l.Command[1:], func(word string) bool { return p.unversioned(word) == p.unversioned(p.Identifier) }) + 1
	if runner != programName(l.Command[0]) || at == 0 {
		return match{}, false
	}
	options := strings.Join(l.Command[1:at], " ") + " "
	plain := regexp.MustCompile(`^((-y|--yes|-q|--quiet) )* ?$`).MatchString(options)
	if p.Type == "oci" {
		plain = regexp.MustCompile(`^run ((-i|--interactive|--rm|(-e|--env) \w+) )*$`).MatchString(options) &&
			!slices.ContainsFunc(l.Env, func(name string) bool { return !strings.Contains(options, " "+name+" ") })
	}
	// Another option may choose another package, or another place to fetch it from.
	if !plain && (p.Type != "oci" || !onlyDockerOptions(l.Command[1:at])) {
		return match{}, false
	}
	// A server used to find these in the editor's environment, unless it ran in a container.
	if p.Type != "oci" {
		l.Env = slices.Clone(l.Env)
		for _, variable := range p.Variables {
			l.Env = append(l.Env, variable.Name)
		}
		l.Env = slices.Compact(slices.Sorted(slices.Values(l.Env)))
	}
	p.Variables = nil
	alone, _ := json.Marshal(sources{Packages: []serverPackage{p}})
	derived, err := verify.DeriveLaunch(alone, l.Env, nil)
	if err != nil {
		return match{}, false
	}
	start, exact := derived.Command, derived.Command[len(derived.Command)-1]
	if !plain {
		start = append(slices.Clone(l.Command[:at]), exact)
	}
	sameVersion := strings.Replace(l.Command[at], "==", "@", 1) == strings.Replace(exact, "==", "@", 1)
	l.Command = slices.Concat(start, l.Command[at+1:])
	return match{l, sameVersion}, true
}

// onlyDockerOptions reports whether words are "run" and its options, with no other image among them.
func onlyDockerOptions(words []string) bool {
	switches := strings.Fields("-i -t -it --interactive --tty --rm --init --read-only --privileged")
	for i := 1; i < len(words); i++ {
		if !strings.HasPrefix(words[i], "-") {
			return false
		}
		if !slices.Contains(switches, words[i]) && !strings.Contains(words[i], "=") {
			if i++; i == len(words) {
				return false
			}
		}
	}
	return len(words) > 0 && words[0] == "run"
}

// unversioned returns a package or image as its own registry compares names.
func (p serverPackage) unversioned(word string) string {
	if at := strings.LastIndex(word, "@"); at > 0 && !strings.ContainsAny(word[at:], "/") && (p.Type == "oci" || !strings.Contains(word[at:], ":")) {
		word = word[:at]
	}
	switch p.Type {
	case "pypi":
		word, _, _ = strings.Cut(word, "==")
		return strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(word))
	case "oci":
		if colon := strings.LastIndex(word, ":"); colon > strings.LastIndex(word, "/") {
			word = word[:colon]
		}
		return strings.TrimPrefix(strings.TrimPrefix(word, "docker.io/"), "library/")
	}
	return word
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
		value, ok := t.env[strings.Trim(from[i], "${}")]
		if !ok && to == from[i] {
			continue
		}
		// The lockfile chooses the name, so it must not be one that steers the guard.
		if old, twice := values[name]; !t.free(name, value) || twice && old != value || to != from[i] && steers(name) {
			return false
		}
		values[name] = value
	}
	for name, value := range values {
		t.add(name, value)
	}
	t.Launch = pinned
	t.Launch.Env = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Env, pinned.Env))))
	return true
}
