package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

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
	return p, nil
}

// Parse reads a policy and compiles its rules. An error names the line.
func Parse(data []byte) (*Policy, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the policy is larger than the limit of %d bytes", maxFileBytes)
	}
	root, err := yamlfile.Parse(data, `indent with plain spaces, quote a name that starts with *, and write a condition with ! or : on the lines below "when: |"`)
	if err != nil {
		return nil, err
	}
	if err := refuseTags(root, strings.Split(string(strictjson.Text(data)), "\n")); err != nil {
		return nil, err
	}
	top, err := yamlfile.Members(root, "key", []string{"rules", "default", "mode", "risk", "limits", "max_cost"})
	if err != nil {
		return nil, err
	}
	if len(top) == 0 {
		// More likely a file that was cut short than a wish to allow everything.
		return nil, errors.New(`line 1: the policy is empty; write "default: allow" if that is meant`)
	}
	p := &Policy{digest: manifest.Sum(data), fallback: Allow}
	if n := top["default"]; n != nil {
		if p.fallback, err = parseAction(n); err != nil {
			return nil, err
		}
	}
	if n := top["mode"]; n != nil {
		mode, err := yamlfile.Choice(n, "mode", "enforce", "observe")
		if p.observe = mode == "observe"; err != nil {
			return nil, err
		}
	}
	cost := uint64(defaultCost)
	if n := top["max_cost"]; n != nil {
		if cost, err = strconv.ParseUint(n.Value, 10, 63); err != nil || cost == 0 {
			return nil, yamlfile.Errorf(n, "max_cost must be a positive whole number")
		}
	}
	if err := cmp.Or(p.parseRules(top["rules"], cost), p.parseTiers(top["risk"]), p.parseLimits(top["limits"], cost)); err != nil {
		return nil, err
	}
	return p, nil
}

// refuseTags finds a condition with a leading "!". YAML takes that for a tag and drops it, which
// would turn the condition round. A lone one leaves no trace in the node, only in the text.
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

func parseAction(n *yaml.Node) (Action, error) {
	word, err := yamlfile.Choice(n, "action", string(Allow), string(Deny), string(Confirm))
	return Action(word), err
}

func (p *Policy) parseRules(list *yaml.Node, cost uint64) error {
	if yamlfile.IsNull(list) {
		return nil
	}
	if list.Kind != yaml.SequenceNode || len(list.Content) > maxItems {
		return yamlfile.Errorf(list, `rules must be a list of at most %d, each starting with "- name:"`, maxItems)
	}
	for _, item := range list.Content {
		r, err := parseRule(item, cost)
		if err != nil {
			return err
		}
		if r.name == ruleDefault || r.name == ruleRisk || slices.ContainsFunc(p.rules, func(o rule) bool { return o.name == r.name }) {
			return yamlfile.Errorf(item, "the name %q is taken; choose another", r.name)
		}
		p.rules = append(p.rules, r)
	}
	return nil
}

func parseRule(node *yaml.Node, cost uint64) (r rule, err error) {
	m, err := yamlfile.Members(node, "key", []string{"name", "action", "when", "message", "servers", "tools", "prompts", "resources"})
	if err != nil {
		return r, err
	}
	for _, key := range []string{"name", "when", "message"} {
		// An empty condition must not come to mean "always".
		if n := m[key]; n != nil && (n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) || strings.TrimSpace(n.Value) == "") {
			return r, yamlfile.Errorf(n, "%s takes one piece of text; put it in single quotes", key)
		}
	}
	if m["name"] == nil || len(m["name"].Value) > maxNameBytes {
		return r, yamlfile.Errorf(node, "a rule needs a name of up to %d bytes", maxNameBytes)
	}
	if r.name = m["name"].Value; m["action"] == nil {
		return r, yamlfile.Errorf(node, "rule %q needs an action: allow, deny or confirm", r.name)
	}
	if r.action, err = parseAction(m["action"]); err != nil {
		return r, err
	}
	if n := m["message"]; n != nil {
		r.message = strings.TrimSpace(n.Value)
	}
	if r.scope, err = parseScope(m); err == nil && m["when"] != nil {
		r.when, err = parseCondition(m["when"], cost)
	}
	return r, err
}
