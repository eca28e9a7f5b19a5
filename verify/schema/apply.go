package schema

import (
	"strconv"
)

// combine applies the subschemas that describe v itself.
func (r *run) combine(n *node, v any, seen evaluated) *fault {
	var branch *node
	if n.when != nil {
		if branch = n.orElse; r.check(n.when, v, seen) == nil {
			branch = n.then
		}
	}
	for _, group := range [][]*node{{n.ref, r.dynamicTarget(n), branch}, n.allOf} {
		for _, sub := range group {
			if sub == nil {
				continue
			}
			if f := r.check(sub, v, seen); f != nil {
				return f
			}
		}
	}
	if n.anyOf != nil {
		if fits, f := r.count(n.anyOf, v, seen, seen == nil); fits == 0 {
			return f
		}
	}
	if n.oneOf != nil {
		if fits, f := r.count(n.oneOf, v, seen, false); fits == 0 {
			return f
		} else if fits > 1 {
			return must("fit only one of the alternatives")
		}
	}
	if n.not != nil && r.check(n.not, v, nil) == nil {
		return must("not fit the schema at #%.200s", n.not.at)
	}
	return nil
}

func (r *run) dynamicTarget(n *node) *node {
	for i := 0; n.anchor != "" && i < len(r.scope); i++ {
		if target := r.dynamic[r.scope[i]+"#"+n.anchor]; target != nil {
			return target
		}
	}
	return n.dynamicRef
}

// count returns how many alternatives fit, and the fault of the one that got furthest.
func (r *run) count(alternatives []*node, v any, seen evaluated, oneWillDo bool) (fits int, best *fault) {
	for _, sub := range alternatives {
		if f := r.check(sub, v, seen); f == nil {
			if fits++; oneWillDo {
				break
			}
		} else if best == nil || len(f.path) > len(best.path) {
			best = f
		}
	}
	if fits == 0 && len(alternatives) > 1 {
		best.alternative = true
	}
	return fits, best
}

func (r *run) descend(n *node, v any, seen evaluated) *fault {
	switch v := v.(type) {
	case []any:
		return r.array(n, v, seen)
	case map[string]any:
		return r.object(n, v, seen)
	}
	return nil
}

func (r *run) array(n *node, array []any, seen evaluated) *fault {
	var contained int64
	distinct := map[string]bool{}
	for i, item := range array {
		if r.charge(1); r.exhausted {
			return nil
		}
		step, sub := strconv.Itoa(i), n.items
		if i < len(n.prefix) {
			sub = n.prefix[i]
		}
		if n.contains != nil && r.check(n.contains, item, nil) == nil {
			contained++
			seen.mark(step)
		}
		if sub == nil && !seen[step] {
			sub = n.restItem
		}
		if f := r.member(sub, step, item, seen); f != nil {
			return f
		}
		if n.unique {
			if distinct[r.canonical(item)] = true; len(distinct) <= i {
				return must("have no item twice")
			}
		}
	}
	if n.contains == nil {
		return nil
	}
	enough := contained > 0
	for _, b := range n.bounds {
		if b.keyword == "minContains" || b.keyword == "maxContains" {
			if enough = enough || b.keyword == "minContains"; !b.admits(contained) {
				return must("keep to %s %v", b.keyword, b.limit)
			}
		}
	}
	if !enough {
		return must("have an item that fits the schema at #%.200s", n.contains.at)
	}
	return nil
}

func (r *run) member(sub *node, step string, v any, seen evaluated) *fault {
	if sub == nil {
		return nil
	}
	if f := r.check(sub, v, nil); f != nil {
		return f.within(step)
	}
	seen.mark(step)
	return nil
}

func (r *run) object(n *node, object map[string]any, seen evaluated) *fault {
	if f := r.require(n.required, object); f != nil {
		return f
	}
	// Of several faults the first by name is reported, so that one call always gets one answer.
	var first *fault
	var firstName string
	each := func(check func(name string, v any) *fault) {
		for name, v := range object {
			if r.charge(1); !r.exhausted && (first == nil || name < firstName) {
				if f := check(name, v); f != nil {
					first, firstName = f, name
				}
			}
		}
	}
	each(func(name string, v any) *fault { return r.property(n, object, name, v, seen) })
	if first == nil && n.restProp != nil {
		each(func(name string, v any) *fault {
			if seen[name] {
				return nil
			}
			return r.member(n.restProp, name, v, seen)
		})
	}
	return first
}

func (r *run) require(names []string, object map[string]any) *fault {
	r.charge(len(names))
	for _, name := range names {
		if _, ok := object[name]; !ok {
			return must("be given").within(name)
		}
	}
	return nil
}

func (r *run) property(n *node, object map[string]any, name string, v any, seen evaluated) *fault {
	if n.names != nil && r.check(n.names, name, nil) != nil {
		return must("have a name that fits the schema at #%.200s", n.names.at).within(name)
	}
	if f := r.require(n.requires[name], object); f != nil {
		return f
	}
	if sub := n.dependents[name]; sub != nil {
		if f := r.check(sub, object, seen); f != nil {
			return f
		}
	}
	sub, patterned := n.properties[name], false
	for _, p := range n.patterned {
		if r.matches(p.pattern, name) {
			if f := r.member(p.node, name, v, seen); f != nil {
				return f
			}
			patterned = true
		}
	}
	if sub == nil && !patterned {
		sub = n.additional
	}
	return r.member(sub, name, v, seen)
}
