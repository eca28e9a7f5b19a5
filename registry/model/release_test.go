package model

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestNewest(t *testing.T) {
	for versions, want := range map[string]manifest.Version{
		"1.9.0 1.10.0 1.2.0":     "1.10.0",
		"v2.0.0 1.0.0 nightly":   "v2.0.0",
		"2.0.0 2.0.0-rc.1":       "2.0.0",
		"spring summer autumn":   "autumn",
		"1.0.0+first 1.0.0+last": "1.0.0+last",
	} {
		var rows []Release
		for i, v := range strings.Fields(versions) {
			rows = append(rows, Release{Release: ledger.Release{Ref: manifest.Ref{Name: "a/b",
				Version: manifest.Version(v)}}, State: ledger.Approved, ApprovalEntry: int64(i + 1)})
		}
		if got := Newest(rows).Version; got != want {
			t.Errorf("%s: got %s", versions, got)
		}
	}
}
