package paint

import (
	"html/template"
	"regexp"
	"strings"

	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// spelled matches what an excerpt has in place of the text's own characters.
var spelled = regexp.MustCompile(`^…|…$|\\[nrt]|<\d+ blanks>|<U\+[0-9A-F]+(?:>|.*?">)`)

// locate finds where a finding's excerpt stands in the text. Both are 0 if it cannot tell.
func locate(text, excerpt string) (start, end int) {
	for _, piece := range spelled.Split(excerpt, -1) {
		if piece == "" {
			continue
		}
		i := strings.Index(text[end:], piece)
		if i < 0 {
			return 0, 0
		}
		if end == 0 {
			start = i
		}
		end += i + len(piece)
	}
	// An excerpt begins a little before the hit, often in the sentence before.
	const lead = 20
	if i := strings.LastIndex(text[start:min(start+lead, end)], ". "); i >= 0 && strings.HasPrefix(excerpt, "…") {
		start += i + len(". ")
	}
	// An excerpt is cut anywhere, and half a word reads badly.
	for start > 0 && start < end && isASCIILetter(text[start-1]) && isASCIILetter(text[start]) {
		start++
	}
	for end > start && end < len(text) && isASCIILetter(text[end-1]) && isASCIILetter(text[end]) {
		end--
	}
	return start, end
}

// words paints the runs of a diff as one text, and marks the findings in what is not removed.
func (p *painter) words(words []diff.Word, findings []scan.Finding) template.HTML {
	var all, kept strings.Builder
	for _, w := range words {
		if all.WriteString(w.Text); w.Op != diff.Removed {
			kept.WriteString(w.Text)
		}
	}
	marks := make([]style, kept.Len())
	for _, f := range findings {
		for start, end := locate(kept.String(), f.Excerpt); start < end; start++ {
			marks[start] = found
		}
	}
	styles := make([]style, 0, all.Len())
	for _, w := range words {
		base := map[diff.Op]style{diff.Added: added, diff.Removed: removed}[w.Op]
		for range len(w.Text) {
			if base == removed {
				styles = append(styles, base)
			} else {
				styles, marks = append(styles, base|marks[0]), marks[1:]
			}
		}
	}
	return p.paint(all.String(), styles)
}
