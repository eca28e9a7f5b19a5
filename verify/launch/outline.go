package launch

import (
	"cmp"
	"slices"
	"strings"
)

// A Part is a piece of one word of a command. It is either text, or a blank that the user fills in.
type Part struct {
	Text string
	// Blank is the publisher's name for the value. It is empty for text.
	Blank string
}

// Outline returns the words of [Package.Command], with a blank for each required argument that the document leaves
// open. It returns false if the user has to write the whole command.
func (p Package) Outline(variables []string) (words [][]Part, ok bool) {
	start, err := p.Start(variables)
	if err != nil || slices.ContainsFunc(p.runtime().open, Input.IsRequired) {
		return nil, false
	}
	for _, word := range start {
		words = append(words, []Part{{Text: word}})
	}
	for _, in := range p.Arguments {
		if _, fixed := in.fixedValue(); !fixed && !in.IsRequired() {
			continue
		}
		if in.isNamed() {
			words = append(words, []Part{{Text: in.Name}})
		}
		words = append(words, in.outline())
	}
	hasPlaceholder := func(word []Part) bool {
		return slices.ContainsFunc(word, func(part Part) bool { return strings.Contains(part.Text, "${") })
	}
	return words, !slices.ContainsFunc(words, hasPlaceholder)
}

func (in Input) outline() (word []Part) {
	blank := Part{Blank: cmp.Or(in.ValueHint, in.Name, "value")}
	if in.Value == "" {
		return []Part{blank}
	}
	for i, text := range in.template().texts {
		if i > 0 {
			word = append(word, blank)
		}
		if text != "" {
			word = append(word, Part{Text: text})
		}
	}
	return word
}
