package policy

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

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

// items takes a single value for a list of one.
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
	if list.Kind != yaml.SequenceNode || len(list.Content) > maxItems {
		return yamlfile.Errorf(list, `risk must be a list of at most %d, such as "- {tools: [fetch], labels: [untrusted]}"; [] goes by annotations alone`, maxItems)
	}
	p.tiers = make([]tier, len(list.Content))
	for i, item := range list.Content {
		if err := p.tiers[i].parse(item); err != nil {
			return err
		}
	}
	return nil
}

func (t *tier) parse(node *yaml.Node) error {
	m, err := yamlfile.Members(node, "key", []string{"labels", "assume", "servers", "tools", "prompts", "resources"})
	if err != nil {
		return err
	}
	if m["labels"] == nil && m["assume"] == nil {
		return yamlfile.Errorf(node, "an entry under risk needs labels: any of %s", strings.Join(labels, ", "))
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
	t.assume = map[string]bool{}
	for hint, n := range assumed {
		word, err := yamlfile.Choice(n, "value", "true", "false")
		if t.assume[hint] = word == "true"; err != nil {
			return err
		}
	}
	return err
}
