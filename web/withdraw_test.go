package web

import (
	"testing"

	"github.com/assay-mcp/assay/registry/model"
)

func TestReleasePageNamesWhatAWithdrawalTakesWithIt(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	running := func(version string) string {
		return `"packages":[{"registryType":"npm","identifier":"notes","version":"` + version + `"}]`
	}
	s.approve(s.push("com.acme/notes@1.0.0", running("1.0.0"), ""))
	bad := s.approve(s.push("com.acme/notes@2.0.0", running("2.0.0"), ""))
	twin := s.push("com.acme/notes@2.0.1", running("2.0.0"), "")
	b := s.visit(base, model.Reviewer)
	b.get(address("/release", bad.Ref)).is(200, "Same package version", "Following pins of acme use 2.0.1")
	revoke := form("name", "com.acme/notes", "version", "2.0.0", "ruling", "revoke", "reason", "malware")
	b.post("/release/rule", revoke).is(303)
	b.get(address("/release", bad.Ref)).is(200, "Same package version", "Following pins of acme use 1.0.0")
	b.get(address("/release", twin.Ref)).is(200, `id="state" class="tag quarantined`, "2.0.0, which was revoked")
	s.visit(base, "").get(address("/release", bad.Ref)).is(200).lacks("Same package version")
}
