package verify

import (
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
)

func TestWhatLiftsABlock(t *testing.T) {
	const signed, changed = `{"name":"search"}`, `{"name":"search","description":"Changed."}`
	blocked := time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)
	build := func(version manifest.Version, tool string) *manifest.Manifest {
		server := must(manifest.ServerJSON(nil, manifest.Ref{Name: "com.acme/notes", Version: version}))
		tools := []manifest.Definition{must(manifest.ParseDefinition(manifest.KindTool, []byte(tool)))}
		contents := manifest.Contents{Server: server, Listing: manifest.Listing{Definitions: tools}}
		return must(manifest.Build(contents, manifest.Limits{}))
	}
	for name, c := range map[string]struct {
		// live caused the block, and next is the new release's tool.
		live, next string
		policy     ledger.Policy
		after      time.Duration
		want       bool
	}{
		"the changed text":                {changed, changed, ledger.PolicyReview, -time.Hour, true},
		"a review after the block":        {changed, signed, ledger.PolicyReview, time.Hour, true},
		"a review before the block":       {changed, signed, ledger.PolicyReview, -time.Hour, false},
		"a new version number":            {changed, signed, ledger.PolicyVersionOnly, time.Hour, false},
		"a new package version":           {changed, signed, ledger.PolicyPackageVersion, time.Hour, false},
		"a new number after a mixed list": {signed, signed, ledger.PolicyVersionOnly, time.Hour, false},
	} {
		old := build("1.0.0", signed)
		live := []drift.Live{{Kind: manifest.KindTool, Definition: []byte(c.live)}}
		block := &drift.Record{Time: blocked, Release: old.Digest(), Live: live}
		block.SetSigned(old)
		approval := &ledger.Approval{Policy: c.policy, Time: blocked.Add(c.after)}
		next := &Release{manifest: build("1.0.1", c.next), approval: approval, pin: lock.Pin{Follow: true}}
		if got := next.LiftsBlock(block); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
