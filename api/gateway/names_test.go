package gateway

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
)

func TestPortableNames(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		const long = "list_cost_allocation_tag_backfill_history"
		own := []string{long, long + "_2", "a.b", "a/b", "a_b", "a__b", "_a", "größe", strings.Repeat("x", 128)}
		billing := newUpstream(s, s.modern)
		var definitions []jsontext.Value
		for _, name := range own {
			definitions = append(definitions, fmt.Appendf(nil, `{"name":%q,"inputSchema":{"type":"object"}}`, name))
		}
		billing.tools = string(mcp.Array(definitions))
		s.pinUpstream("local/billing-and-cost-management-server", billing)
		s.options.ToolNames = Portable
		denied := mcp.PortableName("billing-and-cost-management-server", long+"_2")
		s.policy(`rules: [{name: copied, tools: [notes__send, ` + denied + `], action: deny}]`)
		p := s.start().connect("")
		s.has(p.greeting, `begin with \"notes__\"`)
		listed := mcp.Parse([]byte(p.do("tools/list", `{}`))).At("result").Items("tools")
		var called []string
		for _, tool := range listed {
			name := mcp.Parse(tool).Text("name")
			if !regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`).MatchString(name) {
				s.Errorf("%q is not portable", name)
			}
			if !strings.HasPrefix(name, "notes__") {
				s.has(p.call(name, `{}`), "Echo")
			}
		}
		for _, got := range billing.received("tools/call") {
			called = append(called, got.At("params").Text("name"))
		}
		if want := slices.Delete(own, 1, 2); !slices.Equal(called, want) {
			s.Errorf("the server was called with %q, want %q", called, want)
		}
		s.has(p.call("notes__echo", `{}`), "Echo")
		s.has(p.call("notes__send", `{}`)+p.call(denied, `{}`), "copied")
		s.lacks(p.call("notes__send", `{}`)+p.call(denied, `{}`)+p.call("notes.echo", `{}`), "Echo")
		s.has(p.do("prompts/get", `{"name":"notes__greet"}`), "hello")
	})
}

func TestPortableNamesNeverChangeOrCollide(t *testing.T) {
	got := mcp.PortableName("billing-and-cost-management-server", "list_cost_allocation_tag_backfill_history")
	if want := "billing-an_list_cost_allocation_tag_backfill_histor_vsv5e4mm2l4c"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	seen := map[string]bool{}
	parts := []string{"a", "a_", "_a", "a__a", "a_a", "a.a", "_", "__", "a___a"}
	for _, prefix := range parts {
		for _, name := range parts {
			seen[mcp.PortableName(prefix, name)] = true
		}
	}
	if len(seen) != len(parts)*len(parts) {
		t.Errorf("%d pairs have only %d names", len(parts)*len(parts), len(seen))
	}
}

func TestSettingsMustNamePinnedServers(t *testing.T) {
	pins := []lock.Pin{{}}
	pins[0].Name = "a/x"
	for want, o := range map[string]Options{
		"a/y, which is not pinned": {Aliases: map[manifest.Name]string{"a/y": "z"}},
		"letters":                  {Aliases: map[manifest.Name]string{"a/x": "y.z"}},
		"--shared names a/y":       {Shared: []manifest.Name{"a/y"}},
	} {
		if err := o.checkNames(pins); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
