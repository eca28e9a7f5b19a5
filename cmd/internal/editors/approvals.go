package editors

import (
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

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
