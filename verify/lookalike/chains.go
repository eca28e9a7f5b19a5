package lookalike

import "iter"

// chains files many values under each key, in less memory than a map of slices, and with no
// pointers for the collector to follow. The zero value is empty.
type chains[V uint32 | posting] struct {
	heads map[uint32]uint32 // one more than the place in links
	links []link[V]
}

type link[V uint32 | posting] struct {
	value V
	next  uint32
}

func (c *chains[V]) add(key uint32, value V) {
	if c.heads == nil {
		c.heads = map[uint32]uint32{}
	}
	c.links = append(c.links, link[V]{value, c.heads[key]})
	c.heads[key] = uint32(len(c.links))
}

// under yields the values of one key, newest first.
func (c *chains[V]) under(key uint32) iter.Seq[V] {
	return func(yield func(V) bool) {
		for at := c.heads[key]; at != 0 && yield(c.links[at-1].value); {
			at = c.links[at-1].next
		}
	}
}
