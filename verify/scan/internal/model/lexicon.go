package model

import (
	_ "embed"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/internal/words"
)

//go:embed lexicon.txt
var lexiconText string

// maxPhrase bounds the words of one entry.
const maxPhrase = 4

// An entry is a phrase, the start of a longer one, or both.
type entry struct {
	concept uint64
	goesOn  bool
}

// concepts finds entries by the hash of their stems.
type concepts map[uint64]entry

var lexicon = sync.OnceValue(func() concepts {
	c := concepts{}
	for line := range strings.Lines(lexiconText) {
		name, phrases, ok := strings.Cut(line, ":")
		if !ok || line[0] == '#' {
			continue
		}
		for phrase := range strings.SplitSeq(phrases, ",") {
			var key uint64
			words.Split(phrase, words.Joined, func(t words.Token) {
				if !t.Word {
					return
				}
				if key != 0 {
					c[key] = entry{c[key].concept, true}
				}
				key = join(key, hash(stem(t.Text)))
			})
			c[key] = entry{hash(name), c[key].goesOn}
		}
	}
	return c
})

// mark gives the first term of each longest phrase its concept.
func (c concepts) mark(terms []term) {
	for i := 0; i < len(terms); i++ {
		var key uint64
		first := i
		for j := first; j < min(first+maxPhrase, len(terms)); j++ {
			key = join(key, terms[j].stem)
			e := c[key]
			if e.concept != 0 {
				terms[first].concept, i = e.concept, j
			}
			if !e.goesOn {
				break
			}
		}
		for j := first + 1; j <= i; j++ {
			terms[j].continued = true
		}
	}
}
