package policy

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

const (
	maxFileBytes = 1 << 20
	maxItems     = 1000
	maxNameBytes = 100
	defaultCost  = 1_000_000
)

// Load reads and parses a policy file.
func Load(path string) (*Policy, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	p, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	p.path = path
	return p, nil
}

// Parse reads a policy and compiles its rules. Errors include the line number.
func Parse(data []byte) (*Policy, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the policy is larger than the limit of %d bytes", maxFileBytes)
	}
	root, err := yamlfile.Parse(data, `indent with plain spaces, quote a name that starts with *, and write a `+
		`condition with ! or : on the lines below "when: |"`)
	if err != nil {
		return nil, err
	}
	p, err := parseDocument(root, string(strictjson.Text(data)))
	if err != nil {
		return nil, err
	}
	p.digest = manifest.Sum(data)
	return p, nil
}

// parseDocument reads a whole policy file, or the section "calls" of an organisation's policy. source is the text of
// the file that root is in.
func parseDocument(root *yaml.Node, source string) (*Policy, error) {
	if err := refuseTags(root, strings.Split(source, "\n")); err != nil {
		return nil, err
	}
	keys := []string{"rules", "default", "mode", "risk", "limits", "results", "max_cost"}
	top, err := yamlfile.Members(root, "key", keys)
	if err != nil {
		return nil, err
	}
	if len(top) == 0 {
		// An empty file is more likely to be truncated than meant to allow everything.
		return nil, yamlfile.Errorf(cmp.Or(root, &yaml.Node{Line: 1}),
			`the policy is empty; write "default: allow" if that is meant`)
	}
	p := &Policy{defaultAction: Allow}
	if n := top["default"]; n != nil {
		if p.defaultAction, err = parseAction(n); err != nil {
			return nil, err
		}
	}
	if p.observe, err = parseMode(top["mode"]); err != nil {
		return nil, err
	}
	var cost uint64
	if n := top["max_cost"]; n != nil {
		if cost, err = strconv.ParseUint(n.Value, 10, 63); err != nil || cost == 0 {
			return nil, yamlfile.Errorf(n, "max_cost must be a positive whole number")
		}
	}
	if err := p.parseRules(top["rules"], cost); err != nil {
		return nil, err
	}
	if err := p.parseTiers(top["risk"]); err != nil {
		return nil, err
	}
	if err := p.parseLimits(top["limits"], cost); err != nil {
		return nil, err
	}
	if err := p.parseResults(top["results"], cost); err != nil {
		return nil, err
	}
	return p, nil
}

// refuseTags rejects an unquoted condition that starts with "!". YAML reads the "!" as a tag and drops it, which would
// invert the condition. A lone "!" leaves no trace in the node, so the source lines are checked too.
func refuseTags(n *yaml.Node, lines []string) error {
	if n == nil {
		return nil
	}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].Value == "when" && child.Line <= len(lines) {
			line := []rune(lines[child.Line-1])
			if child.Style&yaml.TaggedStyle != 0 || child.Column <= len(line) && line[child.Column-1] == '!' {
				return yamlfile.Errorf(child, `a condition that starts with "!" must be in single quotes`)
			}
		}
		if err := refuseTags(child, lines); err != nil {
			return err
		}
	}
	return nil
}

func parseMode(n *yaml.Node) (observe bool, _ error) {
	if n == nil {
		return false, nil
	}
	mode, err := yamlfile.Choice(n, "mode", "enforce", "observe")
	return mode == "observe", err
}

func parseAction(n *yaml.Node) (Action, error) {
	word, err := yamlfile.Choice(n, "action", string(Allow), string(Deny), string(Confirm))
	return Action(word), err
}

// A selector chooses the calls that a rule or a limit applies to.
type selector struct {
	scope
	when condition
}

// parseEntries parses one of the file's lists, and passes each entry to add. An entry may have the given keys, those
// of a scope, and no name that is among the taken ones or belongs to an earlier entry.
func parseEntries(list *yaml.Node, section string, keys, taken []string, add func(entry) error) error {
	if yamlfile.IsNull(list) {
		return nil
	}
	if list.Kind != yaml.SequenceNode || len(list.Content) > maxItems {
		return yamlfile.Errorf(list, `%s must be a list of at most %d, each starting with "- %s:"`,
			section, maxItems, keys[0])
	}
	keys = slices.Concat(keys, []string{"servers", "tools", "prompts", "resources"})
	for _, node := range list.Content {
		m, err := yamlfile.Members(node, "key", keys)
		if err != nil {
			return err
		}
		for _, key := range []string{"name", "when", "message", "calls", "per"} {
			// An empty condition must not be read as "always".
			n := m[key]
			if n != nil && (n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) || strings.TrimSpace(n.Value) == "") {
				return yamlfile.Errorf(n, "%s takes a single value; put it in single quotes", key)
			}
		}
		if err := add(entry{node, m}); err != nil {
			return err
		}
		if name := m["name"]; name != nil {
			if slices.Contains(taken, name.Value) {
				return yamlfile.Errorf(node, "the name %q is taken; choose another", name.Value)
			}
			taken = append(taken, name.Value)
		}
	}
	return nil
}

// An entry is one item under rules, limits, risk or results.
type entry struct {
	node    *yaml.Node
	members map[string]*yaml.Node
}

