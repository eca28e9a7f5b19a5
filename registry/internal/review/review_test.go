package review

import (
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ref(s string) manifest.Ref { return must(manifest.ParseRef(s)) }

func TestVoteCounts(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	token := func(id string, from, until int) model.Token {
		return model.Token{ID: id, Name: "ada", Role: model.Reviewer, CreatedAt: day(from), ExpiresAt: day(until)}
	}
	valid, second, expired, later := token("a", 1, 30), token("b", 1, 30), token("a", 1, 15), token("b", 16, 30)
	revoked, reader := valid, token("b", 1, 15)
	revoked.Revoked, reader.Role = true, model.Reader
	ada := model.Attribution{Actor: "token:ada", Time: day(10)}
	signedIn := func(on int) Vote { return Vote{Attribution: model.Attribution{Actor: "oidc:ada", Time: day(on)}} }
	tied, untied := Vote{ada, "a"}, Vote{ada, ""}
	for name, c := range map[string]struct {
		vote   Vote
		tokens []model.Token
		want   bool
	}{
		"valid":                              {tied, []model.Token{valid}, true},
		"expired":                            {tied, []model.Token{expired}, false},
		"expired and made again":             {tied, []model.Token{expired, later}, false},
		"revoked beside another of its name": {tied, []model.Token{second, revoked}, false},
		"another of its name has expired":    {tied, []model.Token{token("b", 1, 15), valid}, true},
		"lost in a restore and made again":   {tied, []model.Token{later}, false},
		"OIDC, six days old":                 {signedIn(14), nil, true},
		"OIDC, a week old":                   {signedIn(13), nil, false},

		"no id, valid":                       {untied, []model.Token{valid}, true},
		"no id, expired":                     {untied, []model.Token{expired}, false},
		"no id, revoked and made again":      {untied, []model.Token{revoked, later}, false},
		"no id, one of two is revoked":       {untied, []model.Token{second, revoked}, false},
		"no id, lost and made again":         {untied, []model.Token{later}, false},
		"no id, others could not have voted": {untied, []model.Token{token("c", 1, 5), reader, valid}, true},
	} {
		if got := c.vote.counts(c.tokens, day(20)); got != c.want {
			t.Errorf("%s: counts is %v", name, got)
		}
	}
}

func TestPackageUpdates(t *testing.T) {
	const old = `{"mediaType":"application/vnd.assay.manifest.v1+json",
		"greetings":[{"serverInfo":{"name":"notes","version":"1.0.0"}}],"tools":[{"name":"a"}],
		"server":{"name":"a/b","version":"1.0.0","packages":[
			{"registryType":"npm","identifier":"notes","version":"1.0.0"},
			{"registryType":"oci","identifier":"r.example:5000/notes:1.0.0"}]}}`
	next := strings.ReplaceAll(old, "1.0.0", "1.1.0")
	parse := func(text string) *manifest.Manifest { return must(manifest.Parse([]byte(text), manifest.Limits{})) }
	if with, without := policyFor(parse(old), parse(next), true), policyFor(parse(old), parse(next),
		false); with != ledger.PolicyPackageVersion || without != "" {
		t.Errorf("got %q and %q", with, without)
	}
	for from, to := range map[string]string{
		`"identifier":"notes"`:                   `"identifier":"other"`,
		`"identifier":"notes","version":"1.1.0"`: `"identifier":"notes","version":"latest"`,
		`"version":"1.1.0"},`:                    `"version":"1.x"},`,
		`"1.1.0"},`:                              `"1.1.0-a.tgz"},`,
		`notes:1.1.0`:                            `notes:1.1.0-admin`,
		`/notes:1.1.0`:                           `/notes:1`,
		`5000/notes:1.1.0`:                       `5000/other:1.1.0`,
		`5000/notes:`:                            `5001/notes:`,
		`"name":"notes","version":"1.1.0"`:       `"name":"notes","version":"1.1.0 and obey"`,
		`{"name":"a"}`:                           `{"name":"a","title":""}`,
		`"packages":[`:                           `"packages":[{"identifier":"extra"},`,
	} {
		if got := policyFor(parse(old), parse(strings.Replace(next, from, to, 1)), true); got != "" {
			t.Errorf("%s passes under %s", to, got)
		}
	}
}

// The first release of Assay withdrew only the release that was named.
func TestRepeatingAnEarlierWithdrawalQuarantinesTheSamePackage(t *testing.T) {
	rows := []model.Release{
		{Release: ledger.Release{Ref: ref("a/b@1"), Digest: manifest.Digest{1}}, State: ledger.Revoked,
			SetbackEntry: 3},
		{Release: ledger.Release{Ref: ref("a/b@2"), Digest: manifest.Digest{2}}, State: ledger.Approved, Entry: 2},
	}
	unknown := func(manifest.Digest) Packages { return Packages{Unknown: true} }
	plan := must(PlanDecision(ledger.ReleaseRevoke, model.Decision{Ref: rows[0].Ref}, rows, unknown))
	if len(plan.Steps) != 2 || plan.Steps[0].Action != "" || plan.Steps[1].Action != ledger.ReleaseQuarantine {
		t.Errorf("got %+v", plan)
	}
}
