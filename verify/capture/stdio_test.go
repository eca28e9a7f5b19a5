package capture

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

func TestList(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for time-outs")
	}
	t.Parallel()
	for name, want := range map[string]string{
		"two faces": "old | new", "slow start": "old | new", "discovers late": "old | new", "modern only": "new",
		"ignores the unknown": "a", "exits on unknown": "a", "empty for unknown": "a", "fails the unknown": "a",
		"undeclared": "a hidden", "declared none": "", "null list": "", "empty cursor": "a | a b",
		"asks": "a", "chatters": "a", "stubborn": "a", "launcher": "a",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target, _ := child(t, name)
			got, err := List(t.Context(), target, Options{})
			if err != nil || names(got...) != want {
				t.Errorf("got %q, %v; want %q", names(got...), err, want)
			}
		})
	}
}

func TestListFails(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for time-outs")
	}
	t.Parallel()
	for _, tc := range []struct {
		server  string
		options Options
		want    []string
	}{
		{"dies", Options{}, []string{"notes: initialize:", "exit status 3", `\x1b[31mbad key [hidden]"`, "--env NAME"}},
		{"cut character", Options{}, []string{"tools/list:", "surrogate"}},
		{"dies in mid-line", Options{}, []string{"tools/list:", "exit status 3"}},
		{"dies on undeclared", Options{}, []string{"prompts/list:", "exit status 3"}},
		{"hangs", Options{Timeout: 300 * time.Millisecond}, []string{"timed out after 300ms", "--timeout"}},
		{"modern hangs", Options{Timeout: time.Second}, []string{"timed out"}},
		{"legacy list fails", Options{}, []string{`tools/list: the server answered with error -32602: "no\x1b[2J"`}},
		{"initialize fails", Options{}, []string{"initialize:", "-32603"}},
		{"initialize dies", Options{}, []string{"initialize:", "exit status 3"}},
		{"wants a capability", Options{}, []string{"server/discover:", "client capability"}},
		{"no list", Options{}, []string{`the result has no "tools"`}},
		{"input required", Options{}, []string{`resultType is "input_required"`}},
		{"duplicate key", Options{}, []string{`duplicate key "tools"`}},
		{"key in another case", Options{}, []string{"only in case"}},
		{"invalid UTF-8", Options{}, []string{"invalid UTF-8"}},
		{"batch", Options{}, []string{"batches"}},
		{"deep", Options{}, []string{"deeper than the limit of 128"}},
		{"large", Options{MaxMessageBytes: 1000}, []string{"1000 bytes (max-message-bytes)"}},
		{"large", Options{Limits: manifest.Limits{Bytes: 1000}}, []string{"1000 bytes (max-manifest-bytes)"}},
		{"loops", Options{}, []string{`repeats the cursor "x"`}},
		{"pages for ever", Options{}, []string{"1000 pages (max-pages)"}},
		{"pages for ever", Options{Limits: manifest.Limits{Definitions: 5}},
			[]string{"5 definitions (max-definitions)"}},
		{"asks for ever", Options{}, []string{"more than 1000 requests"}},
		{"honest", Options{Protocol: "2025-06-18"}, []string{`offers revision "2025-11-25", not 2025-06-18`}},
		{"honest", Options{Protocol: mcp.StatelessVersion}, []string{"server/discover:", "-32601"}},
		{"honest", Options{Protocol: "2020"}, []string{"unknown protocol revision"}},
		{"honest", Options{Capabilities: []string{"root"}}, []string{"unknown client capability"}},
	} {
		t.Run(tc.server, func(t *testing.T) {
			t.Parallel()
			target, _ := child(t, tc.server)
			_, err := List(t.Context(), target, tc.options)
			wantError(t, err, tc.want...)
		})
	}
}

func TestCannotStart(t *testing.T) {
	for want, target := range map[string]Target{
		"not found":                 {Command: []string{credential}},
		"cannot start the server":   {Command: []string{"./" + credential}},
		"working directory":         {Command: []string{credential}, Dir: credential},
		"either a command or a URL": {},
		"URL is not valid":          {URL: credential},
	} {
		_, err := List(t.Context(), target, Options{})
		wantError(t, err, want)
	}
}

func TestLegacyServerNeedsOneProcess(t *testing.T) {
	target, started := child(t, "honest")
	if _, err := List(t.Context(), target, Options{}); err != nil || started() != 1 {
		t.Errorf("got %d processes, %v", started(), err)
	}
}

func TestOneNameTwice(t *testing.T) {
	target, _ := child(t, "one name twice")
	_, err := List(t.Context(), target, Options{})
	if got, ok := errors.AsType[*DuplicateError](err); !ok || *got != (DuplicateError{manifest.KindTool, "a"}) {
		t.Errorf("got %v", err)
	}
}

func TestLogsWarnOnce(t *testing.T) {
	target, _ := child(t, "logs")
	var warnings []string
	_, err := TakeSurvey(t.Context(), target, Options{Warn: func(s string) { warnings = append(warnings, s) }})
	if err != nil || len(warnings) != 1 {
		t.Fatalf("got %q, %v", warnings, err)
	}
	wantError(t, errors.New(warnings[0]), "stdout", "log to stderr", "ready")
}

func TestCapabilitiesAreDeclared(t *testing.T) {
	target, _ := child(t, "echoes capabilities")
	got, err := List(t.Context(), target, Options{Capabilities: []string{"roots"}})
	if err != nil || !strings.Contains(got[0].Greetings[0].Instructions, `"capabilities":{"roots":{}}`) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestCancel(t *testing.T) {
	target, started := child(t, "hangs")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		eventually(func() bool { return started() > 0 })
		cancel()
	}()
	if _, err := List(ctx, target, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestSurveyRevealsChangingLists(t *testing.T) {
	for name, steady := range map[string]bool{
		"honest": true, "exits on unknown": true, "counts": false, "pid": false, "counts in instructions": false,
	} {
		t.Run(name, func(t *testing.T) {
			target, _ := child(t, name)
			survey, err := TakeSurvey(t.Context(), target, Options{})
			first, again := survey.First, survey.Again
			if err != nil || len(first) != 1 || same(first[0], again[0]) != steady {
				t.Errorf("got %q, then %q, %v", names(first...), names(again...), err)
			}
		})
	}
}
