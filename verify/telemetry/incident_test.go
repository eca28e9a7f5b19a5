package telemetry

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

func TestNextCommandsAreSafeToPaste(t *testing.T) {
	pin := lock.Pin{File: filepath.Join(t.TempDir(), "it's `id`", lock.FileName)}
	pin.Name, pin.Version, pin.Signer = "com.acme/notes", "1;$(id)", new(ledger.Signer)
	in := &Incident{Release: pin.Release, Problems: []verify.Problem{{Code: verify.Blocked}}}
	in.suggestCommands(pin)
	for _, want := range []string{"quarantine 'com.acme/notes@1;$(id)' ", `it'\''s ` + "`id`", lock.FileName + "' "} {
		if next := strings.Join(in.Next, "\n"); !strings.Contains(next, want) {
			t.Errorf("%s is missing from %s", want, next)
		}
	}
}
