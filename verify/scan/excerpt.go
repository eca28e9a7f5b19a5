package scan

import (
	"fmt"
	"regexp"
	"sync"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/diff"
)

// In characters: what an excerpt shows before a hit, of it at most, and after it.
const (
	excerptBefore = 20
	excerptHit    = 240
	excerptAfter  = 40
)

var padding = lazily(`[\s\p{Z}]{16,}`)

// lazily puts off compiling, since every command links this package and few scan.
func lazily(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

func excerpt(text string, start, end int) string {
	end = advance(text, min(end, advance(text, start, excerptHit)), excerptAfter)
	for range excerptBefore {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	shown := diff.Visible(padding().ReplaceAllStringFunc(text[start:end], func(run string) string {
		return fmt.Sprintf("<%d blanks>", utf8.RuneCountInString(run))
	}))
	if start > 0 {
		shown = "…" + shown
	}
	if end < len(text) {
		shown += "…"
	}
	return shown
}

func advance(text string, offset, characters int) int {
	for range characters {
		_, size := utf8.DecodeRuneInString(text[offset:])
		offset += size
	}
	return offset
}
