package policy

import (
	"errors"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

// A Trial is a policy's decision on one sample call.
type Trial struct {
	Line int           `json:"line"`
	Kind manifest.Kind `json:"kind"`
	Name string        `json:"name"`
	Decision
	// Expected is empty if the sample has no expectation.
	Expected Action `json:"expected,omitempty"`
	OK       bool   `json:"ok"`
}

// Try decides each call in a YAML or JSON list of samples, as if all were enforced. For the risk tiers, the calls of
// one principal count as one conversation in which every confirmation is accepted.
func (s Set) Try(samples []byte) ([]Trial, error) {
	list, err := yamlfile.Parse(samples, "indent with plain spaces")
	if err != nil {
		return nil, err
	}
	if list == nil || list.Kind != yaml.SequenceNode || len(list.Content) == 0 {
		return nil, errors.New("want a list of calls, such as " +
			`"- {tool: send_email, args: {to: bob@example.com}, expect: allow}"`)
	}
	var enforced Set
	for _, p := range s {
		enforced = append(enforced, p.enforcing())
	}
	var trials []Trial
	seen := map[string]Risk{}
	for _, node := range list.Content {
		c, expected, err := parseSample(node)
		if err != nil {
			return nil, err
		}
		c.Seen = seen[c.Principal.ID]
		d := enforced.Decide(c)
		if d.Action != Deny {
			seen[c.Principal.ID] |= d.Risk
		}
		trials = append(trials, Trial{node.Line, c.Kind, c.Name, d, expected, expected == "" || expected == d.Action})
	}
	return trials, nil
}

// enforcing returns a copy of p in which nothing is in observe mode.
func (p *Policy) enforcing() *Policy {
	enforcing := *p
	enforcing.observe, enforcing.rules = false, slices.Clone(p.rules)
	for i := range enforcing.rules {
		enforcing.rules[i].observe = false
	}
	return &enforcing
}

func parseSample(node *yaml.Node) (c Call, expected Action, err error) {
	texts := []string{"tool", "prompt", "uri", "server", "principal"}
	m, err := yamlfile.Members(node, "key", slices.Concat(texts, []string{"groups", "args", "annotations", "expect"}))
	if err != nil {
		return c, "", err
	}
	text := map[string]string{}
	for _, key := range texts {
		if n := m[key]; n != nil && n.Kind != yaml.ScalarNode {
			return c, "", yamlfile.Errorf(n, "%s takes a single value", key)
		} else if n != nil {
			text[key] = n.Value
		}
	}
	c.Server, c.Principal.ID = manifest.Name(text["server"]), text["principal"]
	c.Principal.Verified = m["principal"] != nil || m["groups"] != nil
	named := 0
	for key, kind := range map[string]manifest.Kind{"tool": manifest.KindTool, "prompt": manifest.KindPrompt,
		"uri": manifest.KindResource} {
		if text[key] != "" {
			c.Kind, c.Name, named = kind, text[key], named+1
		}
	}
	if named != 1 {
		return c, "", yamlfile.Errorf(node, "a call needs one of tool, prompt and uri")
	}
	if m["groups"] != nil {
		for _, n := range items(m["groups"]) {
			c.Principal.Groups = append(c.Principal.Groups, n.Value)
		}
	}
	if m["expect"] != nil {
		if expected, err = parseAction(m["expect"]); err != nil {
			return c, "", err
		}
	}
	annotations, err := asJSON(m["annotations"])
	c.Definition.Raw = []byte(mcp.With(nil, annotations, "annotations"))
	if err == nil {
		c.Arguments, err = asJSON(m["args"])
	}
	return c, expected, err
}

// asJSON converts YAML to JSON. A date stays a string, as it would be in a real call.
func asJSON(n *yaml.Node) (jsontext.Value, error) {
	switch {
	case yamlfile.IsNull(n):
		return jsontext.Value("null"), nil
	case n.Kind == yaml.AliasNode:
		return nil, yamlfile.Errorf(n, "write the value out: a YAML alias can only replace the whole of args")
	case n.Kind == yaml.ScalarNode:
		if truth, err := strconv.ParseBool(n.Value); err == nil && n.ShortTag() == "!!bool" {
			return strconv.AppendBool(nil, truth), nil
		}
		if v := jsontext.Value(n.Value); (n.ShortTag() == "!!int" || n.ShortTag() == "!!float") && v.IsValid() {
			return v, nil
		}
		return mcp.Quote(n.Value), nil
	}
	var values []jsontext.Value
	var members []mcp.Member
	for i, child := range n.Content {
		v, err := asJSON(child)
		if err != nil {
			return nil, err
		}
		values = append(values, v)
		if i%2 == 1 {
			members = append(members, mcp.Member{Key: n.Content[i-1].Value, Value: v})
		}
	}
	if n.Kind == yaml.SequenceNode {
		return mcp.Array(values), nil
	}
	if object := mcp.Object(members...); object.IsValid() {
		return object, nil
	}
	return nil, yamlfile.Errorf(n, "a key appears twice")
}
