package policy

import "strings"

// A pattern is a name in which "*" stands for any text. It holds the pieces between the stars.
type pattern []string

func parsePattern(s string) pattern { return strings.Split(s, "*") }

func (p pattern) matches(name string) bool {
	rest, ok := strings.CutPrefix(name, p[0])
	if len(p) == 1 {
		return ok && rest == ""
	}
	for i := 1; ok && i < len(p)-1; i++ {
		_, rest, ok = strings.Cut(rest, p[i])
	}
	return ok && strings.HasSuffix(rest, p[len(p)-1])
}
