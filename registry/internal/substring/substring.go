// Package substring finds the names that contain a term, in a list that only grows.
//
// It serves the parameter "search" of the MCP Registry API, which matches any part of a name. Postgres's full-text
// index, which serves the console, finds only words. A trigram index needs an extension, and costs several times as
// much as all the rest of such a request. Editors also enforce that API's answers, so no database row may change them.
package substring

import (
	"iter"
	"strings"
)

const (
	// long is the length of the runs of bytes that are indexed for each name.
	long = 3
	// Shorter runs are in most names, and are indexed only for each block of names.
	block = 32
)

// An Index numbers names from 0, as they are added. The zero value is empty.
type Index struct {
	names []string
	// marks has two bits for each long run of a name. It rules most names out without reading them.
	marks []mark
	// holders has, in order, the names that hold a long run, or the blocks that hold a shorter one.
	holders map[uint32]*numbers
}

type mark [2]uint64

// run packs up to three bytes, and their number.
func run(s string) uint32 {
	key := uint32(1)
	for i := range len(s) {
		key = key<<8 | uint32(s[i])
	}
	return key
}

func markOf(s string) (m mark) {
	for i := 0; i+long <= len(s); i++ {
		h := uint64(run(s[i:i+long])) * 0x9e3779b97f4a7c15
		m[0], m[1] = m[0]|1<<(h>>58), m[1]|1<<(h>>52&63)
	}
	return m
}

// Add appends a name.
func (x *Index) Add(name string) {
	if x.holders == nil {
		x.holders = map[uint32]*numbers{}
	}
	number := int32(len(x.names))
	x.names, x.marks = append(x.names, name), append(x.marks, markOf(name))
	for i := range len(name) {
		for end := i + 1; end <= min(i+long, len(name)); end++ {
			key, holder := run(name[i:end]), number
			if end-i < long {
				holder /= block
			}
			list := x.holders[key]
			if list == nil {
				list = new(numbers)
				x.holders[key] = list
			}
			list.add(holder)
		}
	}
}

// Find yields, in order, the numbers from start on of the names that contain term.
func (x *Index) Find(term string, start int) iter.Seq[int] {
	return func(yield func(int) bool) {
		switch {
		case start >= len(x.names):
		case term == "":
			for i := start; i < len(x.names) && yield(i); i++ {
			}
		case len(term) < long:
			for b := range x.holders[run(term)].from(start / block) {
				for i := max(start, b*block); i < min((b+1)*block, len(x.names)); i++ {
					if strings.Contains(x.names[i], term) && !yield(i) {
						return
					}
				}
			}
		default:
			want := markOf(term)
			for i := range x.rarest(term).from(start) {
				if m := x.marks[i]; m[0]&want[0] == want[0] && m[1]&want[1] == want[1] &&
					strings.Contains(x.names[i], term) && !yield(i) {
					return
				}
			}
		}
	}
}

// rarest returns the holders of the long run of term that has the fewest.
func (x *Index) rarest(term string) (rarest *numbers) {
	for i := 0; i+long <= len(term); i++ {
		list := x.holders[run(term[i:i+long])]
		if list == nil {
			return nil
		}
		if rarest == nil || list.count < rarest.count {
			rarest = list
		}
	}
	return rarest
}
