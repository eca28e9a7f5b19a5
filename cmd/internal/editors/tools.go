package editors

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// compareTools holds each server's pinned tool names against those of the servers before it that
// the same editor would offer with it.
func (c *Check) compareTools() {
	words := make([]lookalike.Words, len(c.pinned))
	for i, s := range c.pinned {
		var tools []string
		for _, d := range s.pin.Definitions {
			if d.Kind == manifest.KindTool {
				tools = append(tools, d.Name)
				words[i].Add(d.Name)
			}
		}
		tools = slices.Compact(tools)
		for j, other := range c.pinned[:i] {
			if !s.offeredWith(other.Server) || s.pin.Name == other.pin.Name {
				continue
			}
			var shared []string
			for _, tool := range tools {
				for _, match := range words[j].Check(tool) {
					if strings.EqualFold(match.Name, tool) {
						shared = append(shared, tool)
					} else if match.Level == lookalike.Lookalike && !slices.Contains(tools, match.Name) {
						c.report(s.Server, ToolLookalike, Warning, "its tool %+.80q looks like %+.80q of %.80q: %s", tool, match.Name, other.Key, match.Message)
					}
				}
			}
			if len(shared) > 0 {
				c.report(s.Server, ToolCollision, Warning, "%.80q has tools of the same names: %.300s", other.Key, strings.Join(shared, ", "))
			}
		}
	}
}

func (s *Server) offeredWith(other *Server) bool {
	project := func(s *Server) string {
		if len(s.group) > 0 && s.group[0] == "projects" {
			return s.group[1]
		}
		return s.Root
	}
	// VS Code and Copilot CLI read a project's .mcp.json too.
	reads := func(a, b *Server) bool {
		return a.Editor == b.Editor || (a.Editor == VSCode || a.Editor == Copilot) && b.Editor == ClaudeCode && b.Root != ""
	}
	a, b := project(s), project(other)
	return (reads(s, other) || reads(other, s)) && (a == b || a == "" || b == "")
}
