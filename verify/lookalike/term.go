package lookalike

import (
	_ "embed"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/publicsuffix"
	"golang.org/x/text/unicode/norm"
)

// A digest replaces a form that is only tested for equality, to save memory. The seed is secret, so nobody can choose
// names that collide.
type digest uint64

var seed = maphash.MakeSeed()

func digestOf(s string) digest { return digest(maphash.String(seed, s)) }

// A term is a product, a label or a word, in each form that a rule compares. The comments show the
// forms of "Acme-Notes-MCP-v2".
type term struct {
	text      string // acme-notes-mcp-v2
	core      string // acmenotesv2
	size      int    // of core, in characters
	shape     digest // of acmenotesmcpv2
	coreShape digest
	coreWords digest // acme notes v2
	stem      digest // the shape of acmenotes; zero if too little is left
}

// A probe is a term that is being checked, with the extra forms that known terms do not need.
type probe struct {
	term
	words     []string
	coreRunes []rune
	stemRunes []rune   // nil if there is no affix
	corrected []digest // the shapes that result from correcting a misspelled generic word
}

// newProbe takes text from [lowerASCII].
func newProbe(text string) *probe {
	words := split(fold(text))
	coreWords := withoutGeneric(words)
	letters, core := strings.Join(words, ""), strings.Join(coreWords, "")
	stem := strings.Join(withoutAffixes(coreWords), "")
	p := &probe{words: words, coreRunes: []rune(core), term: term{
		text: text, core: core, size: utf8.RuneCountInString(core),
		shape:     digestOf(shape(letters)),
		coreShape: digestOf(shape(core)), coreWords: sortedWordsDigest(coreWords),
	}}
	if len(stem) > 1 {
		p.stem = digestOf(shape(stem))
		if stem != core {
			p.stemRunes = []rune(stem)
		}
	}
	p.corrected = correctGeneric(words)
	return p
}

func sortedWordsDigest(words []string) digest {
	return digestOf(strings.Join(slices.Sorted(slices.Values(words)), " "))
}

// correctGeneric returns the shapes of the words after a typo such as "sever" or "mpc" is corrected. The misspelled
// word is not recognized as generic, so all of its letters would otherwise count as differences.
func correctGeneric(words []string) []digest {
	var shapes []digest
	for i, word := range words {
		for _, right := range []string{"mcp", "server"} {
			if len(words) > 1 && distance([]rune(word), []rune(right), 1) == 1 {
				letters := strings.Join(words[:i], "") + right + strings.Join(words[i+1:], "")
				shapes = append(shapes, digestOf(shape(letters)))
			}
		}
	}
	return shapes
}

// maxPart bounds the bytes read of a namespace, a product or a word. A valid name has at most 200.
const maxPart = 1024

// confusablesFile is the part of Unicode's confusables table that maps to ASCII. It is copied from a library that
// builds a map at init, which would slow down every command. TestConfusablesFile checks that the copy is current.
//
//go:embed confusables.txt
var confusablesFile string

var confusables = sync.OnceValue(func() map[rune]string {
	table := map[rune]string{}
	for line := range strings.Lines(confusablesFile) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		ascii, twins, _ := strings.Cut(strings.TrimSpace(line), " ")
		for _, r := range twins {
			table[r] = ascii
		}
	}
	return table
})

// lowerASCII returns the form that identifies a part of a name. It lowers only ASCII letters, because Unicode's rules
// turn the Kelvin sign into "k", which would make a forged namespace equal to the real one.
func lowerASCII(s string) string {
	s = s[:min(len(s), maxPart)]
	if !strings.ContainsFunc(s, func(r rune) bool { return 'A' <= r && r <= 'Z' }) {
		return s
	}
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}

// fold returns text as a reader sees it: without accents or invisible characters, and with ASCII in place of characters
// that look like ASCII.
func fold(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return s
	}
	table := confusables()
	var b strings.Builder
	for _, r := range norm.NFKD.String(s) {
		// The table is consulted before the case is changed: a Greek capital eta looks like H, but its lower case looks
		// like n.
		if ascii, ok := table[r]; ok {
			b.WriteString(ascii)
		} else if ascii, ok := table[unicode.ToLower(r)]; ok {
			b.WriteString(ascii)
		} else if !unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf, unicode.Other_Default_Ignorable_Code_Point) {
			b.WriteRune(unicode.ToLower(r))
		}
		// One character may decompose into eighteen.
		if b.Len() >= maxPart {
			break
		}
	}
	return b.String()
}

// split divides folded text at everything that is not a letter or a digit.
func split(folded string) []string {
	return strings.FieldsFunc(folded, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// shape gives one form to ASCII letters that look alike. "i" is included because case is ignored, and a capital I looks
// like "l" in most fonts.
func shape(letters string) string {
	out := make([]byte, 0, len(letters))
	for _, c := range []byte(letters) {
		switch c {
		case '0':
			c = 'o'
		case '1', 'i':
			c = 'l'
		case '5':
			c = 's'
		}
		// Wide letters are taken apart, because joining pairs would be ambiguous in "vvv".
		switch c {
		case 'm':
			out = append(out, "rn"...)
		case 'w':
			out = append(out, "vv"...)
		case 'd':
			out = append(out, "cl"...)
		default:
			out = append(out, c)
		}
	}
	return string(out)
}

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
	text := lowerASCII(s)
	labels := strings.Split(text, ".")
	slices.Reverse(labels)
	suffix, _ := publicsuffix.PublicSuffix(strings.Join(labels, "."))
	slices.Reverse(labels)
	n := min(strings.Count(suffix, ".")+2, len(labels))
	return namespace{text: text, domain: text[:len(strings.Join(labels[:n], "."))]}
}

// owner returns the label that names the namespace's owner: "acme".
func (n namespace) owner() string { return n.domain[strings.LastIndexByte(n.domain, '.')+1:] }

// labels returns the labels that a reader may take for the owner: the owner's label, and any distinctive label below
// it. Editors show the last label as the publisher, so the last ones are kept if there are too many.
func (n namespace) labels() []string {
	if n.text == "" {
		return nil
	}
	below := slices.DeleteFunc(strings.Split(n.text[len(n.domain):], "."), commonLabel)
	return append([]string{n.owner()}, below[max(0, len(below)-maxLabels):]...)
}

// isRelated reports whether two namespaces are equal, or one contains the other and both have the same owner.
func (n namespace) isRelated(other namespace) bool {
	if len(n.text) > len(other.text) {
		n, other = other, n
	}
	rest, ok := strings.CutPrefix(other.text, n.text)
	return ok && n.text != "" && n.domain == other.domain && (rest == "" || rest[0] == '.')
}

// shape returns a digest that is equal for namespaces that look alike apart from their dots, such as "io.github-acme".
func (n namespace) shape() digest {
	return digestOf(shape(strings.Join(split(fold(n.text)), "")))
}

// splitName splits NAMESPACE/PRODUCT. A string without a slash is a product with no namespace.
func splitName(name string) (ns namespace, product string) {
	before, after, ok := strings.Cut(name, "/")
	if !ok {
		return namespace{}, lowerASCII(name)
	}
	return parseNamespace(before), lowerASCII(after)
}
