package editors

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Code says what kind of finding it is. The codes of package verify are used too.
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

// A Finding is one problem in a file, or one setting that deserves a look.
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

// A Check compares editors' files with their lockfiles. It does not start or contact any server.
type Check struct {
	findings []Finding
	// pinned has the entries whose pin is known.
	pinned    []pinnedServer
	lockfiles pinSets
}

type pinnedServer struct {
	*Server
	pin lock.Pin
}

func (c *Check) report(s *Server, code Code, level Level, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	c.findings = append(c.findings, Finding{s.Place.String(), s.Line, s.Editor, s.Key, code, level, message})
}

// Add checks a file's entries and settings. It fails if the lockfile cannot be read.
func (c *Check) Add(f *File, lockfile string) error {
	c.checkApprovals(f)
	if mcp := f.root.child("mcp"); mcp.text("serverCommand") != "" {
		at := f.at(mcp.Members[mcp.index("serverCommand")].Name.StartOffset, "")
		c.report(at, Unguarded, Error, "mcp.serverCommand starts a server without a guard; move it into mcpServers")
	}
	c.checkSharedVariables(f)
	if len(f.Servers) == 0 {
		return nil
	}
	pins, err := c.lockfiles.read(lockfile)
	if err != nil {
		return err
	}
	for _, s := range f.Servers {
		if s.Guards.Name != "" {
			c.checkGuarded(s, lockfile, pins)
		} else if !s.Disabled {
			c.checkUnguarded(s, lockfile, pins)
		}
	}
	return nil
}

// checkSharedVariables checks the env of Claude Code's settings, which every server that it starts gets.
func (c *Check) checkSharedVariables(f *File) {
	for _, m := range f.root.child("env").members() {
		const message = "env sets %.80s for every guard, which decides what runs or what it trusts"
		at := f.at(m.Name.StartOffset, "")
		switch name := nameOf(m); {
		case f.Root == "":
		case strings.ContainsAny(name, "=\x00"):
			c.report(at, GuardWeakened, Error, "%v", errNameHidesVariable)
		case isReservedVariable(name):
			c.report(at, GuardWeakened, Error, message, name)
		case isNetworkVariable(name):
			c.report(at, GuardWeakened, Warning, message, name)
		}
	}
}

func (c *Check) checkUnguarded(s *Server, lockfile string, pins *pinSet) {
	if s.isExtension() {
		c.report(s, Unguarded, Warning, "an extension starts it, so it cannot be guarded; give it a command instead")
		return
	}
	t, err := s.translate(filepath.Dir(lockfile))
	if err != nil {
		c.report(s, Unguarded, Error, "it has no guard, and cannot be wrapped: %v", err)
		return
	}
	adopts := func(pin lock.Pin) bool { return t.adoptPinned(t.launch, pin.Launch) }
	if pin, found := pins.find(s.Key, t.launch, adopts); found {
		c.report(s, Unguarded, Error, "it is pinned as %s, but the editor starts it without the guard", pin.Name)
		c.pinned = append(c.pinned, pinnedServer{s, pin})
		return
	}
	// Many people can read a CI log, so the message has no argument of the command, even a harmless one.
	does := "reaches a URL"
	if len(t.launch.Command) > 0 {
		first, _, _ := strings.Cut(strings.TrimSpace(t.launch.Command[0]), " ")
		does = "runs " + first
	} else if address, err := url.Parse(t.launch.URL); err == nil && address.Host != "" {
		does = "reaches " + address.Host
	}
	if pin, found := pins.named(s.Key); found {
		c.report(s, LaunchChanged, Error, "it %s in another way, and without a guard; %s is pinned to %s",
			does, pin.Name, pin.Launch)
		return
	}
	c.report(s, Unpinned, Error, "it %s, with no pin and no guard", does)
}

func (c *Check) checkGuarded(s *Server, lockfile string, pins *pinSet) {
	pin, ok := pins.lookup(s.Guards.Name)
	if !ok || s.Guards.Version != "" && s.Guards.Version != pin.Version {
		c.report(s, Unpinned, Error, "%s is not pinned in %s", s.Guards, Place{Path: lockfile})
		return
	}
	c.pinned = append(c.pinned, pinnedServer{s, pin})
	if other, found := pins.named(s.Key); found && !keyMatchesName(s.Key, pin.Name) {
		c.report(s, LaunchChanged, Error, "it has the name of the pin %s, but guards %s; "+
			"rename the entry, or remove the other pin", other.Name, pin.Name)
	}
	if s.pinned != nil && !slices.Equal(s.pinned, pin.Launch.Command) {
		c.report(s, LaunchChanged, Error, `the command after "--" is not the pinned one, %s`, pin.Launch)
	}
	if weakness := s.refuseWeakenedGuard(lockfile); weakness != nil {
		c.report(s, GuardWeakened, Error, "%v", weakness)
	} else if !s.hasArgv(pin.Name) {
		c.report(s, OtherArgv, Warning, `an editor's allowlist accepts only the exact command "assay guard %s"`,
			pin.Name)
	}
	isUnpinned := func(name string) bool { return s.Root != "" && !slices.Contains(pin.Launch.Variables(), name) }
	for _, m := range s.env().members() {
		if name := nameOf(m); isUnpinned(name) && !isReservedVariable(name) && !strings.Contains(name, "=") {
			c.report(s, LaunchChanged, Error, "it sets the variable %.80q, which the pin of %s does not name",
				name, pin.Name)
		}
	}
	// An envFile is often shared with other programs, so only variables that reach the server count. A file that
	// cannot be read was reported above.
	fromFile, _ := s.envFile()
	for _, name := range slices.Sorted(maps.Keys(fromFile)) {
		if isUnpinned(name) && isNetworkVariable(name) {
			c.report(s, LaunchChanged, Error, "its envFile sets %s, which the pin of %s does not name", name, pin.Name)
		}
	}
}

// refuseWeakenedGuard returns an error if the entry keeps its guard from applying the lockfile and the user's trust
// settings.
func (s *Server) refuseWeakenedGuard(lockfile string) error {
	if slices.Contains(s.flags, "--allow-exec") || s.env().get("ASSAY_ALLOW_EXEC") != nil {
		return errors.New("its guard runs whatever the lockfile says, allowed or not; remove allow-exec")
	}
	if s.Root == "" {
		return nil
	}
	if len(s.flags) > 0 {
		return fmt.Errorf("its guard has the flag %.40s; a repository's file must leave settings to each user",
			s.flags[0])
	}
	if dir, ok := s.fixedPath(s.entry.text("cwd")); !ok || dir != s.Root {
		return errors.New("its cwd could lead the guard to another lockfile; the pin holds the server's folder")
	}
	return s.refuseReservedVariables(lockfile)
}

// Finish verifies the pins that the files use, as "verify --no-connect" does, and returns every finding.
func (c *Check) Finish(ctx context.Context, v *verify.Verifier) ([]Finding, error) {
	var pins []lock.Pin
	indexes := map[pinID]int{}
	for _, s := range c.pinned {
		if _, known := indexes[idOf(s.pin)]; !known {
			indexes[idOf(s.pin)], pins = len(pins), append(pins, s.pin)
		}
	}
	report, err := v.Run(ctx, pins, verify.RunOptions{NoConnect: true})
	if err != nil {
		return nil, err
	}
	for _, s := range c.pinned {
		for _, problem := range report.Servers[indexes[idOf(s.pin)]].Problems {
			c.report(s.Server, Code(problem.Code), Error, "%s", problem.Message)
		}
	}
	c.compareTools()
	return c.findings, nil
}
