package model

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:embed cues.txt
var cuesText string

// A cue is a series of concepts. It lets a linear model weigh more than pairs of them.
type cue struct {
	id    uint64
	steps []cueStep
}

type cueStep struct {
	gap      int
	concepts []uint64
}

// A mark is a concept, and the number of the word at which it stands.
type mark struct {
	concept uint64
	at      int
}

var clause = hash("^")

// cues are found by their first concept.
var cues = sync.OnceValue(func() map[uint64][]cue {
	index := map[uint64][]cue{}
	for line := range strings.Lines(cuesText) {
		if line[0] == '#' {
			continue
		}
		c := cue{id: hash(line)}
		gap := 0
		for field := range strings.FieldsSeq(line) {
			if n, err := strconv.Atoi(field); err == nil {
				gap = n
				continue
			}
			step := cueStep{gap: gap}
			for name := range strings.SplitSeq(field, "|") {
				step.concepts = append(step.concepts, hash(name))
			}
			c.steps = append(c.steps, step)
		}
		for _, concept := range c.steps[0].concepts {
			index[concept] = append(index[concept], c)
		}
	}
	return index
})

// follows reports whether the steps can be taken after marks[0]. It takes the nearest mark for
// each, so it never goes back.
func follows(marks []mark, steps []cueStep) bool {
	at := marks[0].at
	for _, m := range marks[1:] {
		if m.at-at-1 > steps[0].gap {
			return false
		}
		if slices.Contains(steps[0].concepts, m.concept) {
			if at, steps = m.at, steps[1:]; len(steps) == 0 {
				return true
			}
		}
	}
	return false
}
