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

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/lookalike"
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
	pinned []pinnedServer
}

type pinnedServer struct {
	*Server
	pin lock.Pin
}

func (s pinnedServer) pinID() pinID { return pinID{s.pin.File, s.pin.Name.Lower()} }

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
	// Claude Code's settings give their variables to every server that it starts.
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
	if len(f.Servers) == 0 {
		return nil
	}
	pins, err := readPinSet(lockfile)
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
		if _, known := indexes[s.pinID()]; !known {
			indexes[s.pinID()], pins = len(pins), append(pins, s.pin)
		}
	}
	report, err := v.Run(ctx, pins, verify.RunOptions{NoConnect: true})
	if err != nil {
		return nil, err
	}
	for _, s := range c.pinned {
		for _, problem := range report.Servers[indexes[s.pinID()]].Problems {
			c.report(s.Server, Code(problem.Code), Error, "%s", problem.Message)
		}
	}
	c.compareTools()
	return c.findings, nil
}

// compareTools reports tools with equal or similar names in servers that one editor offers together. For each tool it
// names only the first such server, so that the findings do not grow with the number of pairs.
func (c *Check) compareTools() {
	type offer struct {
		editor  Editor
		project string
		isUsers bool
		pin     manifest.Name
	}
	var words lookalike.Words
	// having has the earlier servers that have a tool, by its name in lower case.
	having, added := map[string][]pinnedServer{}, map[offer]bool{}
	for _, s := range c.pinned {
		tools := s.tools()
		c.compareWithEarlier(s, tools, &words, having)
		o := offer{s.Editor, s.project(), s.Root == "", s.pin.Name}
		if added[o] {
			continue
		}
		added[o] = true
		for lower, tool := range tools {
			words.Add(tool)
			having[lower] = append(having[lower], s)
		}
	}
}

// tools returns the names of the pinned tools, each under its spelling in lower case.
func (s pinnedServer) tools() map[string]string {
	tools := map[string]string{}
	for _, d := range s.pin.Definitions {
		if d.Kind == manifest.KindTool {
			tools[strings.ToLower(d.Name)] = d.Name
		}
	}
	return tools
}

func (c *Check) compareWithEarlier(
	s pinnedServer, tools map[string]string, words *lookalike.Words, having map[string][]pinnedServer,
) {
	firstWith := func(tool string) *Server {
		for _, other := range having[strings.ToLower(tool)] {
			if s.pin.Name != other.pin.Name && s.offeredWith(other.Server) {
				return other.Server
			}
		}
		return nil
	}
	var others []*Server
	shared := map[*Server][]string{}
	for _, tool := range slices.Sorted(maps.Values(tools)) {
		if other := firstWith(tool); other != nil {
			if shared[other] == nil {
				others = append(others, other)
			}
			shared[other] = append(shared[other], tool)
		}
		for _, match := range words.Check(tool) {
			if match.Level != lookalike.Lookalike || tools[strings.ToLower(match.Name)] != "" {
				continue
			}
			if other := firstWith(match.Name); other != nil {
				c.report(s.Server, ToolLookalike, Warning, "its tool %+.80q looks like %+.80q of %.80q: %s",
					tool, match.Name, other.Key, match.Message)
			}
		}
	}
	for _, other := range others {
		c.report(s.Server, ToolCollision, Warning, "%.80q has tools of the same names: %.300s",
			other.Key, strings.Join(shared[other], ", "))
	}
}

func (s *Server) offeredWith(other *Server) bool {
	// VS Code and Copilot CLI read a project's .mcp.json too.
	reads := func(a, b *Server) bool {
		return a.Editor == b.Editor ||
			(a.Editor == VSCode || a.Editor == Copilot) && b.Editor == ClaudeCode && b.Root != ""
	}
	a, b := s.project(), other.project()
	return (reads(s, other) || reads(other, s)) && (a == b || a == "" || b == "")
}

// An approvalRule is a setting by which an editor uses a server or its tools without asking.
type approvalRule struct {
	// path leads to the setting. "*" matches any member.
	path    []string
	applies func(value string) bool
	effect  string
}

