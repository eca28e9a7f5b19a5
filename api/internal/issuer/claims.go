package issuer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const defaultGroupsClaim = "groups"

// A Person is what a verified token says about its holder.
type Person struct {
	Subject string
	// Name has A to Z converted to lower case. It is empty if the token has no name that can be trusted.
	Name   string
	Groups []string
	// GroupsError is set if the token omits its groups or has them in an unreadable form. The person may then be in any
	// group, so this must not be treated as being in none.
	GroupsError error
}

// ReadPerson reads a verified token. The name is the claim nameClaim or, by default, a verified "email".
// The groups are the claim groupsClaim or, by default, "groups".
func ReadPerson(token *oidc.IDToken, nameClaim, groupsClaim string) (Person, error) {
	var payload jsontext.Value
	var all claims
	if token.Claims(&payload) != nil || json.Unmarshal(payload, &all) != nil {
		return Person{}, errors.New("its claims cannot be read")
	}
	if token.Subject == "" {
		return Person{}, errors.New("it has no subject")
	}
	p := Person{Subject: token.Subject}
	var name string
	trusted := nameClaim != "" || all.isTrue("email_verified")
	if trusted && json.Unmarshal(all[cmp.Or(nameClaim, "email")], &name) == nil {
		p.Name = lowerName(name)
	}
	p.Groups, p.GroupsError = all.groups(cmp.Or(groupsClaim, defaultGroupsClaim))
	return p, nil
}

type claims map[string]jsontext.Value

// isTrue also takes the boolean as a string, which is how some issuers write it.
func (c claims) isTrue(name string) bool {
	return strings.EqualFold(strings.Trim(string(c[name]), `"`), "true")
}

func (c claims) groups(claim string) ([]string, error) {
	if c.omits(claim) {
		return nil, fmt.Errorf("the token says that its claim %q was left out, which happens to a member of many "+
			"groups; have the issuer send only this application's groups, or name a claim such as roles with "+
			"oidc-groups-claim", claim)
	}
	value := c[claim]
	if len(value) == 0 {
		return nil, nil
	}
	// Some issuers send a bare string for a list of one. Others put a whole list into a string, in no standard form.
	var one string
	if value.Kind() == '"' && json.Unmarshal(value, &one) == nil && !looksLikeList(one) {
		return slices.DeleteFunc([]string{one}, func(group string) bool { return group == "" }), nil
	}
	var list []*string
	if json.Unmarshal(value, &list) != nil || slices.Contains(list, nil) {
		return nil, fmt.Errorf("the token's claim %q is neither a group's name nor a list of names", claim)
	}
	var groups []string
	for _, group := range list {
		groups = append(groups, *group)
	}
	return groups, nil
}

func looksLikeList(text string) bool {
	return strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]")
}

// omits reports whether the token says that a claim's value is kept elsewhere. OpenID Connect has _claim_names
// for that. Entra ID also uses hasgroups and groups:src1.
func (c claims) omits(claim string) bool {
	var elsewhere claims
	if names, ok := c["_claim_names"]; ok && json.Unmarshal(names, &elsewhere) != nil {
		return true
	}
	return elsewhere[claim] != nil || c[claim+":src1"] != nil || claim == defaultGroupsClaim && c.isTrue("hasgroups")
}

// lowerName changes only A to Z. Unicode's lower case would turn a Kelvin sign or a dotted capital I into
// another person's letter.
func lowerName(name string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, name)
}
