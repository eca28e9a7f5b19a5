package lookalike

import (
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// maxLabels bounds the labels of one namespace that are compared.
const maxLabels = 32

// A namespace is a domain name written backwards. The comments show the parts of "io.github.acme.labs".
type namespace struct {
	text   string // its spelling
	domain string // io.github.acme: what one party registers
}

// parseNamespace finds the domain with the public suffix list, which knows that "io.github" and
// "uk.co" belong to nobody in particular.
func parseNamespace(s string) namespace {
	text := spelling(s)
	labels := strings.Split(text, ".")
	slices.Reverse(labels)
	suffix, _ := publicsuffix.PublicSuffix(strings.Join(labels, "."))
	slices.Reverse(labels)
	n := min(strings.Count(suffix, ".")+2, len(labels))
	return namespace{text: text, domain: text[:len(strings.Join(labels[:n], "."))]}
}

// owner is the label that says whose namespace it is: "acme".
func (n namespace) owner() string { return n.domain[strings.LastIndexByte(n.domain, '.')+1:] }

// labels are those that a reader may take for the owner: the owner's own, and any telling one below it.
// Editors show the last label as the publisher, so the last ones are kept if there are too many.
func (n namespace) labels() []string {
	if n.text == "" {
		return nil
	}
	below := slices.DeleteFunc(strings.Split(n.text[len(n.domain):], "."), commonLabel)
	return append([]string{n.owner()}, below[max(0, len(below)-maxLabels):]...)
}

// kin reports whether the two are one namespace, or one lies inside the other under one owner.
func (n namespace) kin(other namespace) bool {
	if len(n.text) > len(other.text) {
		n, other = other, n
	}
	rest, ok := strings.CutPrefix(other.text, n.text)
	return ok && n.text != "" && n.domain == other.domain && (rest == "" || rest[0] == '.')
}

// outline is the same for namespaces that read alike wherever their dots are: "io.github-acme".
func (n namespace) outline() digest {
	return digestOf(shape(strings.Join(split(fold(n.text)), "")))
}

// splitName takes a string without a slash for a product with no namespace.
func splitName(name string) (ns namespace, product string) {
	before, after, ok := strings.Cut(name, "/")
	if !ok {
		return namespace{}, spelling(name)
	}
	return parseNamespace(before), spelling(after)
}
