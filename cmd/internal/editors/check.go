package editors

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Code says what a finding is. Those of package verify appear too.
type Code string

// The codes.
const (
	Unpinned      Code = "unpinned"
	Unguarded     Code = "unguarded"
	LaunchChanged      = Code(verify.LaunchChanged)
	GuardWeakened Code = "guard-weakened"
	OtherArgv     Code = "other-argv"
	AutoApprove   Code = "auto-approve"
	ToolCollision Code = "tool-collision"
	ToolLookalike Code = "tool-lookalike"
	Unreadable    Code = "unreadable"
)

// A Level says whether a finding fails the check.
type Level string

// The levels.
const (
	Error   Level = "error"
	Warning Level = "warning"
)

// A Finding is one thing that is wrong with a file, or worth a look.
type Finding struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Editor Editor `json:"editor"`
	// Server is the entry's key, if the finding is about one.
	Server  string `json:"server,omitempty"`
	Code    Code   `json:"code"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
}

// A Check holds files against their lockfiles. It starts and contacts no server.
type Check struct {
	findings []Finding
	// pinned has the entries whose pin is known.
	pinned []pinnedServer
}

type pinnedServer struct {
	*Server
	pin lock.Pin
}

func (c *Check) report(s *Server, code Code, level Level, format string, args ...any) {
	c.findings = append(c.findings, Finding{s.Place.String(), s.Line, s.Editor, s.Key, code, level, fmt.Sprintf(format, args...)})
}

// Add checks a file's entries and settings. It fails if the lockfile cannot be read.
func (c *Check) Add(f *File, lockfile string) error {
	c.findings = append(c.findings, f.approvals()...)
	if mcp := f.root.child("mcp"); mcp.text("serverCommand") != "" {
		at := &Server{Place: f.Place, Line: f.line(mcp.Members[mcp.index("serverCommand")].Name.StartOffset)}
		c.report(at, Unguarded, Error, "mcp.serverCommand starts a server without a guard; make it an entry of mcpServers")
	}
	// Claude Code's settings give their variables to every server that it starts.
	for _, m := range f.root.child("env").members() {
		const message = "env sets %.80s for every guard, which decides what runs or what it trusts"
		at := &Server{Place: f.Place, Line: f.line(m.Name.StartOffset)}
		switch name := nameOf(m); {
		case f.Root == "":
		case strings.ContainsAny(name, "=\x00"):
			c.report(at, GuardWeakened, Error, "%v", errNameHidesVariable)
		case steers(name):
			c.report(at, GuardWeakened, Error, message, name)
		case reroutes(name):
			c.report(at, GuardWeakened, Warning, message, name)
		}
	}
	if len(f.Servers) == 0 {
		return nil
	}
	pins, err := lock.Read(lockfile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, s := range f.Servers {
		if s.Guards.Name != "" {
			c.guarded(s, lockfile, pins)
		} else if !s.Disabled {
			c.unguarded(s, lockfile, pins)
		}
	}
	return nil
}

func (c *Check) unguarded(s *Server, lockfile string, pins []lock.Pin) {
	t, err := s.translate(filepath.Dir(lockfile))
	if err != nil {
		c.report(s, Unguarded, Error, "it has no guard, and cannot be wrapped: %v", err)
		return
	}
	for _, pin := range pins {
		if t.adoptPinned(t.launch, pin.Launch) {
			c.report(s, Unguarded, Error, "it is pinned as %s, but the editor starts it without the guard", pin.Name)
			c.pinned = append(c.pinned, pinnedServer{s, pin})
			return
		}
	}
	// A CI log is widely read, so it gets no argument, however harmless that looks.
	does := "reaches a URL"
	if len(t.launch.Command) > 0 {
		first, _, _ := strings.Cut(strings.TrimSpace(t.launch.Command[0]), " ")
		does = "runs " + first
	} else if address, err := url.Parse(t.launch.URL); err == nil && address.Host != "" {
		does = "reaches " + address.Host
	}
	if i := slices.IndexFunc(pins, func(pin lock.Pin) bool { return named(s.Key, pin.Name) }); i >= 0 {
		c.report(s, LaunchChanged, Error, "it %s in another way, and without a guard; %s is pinned to %s", does, pins[i].Name, pins[i].Launch)
		return
	}
	c.report(s, Unpinned, Error, "it %s, with no pin and no guard", does)
}

func (c *Check) guarded(s *Server, lockfile string, pins []lock.Pin) {
	pin, ok := lock.Lookup(pins, s.Guards.Name)
	if !ok || s.Guards.Version != "" && s.Guards.Version != pin.Version {
		c.report(s, Unpinned, Error, "%s is not pinned in %s", s.Guards, Place{Path: lockfile})
		return
	}
	c.pinned = append(c.pinned, pinnedServer{s, pin})
	if i := slices.IndexFunc(pins, func(other lock.Pin) bool { return named(s.Key, other.Name) }); i >= 0 && !named(s.Key, pin.Name) {
		c.report(s, LaunchChanged, Error, "it has the name of the pin %s, but guards %s; rename the entry, or take out the other pin", pins[i].Name, pin.Name)
	}
	if s.pinned != nil && !slices.Equal(s.pinned, pin.Launch.Command) {
		c.report(s, LaunchChanged, Error, `the command after "--" is not the pinned one, %s`, pin.Launch)
	}
	if weakness := s.weakness(lockfile); weakness != nil {
		c.report(s, GuardWeakened, Error, "%v", weakness)
	} else if !s.hasArgv(pin.Name) {
		c.report(s, OtherArgv, Warning, `an editor's allowlist takes only "assay guard %s", word for word`, pin.Name)
	}
	for _, m := range s.entry.child("env").members() {
		if name := nameOf(m); s.Root != "" && !steers(name) && !strings.Contains(name, "=") && !slices.Contains(pin.Launch.Variables(), name) {
			c.report(s, LaunchChanged, Error, "it sets the variable %.80q, which the pin of %s does not name", name, pin.Name)
		}
	}
	// Such a file is often shared with other programs, so only what would reach the server counts.
	// If it cannot be read, that is reported above as a weakness.
	fromFile, _ := s.envFile()
	for _, name := range slices.Sorted(maps.Keys(fromFile)) {
		if s.Root != "" && reroutes(name) && !slices.Contains(pin.Launch.Variables(), name) {
			c.report(s, LaunchChanged, Error, "its envFile sets %s, which the pin of %s does not name", name, pin.Name)
		}
	}
}

