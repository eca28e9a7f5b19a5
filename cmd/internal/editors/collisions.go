package editors

import (
	"maps"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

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
