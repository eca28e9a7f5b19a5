package lookalike

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// The properties see the same cases on every run, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// everyTerm is the plain comparison.
func everyTerm(l *lexicon, _ *probe) []uint32 {
	ids := make([]uint32, len(l.terms))
	for i := range ids {
		ids[i] = uint32(i)
	}
	return ids
}

var (
	anyLetter = rapid.SampledFrom([]rune("abcdeilmnrsvw01-_\u0430\u00e9\u6f22\u200b"))
	anyWord   = rapid.OneOf(rapid.StringOfN(anyLetter, 1, 14, -1),
		rapid.SampledFrom([]string{"mcp", "server", "official", "js", "py", "2", "test"}))
)

// variant changes up to three things, so that pairs fall on both sides of every threshold.
func variant(t *rapid.T, word string) string {
	for range rapid.IntRange(0, 3).Draw(t, "changes") {
		r := []rune(word)
		if len(r) < 2 {
			break
		}
		at := rapid.IntRange(0, len(r)-2).Draw(t, "at")
		switch rapid.IntRange(0, 5).Draw(t, "change") {
		case 0:
			r = slices.Insert(r, at, anyLetter.Draw(t, "letter"))
		case 1:
			r = slices.Delete(r, at, at+1)
		case 2:
			r[at] = anyLetter.Draw(t, "letter")
		case 3:
			r[at], r[at+1] = r[at+1], r[at]
		case 4:
			r = []rune(word + rapid.SampledFrom([]string{"", "-"}).Draw(t, "joint") + anyWord.Draw(t, "word"))
		case 5:
			r = []rune(strings.Join(rapid.Permutation(strings.Split(word, "-")).Draw(t, "order"), "-"))
		}
		word = string(r)
	}
	return word
}

func TestIndexAgreesWithPlainComparison(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	rapid.Check(t, func(t *rapid.T) {
		phrase := rapid.Map(rapid.SliceOfN(anyWord, 1, 3), func(words []string) string {
			return strings.Join(words, "-")
		})
		bases := rapid.SampledFrom(rapid.SliceOfN(phrase, 1, 3).Draw(t, "bases"))
		word := func() string { return variant(t, bases.Draw(t, "base")) }
		ns := func() string {
			return rapid.SampledFrom([]string{"com.", "io.github.", "com.evil."}).Draw(t, "root") + word()
		}
		var x Index
		var w Words
		var sketches EncodedWords
		for range 8 {
			x.Add(ns() + "/" + word())
			known := word()
			w.Add(known)
			sketches = sketches.Append(known)
		}
		x.AddNamespace(ns())
		if rapid.Bool().Draw(t, "protect") {
			x.Protect(word())
		}
		for range 8 {
			space, product := ns(), word()
			name := space + "/" + product
			plain := [][]Match{x.check(name, everyTerm), x.checkNamespace(space, everyTerm),
				w.check(product, everyTerm)}
			if diff := cmp.Diff(plain,
				[][]Match{x.Check(name), x.CheckNamespace(space), w.Check(product)}); diff != "" {
				t.Fatalf("%+q (-plain +index):\n%s", name, diff)
			}
			sieve := NewFilter([]string{word(), product})
			if sieve.AddSimilar(sketches); !slices.Equal(sieve.Check(product), plain[2]) {
				t.Fatalf("%+q: the sieve gives %v, want %v", product, sieve.Check(product), plain[2])
			}
		}
	})
}

func TestDistanceAgreesWithFullTable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := rapid.SliceOfN(anyLetter, 0, 40).Draw(t, "a")
		b := []rune(variant(t, string(a)))
		limit := rapid.IntRange(0, 5).Draw(t, "limit")
		d := make([][]int, len(a)+1)
		for i := range d {
			d[i] = make([]int, len(b)+1)
			for j := range d[i] {
				if d[i][j] = i + j; i == 0 || j == 0 {
					continue
				}
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if a[i-1] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-1][j-1])
				}
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-2][j-2]+1)
				}
			}
		}
		if got, want := distance(a, b, limit), min(d[len(a)][len(b)], limit+1); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}
