package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/policy"
)

func denyResource(t testing.TB, pattern string) *policy.Policy {
	return parse(t, fmt.Sprintf(`rules: [{name: r, resources: [%q], action: deny}]`, pattern))
}

func allowOnlyResource(t testing.TB, pattern string) *policy.Policy {
	return parse(t, fmt.Sprintf(`{default: deny, rules: [{name: r, resources: [%q], action: allow}]}`, pattern))
}

func TestEachSpellingOfAPatternDeniesEachSpellingOfItsURI(t *testing.T) {
	for _, spellings := range [][]string{
		{
			"https://wiki.example/hr/", "https://wiki.example:443/hr/", "HTTPS://Wiki.Example:0443/hr/",
			"https://wiki.example:/hr/", "https://wiki.example./hr/", "https://wiki%2Eexample/%68r/",
			"https://wiki.example/a/../hr/", "https://wiki.example//hr/", "https://ｗiki。example/hr/",
			"https://wiki.example/hr%2f",
		},
		{"http://127.0.0.1/", "http://127.1:80/", "http://2130706433/", "http://[::ffff:127.0.0.1]/"},
		{"wss://[2001:db8::1]/", "wss://[2001:DB8:0::01]:443/"},
		{"ftp://bücher.example/", "ftp://xn--bcher-kva.example:21/", "ftp://B%C3%BCcher.example/"},
		{"file:///hr (old)/", "file:/hr%20%28old%29/", "FILE://localhost/hr (old)/./"},
		{"file:///caf\u00e9/", "file:///cafe\u0301/", "file:///caf%c3%a9/"},
		{"file:///C:/hr/", "file:///c%3A/hr/", `file:///C:\hr\`},
		{"note://secret/", "NOTE://Secret/", "note://secret/a/../"},
	} {
		for _, pattern := range spellings {
			for _, ending := range []string{"*", "pay"} {
				p := denyResource(t, pattern+ending)
				for _, uri := range spellings {
					if c := read(uri + "pay"); p.Decide(c).Action != policy.Deny || !p.Hides(c) {
						t.Errorf("%q gets past %q", c.Name, pattern+ending)
					}
				}
			}
		}
	}
}

func TestWhatAResourcePatternDenies(t *testing.T) {
	for _, c := range []struct {
		pattern, uri string
		denied       bool
	}{
		{"https://wiki.example/hr/*", "https://ann:pw@wiki.example/hr/pay", true},
		{"https://wiki.example/hr/*", "https://wiki.example/a/../hr/x//../../pay", true},
		{"https://wiki.example/hr/pay", "https://wiki.example/hr/pay#top", true},
		{"https://wiki.example/hr/pay", "https://wiki.example/hr/pay?", true},
		{"https://wiki.example/*", "https://wiki.example", true},
		{"https://wiki.example", "https://wiki.example:443/", true},
		{"https://wiki.example:*/hr/*", "https://wiki.example/hr/pay", true},
		{"https://*.Bücher.example:443/*", "https://a.xn--bcher-kva.example/b", true},
		{"*://Wiki.example/hr/*", "http://wiki.example:80/hr/pay", true},
		{"HTTPS://WIKI.example*", "https://wiki.example/hr/pay", true},
		{"http://10.0.0.*", "http://0xa.1/", true},
		{"https://*Secret*", "https://wiki.example/Secret", true},
		{"https://admin@wiki.example/a", "https://admin@WIKI.example./a#b", true},
		{"assay://Mail/https://WIKI.example:443/hr/*", "https://wiki.example/hr/pay", true},
		{"file:///hr/pay", "file:///hr/pay?download", true},
		{"postgres://db/hr/*", "postgres://ann@db/hr/pay", true},

		{"https://wiki.example/hr/*", "https://wiki.example:8443/hr/pay", false},
		{"https://wiki.example/hr/*", "https://wiki.example:80/hr/pay", false},
		{"https://wiki.example/hr/*", "https://wiki.example/HR/pay", false},
		{"https://wiki.example/hr/*", "https://wiki.example@other.example/hr/pay", false},
		{"https://wiki.example:8443/*", "https://wiki.example/a", false},
		{"https://wiki.example/find?q=pay", "https://wiki.example/find?q=lunch", false},
		{"https://admin@wiki.example/*", "https://wiki.example/a", false},
		{"note://a#secret", "note://a#public", false},
		{"file:///a%2A", "file:///ab", false},
	} {
		if got := denyResource(t, c.pattern).Decide(read(c.uri)).Action; (got == policy.Deny) != c.denied {
			t.Errorf("%q against %q: got %s", c.uri, c.pattern, got)
		}
	}
	condition := denyWhen(t, `uri.startsWith("https://wiki.example/hr/")`)
	if condition.Decide(read("https://ann@Wiki.example.:443/hr/pay")).Action != policy.Deny {
		t.Error("another spelling gets past a condition on uri")
	}
}

func TestWhatAResourcePatternAllows(t *testing.T) {
	for _, c := range []struct {
		pattern, uri string
		allowed      bool
	}{
		{"https://wiki.example/docs/*", "https://Wiki.example:443/docs/a#top", true},
		{"HTTPS://Wiki.example:443/docs/*", "https://wiki.example/docs/a", true},
		{"http://localhost:*/a", "http://localhost:80/a", true},
		{"https://wiki.example/find?q=*", "https://wiki.example/find?q=a", true},
		{"https://wiki.example/app#/docs/*", "https://wiki.example/app#/docs/a", true},
		{"https://old.example/https://a/*", "https://old.example/https://a/b", true},
		{"file:/docs/*", "file:/docs/a", true},
		{"repo://MyOrg/*", "repo://MyOrg/a", true},
		{"mail://bob*", "mail://bob@acme.example/inbox", true},
		{"*", "anything", true},

		{"https://wiki.example/docs/*", "https://wiki.example:8443/docs/a", false},
		{"https://wiki.example:*", "https://wiki.example:1@other.example/", false},
		{"file:///docs/*.md", "file:///docs/key#.md", false},
		{"repo://MyOrg/*", "repo://myorg/a", false},
	} {
		if got := allowOnlyResource(t, c.pattern).Decide(read(c.uri)).Action; (got == policy.Allow) != c.allowed {
			t.Errorf("%q against %q: got %s", c.uri, c.pattern, got)
		}
	}
}

func FuzzResourcePattern(f *testing.F) {
	f.Add("https://ann@Wiki.example:443/a/../b?c#d")
	f.Add("file:///C%3A/*")
	f.Fuzz(func(t *testing.T, uri string) {
		if strings.TrimSpace(uri) != uri || uri == "" || !utf8.ValidString(uri) || len(uri) > 1000 {
			t.Skip()
		}
		if denyResource(t, uri).Decide(read(uri)).Action != policy.Deny {
			t.Errorf("%q gets past a rule that names it", uri)
		}
	})
}
