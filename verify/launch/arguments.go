package launch

import (
	"slices"
	"strings"
)

// matchesArguments reports whether args are declared, and include all that are fixed or required. They may be in the
// declared order, or have the fixed ones first, as happens when a user adds to a derived command.
func (call Invocation) matchesArguments(declared []Input, args []string) bool {
	if newArgumentMatcher(call, declared, args).match(0, 0) {
		return true
	}
	var fixed, open []Input
	seenPositional, valueDue := false, false
	for _, in := range declared {
		value, isFixed := in.fixedValue()
		isFlag := strings.HasPrefix(value, "-")
		switch {
		case !isFixed && !in.isNamed() && valueDue, isFixed && !in.isNamed() && !isFlag && seenPositional:
			// Another order would give a word another meaning.
			return false
		case isFixed:
			fixed = append(fixed, in)
		default:
			open, seenPositional = append(open, in), seenPositional || !in.isNamed()
		}
		valueDue = isFixed && !in.isNamed() && isFlag && !strings.Contains(value, "=")
	}
	return newArgumentMatcher(call, append(fixed, open...), args).match(0, 0)
}

// An argumentMatcher matches a command's arguments to those that a package declares. Fixed and positional arguments
// must keep their order. An option that the user fills in may come anywhere after the fixed arguments that are declared
// before it. If it came earlier, it could take one of those as its value.
type argumentMatcher struct {
	call     Invocation
	declared []Input
	fixed    []bool
	args     []string
	// uses counts how often each declared argument has been given.
	uses []int
	// failed has the pairs of positions from which no match was found, so that none is tried twice.
	failed map[[2]int]bool
}

func newArgumentMatcher(call Invocation, declared []Input, args []string) *argumentMatcher {
	m := &argumentMatcher{call: call, declared: declared, args: args, failed: map[[2]int]bool{}}
	m.fixed, m.uses = make([]bool, len(declared)), make([]int, len(declared))
	for i, in := range declared {
		_, m.fixed[i] = in.fixedValue()
	}
	return m
}

// match reports whether args[at:] match, given that the positions before next are used.
func (m *argumentMatcher) match(at, next int) bool {
	if at == len(m.args) {
		for i, in := range m.declared {
			if m.uses[i] == 0 && (m.fixed[i] || in.IsRequired()) {
				return false
			}
		}
		return true
	}
	if m.failed[[2]int{at, next}] {
		return false
	}
	fixedRemain := slices.Contains(m.fixed[next:], true)
	placeReachable := true
	for i, in := range m.declared {
		movable := in.isNamed() && !m.fixed[i]
		after := next
		if !movable {
			after = i + 1
		}
		// The last place may be used again, if it repeats.
		inReach := movable || placeReachable && i >= next-1
		if inReach && (m.uses[i] == 0 || in.Repeated) {
			if n := m.read(in, m.args[at:], fixedRemain); n > 0 {
				m.uses[i]++
				if m.match(at+n, after) {
					return true
				}
				m.uses[i]--
			}
		}
		if i >= next && m.fixed[i] {
			break
		}
		if i >= next && !movable && in.IsRequired() {
			placeReachable = false
		}
	}
	m.failed[[2]int{at, next}] = true
	return false
}

// read returns how many of the words are this argument, or 0.
func (m *argumentMatcher) read(in Input, words []string, fixedRemain bool) int {
	// A word that starts with a dash is an option to the server, unless the document chose that start.
	isValue := func(word string) bool {
		chosen := strings.HasPrefix(in.template().texts[0], "-") || len(in.Choices) > 0 || in.Format == "number"
		return (chosen || !strings.HasPrefix(word, "-")) && m.call.accepts(in, word)
	}
	if !in.isNamed() {
		if isValue(words[0]) {
			return 1
		}
		return 0
	}
	if value, joined := strings.CutPrefix(words[0], in.Name+"="); joined && m.call.accepts(in, value) {
		return 1
	}
	switch {
	case words[0] != in.Name:
	case len(words) > 1 && isValue(words[1]):
		return 2
	case in.Value != "":
	case in.Format == "boolean":
		return 1
	// Real documents often leave out that a flag is boolean.
	case in.Format == "" && in.ValueHint == "" && len(in.Choices) == 0 && !fixedRemain:
		return 1
	}
	return 0
}
