package substring

import (
	"encoding/binary"
	"iter"
	"sort"
)

// stride is how many numbers lie between two stops.
const stride = 64

// numbers is a rising list, kept as the gaps between them, in a third of the memory.
type numbers struct {
	gaps        []byte
	stops       []stop
	count, last int32
}

// A stop is a place from which the gaps can be read, and the number before it.
type stop struct{ at, before int32 }

// add ignores a repeat of the last number.
func (l *numbers) add(n int32) {
	if l.count > 0 && n == l.last {
		return
	}
	if l.count > 0 && l.count%stride == 0 {
		l.stops = append(l.stops, stop{int32(len(l.gaps)), l.last})
	}
	l.gaps, l.last = binary.AppendUvarint(l.gaps, uint64(n-l.last)), n
	l.count++
}

// from yields the numbers from first on. A nil list has none.
func (l *numbers) from(first int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if l == nil {
			return
		}
		var start stop
		if i := sort.Search(len(l.stops), func(i int) bool { return int(l.stops[i].before) >= first }); i > 0 {
			start = l.stops[i-1]
		}
		for gaps, n := l.gaps[start.at:], int(start.before); len(gaps) > 0; {
			gap, size := binary.Uvarint(gaps)
			if gaps, n = gaps[size:], n+int(gap); n >= first && !yield(n) {
				return
			}
		}
	}
}
