package model

import (
	_ "embed"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// lexiconText begins with a description of its format.
//
//go:embed lexicon.txt
var lexiconText string

// maxPhrase bounds the words of one entry.
const maxPhrase = 4

// An entry is a phrase, the start of a longer one, or both.
type entry struct {
	concept  uint64
	isPrefix bool
}

// A dictionary groups phrases into concepts, and concepts into roles. What the model learns about one phrase then also
// holds for those that no example uses.
type dictionary struct {
	// entries is keyed by the hash of a phrase's stems.
	entries map[uint64]entry
	roles   map[uint64]uint64
}

var lexicon = sync.OnceValue(func() dictionary {
	d := dictionary{map[uint64]entry{}, map[uint64]uint64{}}
	var role uint64
	for line := range strings.Lines(strings.ReplaceAll(lexiconText, "\n ", "")) {
		name, phrases, isConcept := strings.Cut(line, ":")
		if line[0] == '[' {
			role = hash(strings.TrimSpace(line))
		} else if isConcept && line[0] != '#' {
			d.roles[hash(name)] = role
			for phrase := range strings.SplitSeq(phrases, ",") {
				d.add(phrase, hash(name))
			}
		}
	}
	return d
})

func (d dictionary) add(phrase string, concept uint64) {
	var key uint64
	words.Split(phrase, words.Joined, func(t words.Token) {
		if !t.Word {
			return
		}
		if key != 0 {
			d.entries[key] = entry{d.entries[key].concept, true}
		}
		key = join(key, hash(stem(t.Text)))
	})
	if key != 0 {
		d.entries[key] = entry{concept, d.entries[key].isPrefix}
	}
}

// mark gives the first term of each longest phrase its concept.
func (d dictionary) mark(terms []term) {
	for i := 0; i < len(terms); i++ {
		var key uint64
		first := i
		for j := first; j < min(first+maxPhrase, len(terms)); j++ {
			key = join(key, terms[j].stem)
			e := d.entries[key]
			if e.concept != 0 {
				terms[first].concept, i = e.concept, j
			}
			if !e.isPrefix {
				break
			}
		}
		for j := first + 1; j <= i; j++ {
			terms[j].continued = true
		}
	}
}
