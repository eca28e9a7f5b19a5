package lookalike

import "iter"

// chains files many numbers under each key, in less memory than a map of slices, and with no
// pointers for the collector to follow. The zero value is empty.
type chains struct {
	// buckets has, for the keys that fall in each, one more than the place of their newest link.
	buckets []uint32
	links   []link
}

type link struct{ key, value, next uint32 }

// scramble spreads a key over its high bits.
func scramble(key uint32) uint32 { return key * 0x9e3779b1 }

func (c *chains) place(key uint32) uint64 {
	return uint64(scramble(key)) * uint64(len(c.buckets)) >> 32
}

func (c *chains) bucket(key uint32) *uint32 { return &c.buckets[c.place(key)] }

func (c *chains) add(key, value uint32) {
	if len(c.links) == cap(c.links) {
		c.grow()
	}
	c.links = c.links[:len(c.links)+1]
	c.file(len(c.links)-1, key, value)
}

func (c *chains) file(at int, key, value uint32) {
	newest := c.bucket(key)
	c.links[at], *newest = link{key, value, *newest}, uint32(at+1)
}

// grow puts the links of each bucket side by side, which makes a long chain many times quicker to walk.
func (c *chains) grow() {
	old, room := c.links, len(c.links)+len(c.links)/8+16
	c.buckets, c.links = make([]uint32, room/2), make([]link, len(old), room)
	for _, l := range old {
		*c.bucket(l.key)++
	}
	free, at := make([]uint32, len(c.buckets)), uint32(0)
	for i, count := range c.buckets {
		free[i], at, c.buckets[i] = at, at+count, 0
	}
	for _, l := range old {
		at := &free[c.place(l.key)]
		c.file(int(*at), l.key, l.value)
		*at++
	}
}

// under yields the numbers of one key, newest first.
func (c *chains) under(key uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		if len(c.links) == 0 {
			return
		}
		for at := *c.bucket(key); at != 0; at = c.links[at-1].next {
			if l := c.links[at-1]; l.key == key && !yield(l.value) {
				return
			}
		}
	}
}