// weakness returns how an entry keeps its guard from deciding by the lockfile and the user's trust.
func (s *Server) weakness(lockfile string) error {
	if slices.Contains(s.flags, "--allow-exec") || s.entry.child("env").get("ASSAY_ALLOW_EXEC") != nil {
		return errors.New("its guard runs whatever the lockfile says, allowed or not; take out allow-exec")
	}
	if s.Root == "" {
		return nil
	}
	if len(s.flags) > 0 {
		return fmt.Errorf("its guard has the flag %.40s; a repository's file must leave settings to each user", s.flags[0])
	}
	if dir, ok := s.fixedPath(s.entry.text("cwd")); !ok || dir != s.Root {
		return errors.New("its cwd could lead the guard to another lockfile; the pin holds the server's folder")
	}
	return s.steering(lockfile)
}

// Finish verifies the pins that the files use, as "verify --no-connect" does, and returns every finding.
func (c *Check) Finish(ctx context.Context, v *verify.Verifier) ([]Finding, error) {
	var pins []lock.Pin
	indexOf := func(pin lock.Pin) int {
		return slices.IndexFunc(pins, func(p lock.Pin) bool { return p.File == pin.File && p.Name == pin.Name })
	}
	for _, s := range c.pinned {
		if indexOf(s.pin) < 0 {
			pins = append(pins, s.pin)
		}
	}
	report, err := v.Run(ctx, pins, verify.RunOptions{NoConnect: true})
	if err != nil {
		return nil, err
	}
	for _, s := range c.pinned {
		for _, problem := range report.Servers[indexOf(s.pin)].Problems {
			c.report(s.Server, Code(problem.Code), Error, "%s", problem.Message)
		}
	}
	c.compareTools()
	return c.findings, nil
}
