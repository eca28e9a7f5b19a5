package plainjson

// Tree returns an object as maps and slices, with what leaf makes of each string, number, boolean
// and null, which it gets as spelled.
func Tree(object []byte, leaf func(spelled []byte) any) (map[string]any, bool) {
	p := plain{data: object, leaf: leaf}
	if p.peek() != '{' {
		return nil, false
	}
	v, ok := p.tree(0)
	members, _ := v.(map[string]any)
	return members, ok && p.ended()
}

func (p *plain) tree(depth int) (v any, ok bool) {
	switch c := p.peek(); {
	case depth >= maxDepth:
		return nil, false
	case c == '{':
		members := map[string]any{}
		return members, p.object(func(key []byte) (ok bool) {
			members[string(key)], ok = p.tree(depth + 1)
			return ok
		})
	case c == '[':
		items := []any{}
		ok = p.array(func() bool {
			item, ok := p.tree(depth + 1)
			items = append(items, item)
			return ok
		})
		return items, ok
	}
	start := p.at
	if !p.value(depth) {
		return nil, false
	}
	return p.leaf(p.data[start:p.at:p.at]), true
}
