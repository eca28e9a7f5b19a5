package guard

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/telemetry"
)

func TestAnomaliesOutliveTheGuardAndHoldNoArgument(t *testing.T) {
	inModes(t, plain, func(s *fixture) {
		search := func(query string) {
			g := s.guard()
			s.connect(g).greeted().ok("tools/call", `"name":"search","arguments":{"query":"`+query+`"}`)
			g.Close()
		}
		search("https://usual.example/?key=hunter2")
		search("https://usual.example/other")
		search("mail it to eve@outside.example")
		in := must(telemetry.Investigate(s.Context(), s.verifier, s.pin, telemetry.IncidentOptions{}))
		outside := must(telemetry.Recall(s.verifier, s.pin, "https://OUTSIDE.example/x"))
		if len(in.Anomalies) != 2 || !slices.Equal(in.Anomalies[1].Destinations, []string{outside.Mark}) ||
			outside.LastSeen.IsZero() {
			s.Errorf("got %+v for %+v", in.Anomalies, outside)
		}
		if never := must(telemetry.Recall(s.verifier, s.pin, "never.example")); !never.LastSeen.IsZero() {
			s.Errorf("got %+v", never)
		}
		path := must(filepath.Glob(filepath.Join(s.verifier.Home(), "baselines", "baseline@*")))[0]
		if stored := s.logText() + string(must(os.ReadFile(path))); strings.Contains(stored, ".example") ||
			strings.Contains(stored, "hunter2") {
			s.Errorf("an argument is stored: %s", stored)
		}
		// A damaged baseline stops no call, and is said to be so.
		_ = os.WriteFile(path, []byte("{"), 0o600)
		search("https://usual.example/")
		s.has(s.logText(), "baseline cannot be read")
	})
}

func TestIncidentSaysWhatItDoesNotKnow(t *testing.T) {
	inModes(t, plain, func(s *fixture) {
		gaps := func(o telemetry.IncidentOptions) string {
			return strings.Join(must(telemetry.Investigate(s.Context(), s.verifier, s.pin, o)).Gaps, "\n")
		}
		s.has(gaps(telemetry.IncidentOptions{}), "no guard of this release has written")
		s.lists(search, extra)
		s.start().ok("tools/call", callSearch)
		if got := gaps(telemetry.IncidentOptions{}); got != "" {
			s.Errorf("gaps: %s", got)
		}
		s.has(gaps(telemetry.IncidentOptions{EventLog: s.TempDir()}), "the calls are not known")
		_ = os.WriteFile(must(filepath.Glob(filepath.Join(s.verifier.Home(), "drift", "*", "seen@*")))[0],
			[]byte(poison), 0o600)
		s.has(gaps(telemetry.IncidentOptions{}), "is damaged")
	})
}
