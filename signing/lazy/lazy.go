// Package lazy compiles regular expressions when they are first used.
//
// Every guard starts the whole binary, and would otherwise compile the expressions of all commands. A mistake in an
// expression panics at its first use, so a test must use each one. The package is not supported API.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp returns a function that returns the compiled expression.
func Regexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
