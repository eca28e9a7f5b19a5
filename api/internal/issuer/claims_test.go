package issuer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
)

func TestLowerCaseDoesNotMergeDifferentNames(t *testing.T) {
	for name, want := range map[string]string{"Kim@Acme.example": "kim@acme.example", "\u212aim": "\u212aim",
		"K\u0130M": "k\u0130m"} {
		if got := lowerName(name); got != want {
			t.Errorf("%q becomes %q, want %q", name, got, want)
		}
	}
}

func TestGroupsThatAreLeftOutOrUnreadableAreNotTakenForNone(t *testing.T) {
	const leftOut, unreadable = "was left out", "neither a group's name"
	for _, c := range []struct{ payload, claim, want string }{
		{`{"groups": ["a", "b"]}`, "groups", "[a b]"},
		{`{"groups": "CN=a,OU=b"}`, "groups", "[CN=a,OU=b]"},
		{`{}`, "groups", "[]"},
		{`{"groups": null}`, "groups", "[]"},
		{`{"groups": []}`, "groups", "[]"},
		{`{"groups": ["a"], "hasgroups": false, "_claim_names": {"address": "src1"}}`, "groups", "[a]"},
		{`{"roles": ["a"], "hasgroups": true, "_claim_names": {"groups": "src1"}}`, "roles", "[a]"},
		{`{"_claim_names": {"groups": "src1"}}`, "groups", leftOut},
		{`{"_claim_names": {"groups": "src1"}, "groups": ["a"]}`, "groups", leftOut},
		{`{"_claim_names": {"teams": "src1"}}`, "teams", leftOut},
		{`{"_claim_names": "groups"}`, "groups", leftOut},
		{`{"hasgroups": true}`, "groups", leftOut},
		{`{"hasgroups": "true"}`, "groups", leftOut},
		{`{"groups:src1": "https://graph.example"}`, "groups", leftOut},
		{`{"groups": {"a": true}}`, "groups", unreadable},
		{`{"groups": [{"name": "a"}]}`, "groups", unreadable},
		{`{"groups": ["a", 7]}`, "groups", unreadable},
		{`{"groups": ["a", null]}`, "groups", unreadable},
		{`{"groups": 7}`, "groups", unreadable},
		{`{"groups": "[a, b]"}`, "groups", unreadable},
	} {
		var all claims
		if err := json.Unmarshal([]byte(c.payload), &all); err != nil {
			t.Fatal(err)
		}
		groups, err := all.groups(c.claim)
		if err == nil && fmt.Sprint(groups) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v and %v, want %s", c.payload, groups, err, c.want)
		}
	}
}