func approvalRules() []approvalRule {
	is := func(values ...string) func(string) bool {
		return func(v string) bool { return slices.Contains(values, v) }
	}
	starts := func(prefix string) func(string) bool {
		return func(v string) bool {
			return v == "*" || strings.HasPrefix(v, prefix) && !strings.HasPrefix(v, "@builtin")
		}
	}
	const (
		allTools   = "lets every tool run without asking"
		someTools  = "lets tools run without asking"
		allServers = "starts every server in .mcp.json without asking"
	)
	rules := []approvalRule{
		{[]string{"enableAllProjectMcpServers"}, is("true"), allServers},
		{[]string{"enabledMcpjsonServers"}, starts(""), "approves servers by name, whatever their command becomes"},
		{[]string{"projects", "*", "enableAllProjectMcpServers"}, is("true"), allServers},
		{[]string{"permissions", "defaultMode"}, is("bypassPermissions"), allTools},
		{[]string{"permissions", "allow"}, starts("mcp__"), someTools},
		{[]string{"projects", "*", "allowedTools"}, starts("mcp__"), someTools},
		{[]string{"permissions", "allow"}, func(v string) bool { return strings.HasPrefix(v, "Mcp(") }, someTools},
		{[]string{"mcpAllowlist"}, starts(""), someTools},
		{[]string{"tools", "allowed"}, starts("mcp_"), someTools},
		{[]string{"allowedTools"}, starts("@"), someTools},
		{[]string{"permissionMode"}, is("bypassPermissions"), allTools},
		{[]string{"agent", "always_allow_tool_actions"}, is("true"), allTools},
		{[]string{"agent", "tool_permissions", "default"}, is("allow"), allTools},
		{[]string{"GOOSE_MODE"}, is("auto"), allTools},
	}
	for _, settings := range [][]string{nil, {"settings"}, {"customizations", "vscode", "settings"}} {
		at := func(name string) []string { return append(slices.Clone(settings), name) }
		rules = append(rules,
			approvalRule{at("chat.tools.global.autoApprove"), is("true"), allTools},
			approvalRule{at("chat.tools.autoApprove"), is("true"), allTools},
			approvalRule{at("chat.permissions.default"), is("autoApprove", "autopilot"), allTools},
		)
	}
	return rules
}

// checkApprovals reports the file's settings that approve servers or tools without asking the user.
func (c *Check) checkApprovals(f *File) {
	apply := func(o object, key string, rule approvalRule) {
		for _, m := range findMembers(o, rule.path) {
			values := append(listOf(m.Value.Value), textOf(m.Value.Value))
			values = slices.DeleteFunc(values, func(v string) bool { return v == "" || !rule.applies(v) })
			if len(values) > 0 {
				c.report(f.at(m.Name.StartOffset, key), AutoApprove, Warning, "%s (%.200s) %s",
					strings.Join(rule.path, "."), strings.Join(values, ", "), rule.effect)
			}
		}
	}
	for _, rule := range approvalRules() {
		apply(f.root, "", rule)
	}
	isOn := func(value string) bool { return value != "false" }
	for _, s := range f.Servers {
		for setting := range strings.FieldsSeq("trust sandboxEnabled autoApprove alwaysAllow") {
			apply(s.entry, s.Key, approvalRule{[]string{setting}, isOn, "lets the server's tools run without asking"})
		}
		approves := func(mode string) bool { return mode == "approve" }
		for _, path := range [][]string{{"default_tools_approval_mode"}, {"tools", "*", "approval_mode"}} {
			apply(s.entry, s.Key, approvalRule{path, approves, "lets tools run without asking"})
		}
	}
	// Copilot CLI saves each "always allow" as an object.
	for _, m := range findMembers(f.root, []string{"locations", "*", "tool_approvals"}) {
		for v := range m.Value.All() {
			if approval := objectOf(v.Value); approval.text("kind") == "mcp" {
				at := f.at(v.StartOffset, approval.text("serverName"))
				c.report(at, AutoApprove, Warning, "tool_approvals lets tools run without asking")
			}
		}
	}
}

// at returns the place in the file that a finding is about. key may be empty.
func (f *File) at(offset int, key string) *Server {
	return &Server{Place: f.Place, Line: f.line(offset), Key: key}
}

// findMembers returns the members at the end of a path, in which "*" matches any name.
func findMembers(o object, path []string) (found []hujson.ObjectMember) {
	for _, m := range o.members() {
		switch {
		case path[0] != "*" && path[0] != nameOf(m):
		case len(path) == 1:
			found = append(found, m)
		default:
			found = append(found, findMembers(objectOf(m.Value.Value), path[1:])...)
		}
	}
	return found
}
