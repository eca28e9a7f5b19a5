package results

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/secret"
)

// ownSecrets has the places of the pin's own secrets in one message. A server may cut a long text into several
// content blocks or items, so texts of one sort are searched together, as the lines of one text.
type ownSecrets struct{ keys, blocks, others joinedTexts }

type joinedTexts struct {
	lines strings.Builder
	// found has the secrets that do not end before read, which is where the next text begins.
	found []secret.Span
	read  int
}

func (o *ownSecrets) sortOf(at mcp.Place) *joinedTexts {
	switch {
	case at.IsKey:
		return &o.keys
	case at.Key() == "text":
		return &o.blocks
	}
	return &o.others
}

// findOwn searches a message's texts, before they are edited in the same order. It reports false if none of them
// can hold a secret.
func (f *Filter) findOwn(body jsontext.Value) (possible bool, err error) {
	if len(f.Own) == 0 {
		return false, nil
	}
	_, err = mcp.EditStrings(body, func(at mcp.Place, text string) string {
		if f.isState(at) || f.isBase64(at) {
			// These are searched when they are edited.
			possible = true
		} else {
			lines := &f.own.sortOf(at).lines
			lines.Grow(len(text) + 1)
			lines.WriteString(text)
			lines.WriteByte('\n')
		}
		return text
	})
	for _, texts := range []*joinedTexts{&f.own.keys, &f.own.blocks, &f.own.others} {
		*texts = joinedTexts{found: f.Own.Find(texts.lines.String())}
		possible = possible || texts.found != nil
	}
	return possible, err
}

// next returns the parts of the next text that belong to a secret.
func (o *ownSecrets) next(at mcp.Place, text string) (spans []secret.Span) {
	texts := o.sortOf(at)
	start, end := texts.read, texts.read+len(text)
	texts.read = end + 1
	for len(texts.found) > 0 && texts.found[0].Start < end {
		s := texts.found[0]
		if from, to := max(s.Start, start), min(s.End, end); from < to {
			spans = append(spans, secret.Span{Start: from - start, End: to - start})
		}
		if s.End > end {
			break
		}
		texts.found = texts.found[1:]
	}
	return spans
}
