package editors

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// An approvalRule is a setting by which an editor uses a server or its tools without asking.
type approvalRule struct {
	// path leads to the setting. "*" is any member.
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
	const all, these = "lets every tool run without a question", "lets tools run without a question"
	rules := []approvalRule{
		{[]string{"enableAllProjectMcpServers"}, is("true"), "starts every server in .mcp.json without a question"},
		{[]string{"enabledMcpjsonServers"}, starts(""), "approves servers by name, whatever their command becomes"},
		{[]string{"projects", "*", "enableAllProjectMcpServers"}, is("true"), "starts every server in .mcp.json without a question"},
		{[]string{"permissions", "defaultMode"}, is("bypassPermissions"), all},
		{[]string{"permissions", "allow"}, starts("mcp__"), these},
		{[]string{"projects", "*", "allowedTools"}, starts("mcp__"), these},
		{[]string{"permissions", "allow"}, func(v string) bool { return strings.HasPrefix(v, "Mcp(") }, these},
		{[]string{"mcpAllowlist"}, starts(""), these},
		{[]string{"tools", "allowed"}, starts("mcp_"), these},
		{[]string{"allowedTools"}, starts("@"), these},
	}
	for _, settings := range [][]string{nil, {"settings"}, {"customizations", "vscode", "settings"}} {
		at := func(name string) []string { return append(slices.Clone(settings), name) }
		rules = append(rules,
			approvalRule{at("chat.tools.global.autoApprove"), is("true"), all},
			approvalRule{at("chat.tools.autoApprove"), is("true"), all},
			approvalRule{at("chat.permissions.default"), is("autoApprove", "autopilot"), all},
		)
	}
	return rules
}

// approvals returns the file's settings that approve by themselves.
func (f *File) approvals() (findings []Finding) {
	report := func(offset int, key, setting, effect string) {
		findings = append(findings, Finding{File: f.Place.String(), Line: f.line(offset), Editor: f.Editor, Server: key, Code: AutoApprove, Level: Warning, Message: setting + " " + effect})
	}
	apply := func(o object, key string, rule approvalRule) {
		for _, m := range reach(o, rule.path) {
			values := []string{textOf(m.Value.Value)}
			if _, isList := m.Value.Value.(*hujson.Array); isList {
				values = object{Object: &hujson.Object{Members: []hujson.ObjectMember{m}}}.list(nameOf(m))
			}
			values = slices.DeleteFunc(values, func(v string) bool { return v == "" || !rule.applies(v) })
			if len(values) > 0 {
				report(m.Name.StartOffset, key, fmt.Sprintf("%s (%.200s)", strings.Join(rule.path, "."), strings.Join(values, ", ")), rule.effect)
			}
		}
	}
	for _, rule := range approvalRules() {
		apply(f.root, "", rule)
	}
	for _, s := range f.Servers {
		for setting := range strings.FieldsSeq("trust sandboxEnabled autoApprove alwaysAllow") {
			apply(s.entry, s.Key, approvalRule{[]string{setting}, func(v string) bool { return v != "false" }, "lets the server's tools run without a question"})
		}
	}
	// Copilot CLI saves each "always allow" as an object.
	for _, m := range reach(f.root, []string{"locations", "*", "tool_approvals"}) {
		for v := range m.Value.All() {
			if o, ok := v.Value.(*hujson.Object); ok && (object{Object: o}).text("kind") == "mcp" {
				report(v.StartOffset, object{Object: o}.text("serverName"), "tool_approvals", "lets tools run without a question")
			}
		}
	}
	return findings
}

func reach(o object, path []string) (found []hujson.ObjectMember) {
	for _, m := range o.members() {
		switch inner, _ := m.Value.Value.(*hujson.Object); {
		case path[0] != "*" && path[0] != nameOf(m):
		case len(path) == 1:
			found = append(found, m)
		default:
			found = append(found, reach(object{Object: inner}, path[1:])...)
		}
	}
	return found
}
