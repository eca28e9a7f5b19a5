package diff

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"slices"
)

const (
	// maxRivals bounds the comparisons for one variant. With more variants than this on both sides,
	// they pair in sorted order.
	maxRivals = 32
	// sketchSize bounds the cost of one comparison.
	sketchSize = 512
)

type variant struct {
	name  string
	value value
}

// A pair has a zero variant on the side where it is absent.
type pair struct{ old, new variant }

func pairVariants(old, new []variant) []pair {
	old, new = withoutEqual(old, new)
	partners := partnersOf(old, new)
	var pairs []pair
	taken := make([]bool, len(new))
	for i, v := range old {
		p := pair{old: v}
		if j, ok := partners[i]; ok {
			p.new, taken[j] = new[j], true
		}
		pairs = append(pairs, p)
	}
	for j, v := range new {
		if !taken[j] {
			pairs = append(pairs, pair{new: v})
		}
	}
	return pairs
}

// withoutEqual sorts both lists, so that the order of the input does not show in the result.
func withoutEqual(old, new []variant) (onlyOld, onlyNew []variant) {
	byValue := func(a, b variant) int { return bytes.Compare(a.value, b.value) }
	slices.SortFunc(old, byValue)
	slices.SortFunc(new, byValue)
	for len(old) > 0 && len(new) > 0 {
		switch order := byValue(old[0], new[0]); {
		case order < 0:
			onlyOld, old = append(onlyOld, old[0]), old[1:]
		case order > 0:
			onlyNew, new = append(onlyNew, new[0]), new[1:]
		default:
			old, new = old[1:], new[1:]
		}
	}
	return append(onlyOld, old...), append(onlyNew, new...)
}

// partnersOf maps indexes of old to indexes of new, the most similar first.
func partnersOf(old, new []variant) map[int]int {
	partners := map[int]int{}
	if n := min(len(old), len(new)); n == 0 || n > maxRivals || len(old)+len(new) == 2 {
		for i := range n {
			partners[i] = i
		}
		return partners
	}
	type candidate struct {
		old, new int
		score    float64
	}
	var candidates []candidate
	newSketches := sketches(new)
	for i, a := range sketches(old) {
		for j, b := range newSketches {
			candidates = append(candidates, candidate{i, j, similarity(a, b)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.score, a.score) })
	taken := make([]bool, len(new))
	for _, c := range candidates {
		if _, paired := partners[c.old]; !paired && !taken[c.new] {
			partners[c.old], taken[c.new] = c.new, true
		}
	}
	return partners
}

// sketches returns the smallest hashes of each variant's words: a sample that favours no part of the text.
func sketches(variants []variant) [][]uint32 {
	var all [][]uint32
	for _, v := range variants {
		var hashes []uint32
		for word := range bytes.FieldsFuncSeq(v.value, func(r rune) bool { return r == ' ' || r == '"' }) {
			hashes = append(hashes, crc32.ChecksumIEEE(word))
		}
		slices.Sort(hashes)
		hashes = slices.Compact(hashes)
		all = append(all, slices.Clone(hashes[:min(len(hashes), sketchSize)]))
	}
	return all
}

// similarity is the Jaccard index of two sorted sets.
func similarity(a, b []uint32) float64 {
	shared := 0
	for i, j := 0, 0; i < len(a) && j < len(b); {
		switch {
		case a[i] < b[j]:
			i++
		case a[i] > b[j]:
			j++
		default:
			shared, i, j = shared+1, i+1, j+1
		}
	}
	return float64(shared) / float64(max(1, len(a)+len(b)-shared))
}
