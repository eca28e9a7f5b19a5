// Package substring finds the names that contain a term, in a list that only grows.
package substring

import (
	"iter"
	"slices"
	"strings"
)

const gram = 3

// An Index numbers names from 0, as they are added. The zero value is empty.
type Index struct {
	names []string
	// holders has, for each run of three bytes, the names that hold it, in order.
	holders map[string][]int32
}

// Add appends a name.
func (x *Index) Add(name string) {
	if x.holders == nil {
		x.holders = map[string][]int32{}
	}
	number := int32(len(x.names))
	x.names = append(x.names, name)
	for i := 0; i+gram <= len(name); i++ {
		if list := x.holders[name[i:i+gram]]; len(list) == 0 || list[len(list)-1] != number {
			x.holders[name[i:i+gram]] = append(list, number)
		}
	}
}

// Find yields, in order, the numbers from start on of the names that contain term.
func (x *Index) Find(term string, start int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if len(term) < gram || start >= len(x.names) {
			for i := start; i < len(x.names); i++ {
				if strings.Contains(x.names[i], term) && !yield(i) {
					return
				}
			}
			return
		}
		rarest := x.holders[term[:gram]]
		for i := 1; i+gram <= len(term) && len(rarest) > 0; i++ {
			if list := x.holders[term[i:i+gram]]; len(list) < len(rarest) {
				rarest = list
			}
		}
		first, _ := slices.BinarySearch(rarest, int32(start))
		for _, i := range rarest[first:] {
			if strings.Contains(x.names[i], term) && !yield(int(i)) {
				return
			}
		}
	}
}
