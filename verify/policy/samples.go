package policy

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/results"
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
	// Copied has the destinations in the call that an earlier sample's result held.
	Copied []destination.Copy `json:"copied,omitempty"`
	// Result says what happened to the sample's result, if it has one and the call is not denied.
	Result *TrialResult `json:"result,omitempty"`
}

// A TrialResult is a sample's result after the section "results" has been applied.
type TrialResult struct {
	// Content is what the client would get. It is nil if the result is withheld.
	Content  jsontext.Value `json:"content,omitzero"`
	Withheld bool           `json:"withheld,omitzero"`
	// Secrets names the formats of the credentials in it.
	Secrets []string `json:"secrets,omitempty"`
}

// Try decides each call in a YAML or JSON list of samples, as if all were enforced. For the risk tiers and for
// "copied", the calls of one principal count as one conversation in which every confirmation is accepted.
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
	run := &trialRun{policies: enforced, seen: map[string]Risk{}}
	for _, node := range list.Content {
		sample, err := parseSample(node)
		if err != nil {
			return nil, err
		}
		trial, err := run.try(sample)
		if err != nil {
			return nil, yamlfile.Errorf(node, "%v", err)
		}
		trial.Line = node.Line
		trials = append(trials, trial)
	}
	return trials, nil
}

// A trialRun remembers the earlier samples of each principal.
type trialRun struct {
	policies     Set
	seen         map[string]Risk
	destinations destination.Memory
}

func (r *trialRun) try(s sample) (t Trial, err error) {
	c, subject := s.Call, s.Principal.ID
	copies, copiesErr := destination.Copies(context.Background(), &r.destinations, subject, c.Sent())
	c.Seen, c.Copied = r.seen[subject], func() ([]destination.Copy, error) { return copies, copiesErr }
	d := r.policies.Decide(c)
	t = Trial{Kind: c.Kind, Name: c.Name, Decision: d, Expected: s.expected, Copied: copies}
	t.OK = s.expected == "" || s.expected == d.Action
	if d.Action == Deny {
		return t, nil
	}
	r.seen[subject] |= d.Risk
	if s.result != nil {
		t.Result, err = r.filter(c, s.result)
	}
	return t, err
}

func (r *trialRun) filter(c Call, result jsontext.Value) (*TrialResult, error) {
	filter := results.Filter{Treatment: r.policies.Treatment(c)}
	m, err := filter.Apply(mcp.Message{Result: result})
	if err != nil || filter.Denies() {
		return &TrialResult{Withheld: true, Secrets: filter.Found}, err
	}
	err = filter.Remember(context.Background(), &r.destinations, c.Principal.ID, c.Source(), c.Sent())
	return &TrialResult{Content: m.Result, Secrets: filter.Found}, err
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

// A sample is a call to try, with the decision that is expected and the server's result, if it gives those.
type sample struct {
	Call
	expected Action
	result   jsontext.Value
}

func parseSample(node *yaml.Node) (c sample, err error) {
	texts := []string{"tool", "prompt", "uri", "server", "principal"}
	others := []string{"groups", "args", "annotations", "result", "expect"}
	m, err := yamlfile.Members(node, "key", slices.Concat(texts, others))
	if err != nil {
		return c, err
	}
	text := map[string]string{}
	for _, key := range texts {
		if n := m[key]; n != nil && n.Kind != yaml.ScalarNode {
			return c, yamlfile.Errorf(n, "%s takes a single value", key)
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
		return c, yamlfile.Errorf(node, "a call needs one of tool, prompt and uri")
	}
	if m["groups"] != nil {
		for _, n := range items(m["groups"]) {
			c.Principal.Groups = append(c.Principal.Groups, n.Value)
		}
	}
	if m["expect"] != nil {
		if c.expected, err = parseAction(m["expect"]); err != nil {
			return c, err
		}
	}
	annotations, err := asJSON(m["annotations"])
	c.Definition.Raw = []byte(mcp.With(nil, annotations, "annotations"))
	if err == nil {
		c.Arguments, err = asJSON(m["args"])
	}
	if err == nil && m["result"] != nil {
		c.result, err = parseSampleResult(m["result"])
	}
	return c, err
}

// parseSampleResult takes a single value for a result's text, and anything else for its structured content.
func parseSampleResult(n *yaml.Node) (jsontext.Value, error) {
	if n.Kind == yaml.ScalarNode {
		block := mcp.With(jsontext.Value(`{"type":"text"}`), mcp.Quote(n.Value), "text")
		return mcp.With(nil, mcp.Array([]jsontext.Value{block}), "content"), nil
	}
	content, err := asJSON(n)
	return mcp.With(nil, content, "structuredContent"), err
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
