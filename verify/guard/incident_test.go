package guard

import (
	"os"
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
	in.advise(pin)
	for _, want := range []string{"quarantine 'com.acme/notes@1;$(id)' ", `it'\''s ` + "`id`", lock.FileName + "' "} {
		if next := strings.Join(in.Next, "\n"); !strings.Contains(next, want) {
			t.Errorf("%s is missing from %s", want, next)
		}
	}
}

func TestIncidentSaysWhatItDoesNotKnow(t *testing.T) {
	someWays(t, plain, func(s *scene) {
		gaps := func(o IncidentOptions) string {
			return strings.Join(must(Investigate(s.Context(), s.verifier, s.pin, o)).Gaps, "\n")
		}
		s.has(gaps(IncidentOptions{}), "no guard of this release has written")
		s.lists(search, extra)
		s.start().ok("tools/call", callSearch)
		if got := gaps(IncidentOptions{}); got != "" {
			s.Errorf("gaps: %s", got)
		}
		s.has(gaps(IncidentOptions{EventLog: s.TempDir()}), "the calls are not known")
		_ = os.WriteFile(must(filepath.Glob(filepath.Join(s.verifier.Home(), "drift", "*", "seen@*")))[0], []byte(poison), 0o600)
		s.has(gaps(IncidentOptions{}), "is damaged")
	})
}
