package ledger

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A RuleKind says what a rule does to the names that it covers.
type RuleKind string

// The kinds of rule.
const (
	// Allow lets one publisher use the names, outside its namespaces and whatever they resemble.
	Allow RuleKind = "allow"
	// Deny keeps everyone from using the names. It takes precedence over every other rule.
	Deny RuleKind = "deny"
	// Protect makes a name that resembles a brand a lookalike, unless the brand's publisher uses it.
	Protect RuleKind = "protect"
)

// A Rule is an entry of the allowlist that is about names. Rules are compared with ==.
type Rule struct {
	Kind RuleKind `json:"kind"`
	// Name is a pattern such as "com.acme/*" or, for [Protect], a word, a namespace or a name.
	Name      string      `json:"name"`
	Publisher PublisherID `json:"publisher,omitempty"`
}

var (
	patternGrammar = lazy.Regexp(`^[a-z0-9.*-]{1,200}/[a-z0-9._*-]{1,200}$`)
	brandGrammar   = lazy.Regexp(`^[a-z0-9._-]{1,200}(/[a-z0-9._-]{1,200})?$`)
)

// Normal checks a rule, and returns its normal form: in lower case, with "/*" after a bare namespace.
func (r Rule) Normal() (Rule, error) {
	r.Name = strings.ToLower(r.Name)
	if r.Kind != Protect && !strings.Contains(r.Name, "/") {
		r.Name += "/*"
	}
	switch {
	case r.Kind != Allow && r.Kind != Deny && r.Kind != Protect:
		return r, fmt.Errorf("%.40q is not a kind of rule: want allow, deny or protect", r.Kind)
	case r.Kind == Protect && !brandGrammar().MatchString(r.Name):
		return r, fmt.Errorf("%.80q cannot be protected: "+
			"want a word, a namespace or a name, such as stripe or com.stripe", r.Name)
	case r.Kind != Protect && !patternGrammar().MatchString(r.Name):
		return r, fmt.Errorf("%.80q is not a pattern: want a name in which * stands for any text, such as com.acme/*",
			r.Name)
	case r.Kind == Allow && r.Publisher == "":
		return r, errors.New("an allow entry names the publisher that it is for")
	case r.Kind == Deny && r.Publisher != "":
		return r, errors.New("a deny entry holds for every publisher")
	}
	return r, nil
}

// Covers reports whether an allow or deny rule's pattern matches name.
func (r Rule) Covers(name manifest.Name) bool {
	matched, _ := path.Match(r.Name, name.Lower())
	return matched
}

func (r Rule) String() string {
	if r.Publisher == "" {
		return fmt.Sprintf("%s %s", r.Kind, r.Name)
	}
	return fmt.Sprintf("%s %s for %s", r.Kind, r.Name, r.Publisher)
}
