package substring

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFindsWhatAScanFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`[ab]{0,12}|[abc]{0,3}`),
			rapid.IntRange(0, 3*stride).Draw(t, "least"), -1).Draw(t, "names")
		term, start := rapid.StringMatching(`[ab]{0,5}|[abcd]{1,3}`).Draw(t, "term"), rapid.IntRange(0,
			len(names)+1).Draw(t, "start")
		var index Index
		var want []int
		for i, name := range names {
			if index.Add(name); i >= start && strings.Contains(name, term) {
				want = append(want, i)
			}
		}
		if got := slices.Collect(index.Find(term, start)); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
