package scan

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/words"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

// Rules are an organisation's additions to the scanner. [ParseRules] makes them, and they are safe
// for concurrent use. A nil *Rules adds nothing.
type Rules struct {
	digest     manifest.Digest
	added      []addedRule
	severities map[*rule]Severity
}

type addedRule struct {
	*rule
	pattern *regexp.Regexp
}

// Digest returns the SHA-256 of the file that r was parsed from, or zero if r is nil.
func (r *Rules) Digest() manifest.Digest {
	if r == nil {
		return manifest.Digest{}
	}
	return r.digest
}

func (r *Rules) severity(of *rule) Severity {
	if r != nil && r.severities[of] != "" {
		return r.severities[of]
	}
	return of.severity
}

// match tries each added rule on the original text, and then on the text without disguised characters.
func (r *Rules) match(text string) []hit {
	if r == nil || len(r.added) == 0 {
		return nil
	}
	var hits []hit
	plain := words.Unmask(text)
	for _, a := range r.added {
		if m := a.pattern.FindStringIndex(text); m != nil {
			hits = append(hits, span(a.rule, m[0], m[1]))
		} else if plain == text {
			continue
		} else if m := a.pattern.FindStringIndex(plain); m != nil {
			hits = append(hits,
				hit{rule: a.rule, start: m[0], end: m[1], encoding: "disguised characters", decoded: plain})
		}
	}
	return hits
}

const (
	// maxAdded and maxPattern limit the work that a rules file adds for each string.
	maxAdded   = 500
	maxPattern = 4096
	maxID      = 64
)

var validID = lazyRegexp(`^[a-z0-9]+([-./][a-z0-9]+)*$`)

// ParseRules reads an organisation's YAML file. Both members are optional:
//
//	rules:
//	  - id: acme-internal-host
//	    pattern: '(?i)\.corp\.acme\.com'  # RE2
//	    severity: high                    # medium if left out
//	    message: names an internal host
//	    advice: Use the public gateway.
//	severities:
//	  catch-all: medium
func ParseRules(data []byte) (*Rules, error) {
	r := &Rules{digest: manifest.Sum(data), severities: map[*rule]Severity{}}
	root, err := yamlfile.Parse(data, "indent with plain spaces, and put patterns in single quotes")
	if err != nil {
		return nil, err
	}
	top, err := yamlfile.Members(root, "key", []string{"rules", "severities"})
	if err != nil {
		return nil, err
	}
	byID := map[string]*rule{}
	for _, b := range builtinRules {
		byID[b.id] = b
	}
	if list := top["rules"]; !yamlfile.IsNull(list) {
		if list.Kind != yaml.SequenceNode || len(list.Content) > maxAdded {
			return nil, yamlfile.Errorf(list, `rules must be a list of at most %d, each starting with "- id:"`,
				maxAdded)
		}
		for _, item := range list.Content {
			a, err := parseRule(item)
			if err != nil {
				return nil, err
			}
			if byID[a.id] != nil {
				return nil, yamlfile.Errorf(item, "there is a rule %q already; choose another id", a.id)
			}
			byID[a.id], r.added = a.rule, append(r.added, a)
		}
	}
	set, err := yamlfile.Members(top["severities"], "rule", slices.Sorted(maps.Keys(byID)))
	for _, id := range slices.Sorted(maps.Keys(set)) {
		if r.severities[byID[id]], err = parseSeverity(set[id]); err != nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func parseRule(node *yaml.Node) (addedRule, error) {
	keys := []string{"id", "pattern", "severity", "message", "advice"}
	m, err := yamlfile.Members(node, "key", keys)
	if err != nil {
		return addedRule{}, err
	}
	text := map[string]string{}
	for _, key := range keys {
		if yamlfile.IsNull(m[key]) {
			continue
		}
		if m[key].Kind != yaml.ScalarNode {
			return addedRule{}, yamlfile.Errorf(m[key], "%s takes a single value; put it in single quotes", key)
		}
		// A YAML block scalar ends with a line break that is not meant to be part of the pattern.
		text[key] = strings.TrimRight(m[key].Value, "\n")
	}
	if len(text["id"]) > maxID || !validID().MatchString(text["id"]) {
		return addedRule{}, yamlfile.Errorf(cmp.Or(m["id"], node),
			"a rule needs an id of up to %d lower-case letters, digits and hyphens", maxID)
	}
	if text["pattern"] == "" || len(text["pattern"]) > maxPattern {
		return addedRule{}, yamlfile.Errorf(node, "rule %q needs a pattern of up to %d bytes", text["id"], maxPattern)
	}
	a := addedRule{rule: &rule{id: text["id"], severity: Medium,
		message: cmp.Or(text["message"], "matches a rule of your organisation"), advice: text["advice"]}}
	if a.pattern, err = regexp.Compile(text["pattern"]); err != nil {
		return a, yamlfile.Errorf(m["pattern"], "the pattern is not RE2: %s",
			strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	}
	if a.pattern.MatchString("") {
		return a, yamlfile.Errorf(m["pattern"], "the pattern matches empty text, so it would fire everywhere")
	}
	if strings.Contains(text["pattern"], "\b") {
		return a, yamlfile.Errorf(m["pattern"], `in double quotes \b is a backspace; put the pattern in single quotes`)
	}
	if m["severity"] != nil {
		a.severity, err = parseSeverity(m["severity"])
	}
	return a, err
}

func parseSeverity(node *yaml.Node) (Severity, error) {
	known := []string{string(Low), string(Medium), string(High), string(Critical)}
	if s := strings.ToLower(node.Value); slices.Contains(known, s) {
		return Severity(s), nil
	}
	return "", yamlfile.Errorf(node, "unknown severity %.80q; %s", node.Value, strictjson.Suggest(node.Value, known))
}
