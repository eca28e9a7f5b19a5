package policy

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/verify/yamlfile"
)

const maxLimitPeriod = 31 * 24 * time.Hour

// A Limit allows each principal so many calls at once, which they regain in the course of Per.
// A policy only says which limits apply: the gateway counts.
type Limit struct {
	Name  string
	Calls int
	Per   time.Duration
}

type limit struct {
	Limit
	scope
	when condition
}

// HasLimits reports whether the file has any.
func (p *Policy) HasLimits() bool { return p != nil && len(p.limits) > 0 }

// LimitsOn returns every limit that a call counts against. One whose condition fails applies.
func (p *Policy) LimitsOn(c Call) (applying []Limit) {
	if !p.HasLimits() || p.observe {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxRuleTime)
	defer cancel()
	for _, reading := range c.readings() {
		in := newInput(reading.Call)
		for _, l := range p.limits {
			if !l.covers(reading) || slices.Contains(applying, l.Limit) {
				continue
			}
			if matched, err := l.when.holds(ctx, in); matched || err != nil {
				applying = append(applying, l.Limit)
			}
		}
	}
	return applying
}

func (p *Policy) parseLimits(list *yaml.Node, cost uint64) error {
	if yamlfile.IsNull(list) {
		return nil
	}
	if list.Kind != yaml.SequenceNode || len(list.Content) > maxItems {
		return yamlfile.Errorf(list, `limits must be a list of at most %d, each starting with "- name:"`, maxItems)
	}
	for _, item := range list.Content {
		l, err := parseLimit(item, cost)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(p.limits, func(o limit) bool { return o.Name == l.Name }) {
			return yamlfile.Errorf(item, "the name %q is taken; choose another", l.Name)
		}
		p.limits = append(p.limits, l)
	}
	return nil
}

func parseLimit(node *yaml.Node, cost uint64) (l limit, err error) {
	m, err := yamlfile.Members(node, "key", []string{"name", "calls", "per", "when", "servers", "tools", "prompts", "resources"})
	if err != nil {
		return l, err
	}
	for _, key := range []string{"name", "calls", "per", "when"} {
		switch n := m[key]; {
		case n == nil && key != "when":
			return l, yamlfile.Errorf(node, `a limit needs %s, as in "{name: mail, calls: 10, per: 1m}"`, key)
		case n != nil && (n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) || strings.TrimSpace(n.Value) == ""):
			return l, yamlfile.Errorf(n, "%s takes a single value", key)
		}
	}
	if l.Name = m["name"].Value; len(l.Name) > maxNameBytes {
		return l, yamlfile.Errorf(m["name"], "a limit's name has up to %d bytes", maxNameBytes)
	}
	calls, err := strconv.ParseInt(m["calls"].Value, 10, 32)
	if l.Calls = int(calls); err != nil || calls < 1 {
		return l, yamlfile.Errorf(m["calls"], "calls must be a positive whole number; a rule denies a call outright")
	}
	if l.Per, err = time.ParseDuration(m["per"].Value); err != nil || l.Per < time.Second || l.Per > maxLimitPeriod {
		return l, yamlfile.Errorf(m["per"], "per must be a time from 1s to 744h, such as 1m or 24h")
	}
	if l.scope, err = parseScope(m); err == nil && m["when"] != nil {
		l.when, err = parseCondition(m["when"], cost)
	}
	return l, err
}
