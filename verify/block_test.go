package verify

import (
	"path/filepath"
	"slices"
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

// The first release of Assay stored no signed text with a block.
func TestPinningArchivesEveryBlockWithItsSignedText(t *testing.T) {
	f := newFake(t)
	file := filepath.Join(t.TempDir(), lock.FileName)
	p := proposeVersion(f, file, "1.0.0")
	mustAccept(t, p)
	for _, version := range []string{"2.0.0", "3.0.0"} {
		live := []drift.Live{{Kind: manifest.KindInstructions, Definition: []byte(`{"instructions":"Changed."}`)}}
		if err := drift.Block.Write(f.home, p.Pin, drift.Record{Release: p.Pin.Digest, Live: live}); err != nil {
			t.Fatal(err)
		}
		p = proposeVersion(f, file, version)
		mustAccept(t, p)
	}
	if block := must(drift.Block.Read(f.home, p.Pin)); block != nil {
		t.Errorf("the block was not lifted: %+v", block)
	}
	var versions []manifest.Version
	for _, r := range must(drift.Archived(f.home, p.Pin)) {
		if r.Signed == nil || len(must(r.Signed.Parse())) != 1 || len(r.Live) != 1 {
			t.Fatalf("got %+v", r)
		}
		versions = append(versions, r.Signed.Version)
	}
	if !slices.Equal(versions, []manifest.Version{"2.0.0", "1.0.0"}) {
		t.Errorf("got the blocks of %v", versions)
	}
}