func (e entry) name(kind string) (string, error) {
	n := e.members["name"]
	if n == nil || len(n.Value) > maxNameBytes {
		return "", yamlfile.Errorf(e.node, "a %s needs a name of up to %d bytes", kind, maxNameBytes)
	}
	return n.Value, nil
}

func (e entry) selector(cost uint64) (s selector, err error) {
	s.scope, err = parseScope(e.members)
	if err == nil && e.members["when"] != nil {
		s.when, err = parseCondition(e.members["when"], cost)
	}
	return s, err
}

func (p *Policy) parseRules(list *yaml.Node, cost uint64) error {
	keys := []string{"name", "action", "when", "message", "mode"}
	return parseEntries(list, "rules", keys, []string{ruleDefault, ruleRisk}, func(e entry) (err error) {
		var r rule
		if r.name, err = e.name("rule"); err != nil {
			return err
		}
		if e.members["action"] == nil {
			return yamlfile.Errorf(e.node, "rule %q needs an action: allow, deny or confirm", r.name)
		}
		if r.action, err = parseAction(e.members["action"]); err != nil {
			return err
		}
		if r.observe, err = parseMode(e.members["mode"]); err != nil {
			return err
		}
		if n := e.members["message"]; n != nil {
			r.message = strings.TrimSpace(n.Value)
		}
		r.selector, err = e.selector(cost)
		p.rules = append(p.rules, r)
		return err
	})
}

func (p *Policy) parseLimits(list *yaml.Node, cost uint64) error {
	return parseEntries(list, "limits", []string{"name", "calls", "per", "when"}, nil, func(e entry) (err error) {
		m := e.members
		for _, key := range []string{"name", "calls", "per"} {
			if m[key] == nil {
				return yamlfile.Errorf(e.node, `a limit needs %s, as in "{name: mail, calls: 10, per: 1m}"`, key)
			}
		}
		var l limit
		if l.Name, err = e.name("limit"); err != nil {
			return err
		}
		calls, err := strconv.ParseInt(m["calls"].Value, 10, 32)
		if err != nil || calls < 1 {
			return yamlfile.Errorf(m["calls"], "calls must be a positive whole number; use a rule to deny every call")
		}
		l.Calls = int(calls)
		l.Per, err = time.ParseDuration(m["per"].Value)
		if err != nil || l.Per < time.Second || l.Per > maxLimitPeriod {
			return yamlfile.Errorf(m["per"], "per must be a time from 1s to 744h, such as 1m or 24h")
		}
		l.selector, err = e.selector(cost)
		p.limits = append(p.limits, l)
		return err
	})
}

func parseScope(m map[string]*yaml.Node) (s scope, err error) {
	if s.servers, err = parsePatterns(m["servers"], "servers", manifest.KindServer); err != nil {
		return s, err
	}
	s.names = map[manifest.Kind][]pattern{}
	for _, kind := range []manifest.Kind{manifest.KindTool, manifest.KindPrompt, manifest.KindResource} {
		if n := m[kind.List()]; n != nil {
			if s.names[kind], err = parsePatterns(n, kind.List(), kind); err != nil {
				break
			}
		}
	}
	return s, err
}

func parsePatterns(node *yaml.Node, key string, kind manifest.Kind) (patterns []pattern, err error) {
	if node == nil {
		return nil, nil
	}
	for _, n := range items(node) {
		if n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) || n.Value == "" {
			return nil, yamlfile.Errorf(n, `%s takes a list of names, such as [one, "two_*"]`, key)
		}
		patterns = append(patterns, newPattern(kind, n.Value, n.Line))
	}
	if patterns == nil {
		return nil, yamlfile.Errorf(node, `%s is empty, so nothing would match; ["*"] matches all`, key)
	}
	return patterns, nil
}

// items returns the items of a list. A single value counts as a list with one item.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func (p *Policy) parseTiers(list *yaml.Node) error {
	if list == nil {
		return nil
	}
	if list.Kind != yaml.SequenceNode {
		return yamlfile.Errorf(list, `risk must be a list, such as "- {tools: [fetch], labels: [untrusted]}"; `+
			"write [] to use only the tools' annotations")
	}
	p.tiers = []tier{}
	return parseEntries(list, "risk", []string{"labels", "assume"}, nil, func(e entry) error {
		var t tier
		err := t.parse(e)
		p.tiers = append(p.tiers, t)
		return err
	})
}

func (t *tier) parse(e entry) (err error) {
	m := e.members
	if m["labels"] == nil && m["assume"] == nil {
		return yamlfile.Errorf(e.node, "an entry under risk needs labels: any of %s", strings.Join(labels, ", "))
	}
	if t.scope, err = parseScope(m); err != nil {
		return err
	}
	if m["labels"] != nil {
		for _, n := range items(m["labels"]) {
			label, err := yamlfile.Choice(n, "label", labels...)
			if err != nil {
				return err
			}
			t.labels |= 1 << slices.Index(labels, label)
		}
	}
	assumed, err := yamlfile.Members(m["assume"], "annotation", []string{hintReadOnly, hintDestructive, hintOpenWorld})
	if err != nil {
		return err
	}
	t.assume = map[string]bool{}
	for hint, n := range assumed {
		if t.assume[hint], _, err = parseSwitch(n); err != nil {
			return err
		}
	}
	return nil
}
