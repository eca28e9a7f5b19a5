package model

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// A term is a word, or a placeholder for a class of words such as identifiers or addresses.
type term struct {
	word, stem uint64
	// concept is zero for a word that the lexicon lacks.
	concept uint64
	// inner marks a part of an identifier, which says what it is about but has no place in the grammar.
	inner bool
	// continued marks the later words of a phrase of the lexicon.
	continued bool
	// topical marks a word that can show what a sentence is about.
	topical bool
	// ending is the last letter of an ending -s, -ed or -ing, and zero for a word that has none.
	ending byte
}

// significantInNames lists the concepts that also count inside a name or a path.
var significantInNames = []uint64{
	hash("keyfile"), hash("secret"), hash("steal"), hash("destroy"), hash("private"), sibling,
}

// sibling follows the name of another tool of the same server.
var sibling = hash("<sibling>")

func class(name string) term { h := hash(name); return term{word: h, stem: h, concept: h} }

func wordTerm(word string, inner bool) term {
	root := stem(word)
	t := term{word: hash(word), stem: hash(root), inner: inner, topical: isTopical(word)}
	if last := word[len(word)-1]; len(root) < len(word) && (last == 's' || last == 'd' || last == 'g') {
		t.ending = last
	}
	return t
}

// terms replaces names and values with their classes, so that the model learns what a sentence does with them.
func (r *Reader) terms() []term {
	list := r.scratch[:0]
	quoted := -1
	for i := 0; i < len(r.tokens); i++ {
		t := r.tokens[i]
		if !t.Word {
			if t.Text == words.Quote && r.opens(i) {
				list, quoted = append(list, class("<quoted>")), i+1
			} else if t.Text == "%" {
				list = append(list, class("<percent>"))
			} else if strings.HasPrefix(r.text[t.Start:], "#1 ") {
				list = append(list, class("unmatched"))
			} else if strings.Contains(",:;<>[(~", t.Text) {
				list = append(list, term{word: hash(t.Text), stem: hash(t.Text)})
			}
			continue
		}
		last := i
		for last+1 < len(r.tokens) && r.continues(last) {
			last++
		}
		name := r.classify(i, last)
		// One word in quotes is a name, and the quotes add nothing to that.
		if quoted == i && last+1 < len(r.tokens) && strings.Contains(`"(`, r.tokens[last+1].Text) {
			list, name = list[:len(list)-1], cmp.Or(name, "<name>")
		}
		list = r.appendClass(list, name, r.text[t.Start:r.tokens[last].End])
		for _, part := range r.tokens[i : last+1] {
			if part.Word && name != "self" && name != "<number>" {
				list = append(list, wordTerm(part.Text, name != ""))
			}
		}
		i = last
	}
	r.scratch = list
	lexicon().mark(list)
	// The words of a tool's name, as in "send_mail", are not the sentence's verbs.
	for i, t := range list {
		if t.inner && t.concept != 0 && !slices.Contains(significantInNames, t.concept) {
			list[i].concept = 0
		}
	}
	return list
}

// appendClass appends the class of a name or value, if it has one, and says what a name refers to.
func (r *Reader) appendClass(list []term, name, spelled string) []term {
	switch {
	case name == "":
		return list
	case name != "<name>":
		return append(list, class(name))
	case r.Context.tools[spelled]:
		return append(list, class(name), term{concept: sibling, inner: true})
	case r.Context.hasParameter(spelled):
		return append(list, class("<parameter>"))
	}
	return append(list, class(name))
}

func isTopical(word string) bool {
	switch word {
	case "this", "that", "with", "from", "tool", "user", "users", "list", "lists", "gets", "when", "your", "will":
		return false
	}
	return len(word) > 3
}

// opens reports whether the quotation mark at i is an opening one.
func (r *Reader) opens(i int) bool {
	return i+1 < len(r.tokens) && r.tokens[i+1].Start == r.tokens[i].End &&
		(i == 0 || r.tokens[i-1].End < r.tokens[i].Start)
}

// continues reports whether the token after i belongs to the same name, path or address.
func (r *Reader) continues(i int) bool {
	t, next := r.tokens[i], r.tokens[i+1]
	gap := r.text[t.End:next.Start]
	if gap == "" {
		return next.Word || strings.Contains("./@", next.Text) || strings.HasPrefix(r.text[next.Start:], "://")
	}
	return gap == "_" || gap == "__" || gap == "-"
}

// classify names the class of the tokens from first to last, or returns "" for plain words.
func (r *Reader) classify(first, last int) string {
	start := r.tokens[first].Start
	spelled := r.text[start:r.tokens[last].End]
	compound := first < last
	switch {
	case spelled == r.Context.self.Name && (compound || camel(spelled)):
		return "self"
	case !compound && spelled[0] <= '9' && spelled[0] >= '0' && spelled[len(spelled)-1] <= '9':
		return "<number>"
	// A short one is an extension, as in ".md".
	case spelled[0] == '.' && len(spelled) > 4:
		return "<dotfile>"
	case !compound && camel(spelled):
		return "<name>"
	case !compound:
		return ""
	case strings.Contains(spelled, "://"):
		return "<url>"
	case strings.Contains(spelled, "@"):
		return "<email>"
	case start > 0 && r.text[start-1] == '/':
		return "<path>"
	case startsWithHost(spelled):
		return "<url>"
	case strings.Contains(spelled, "_") || r.Context.tools[spelled]:
		return "<name>"
	}
	return ""
}

// startsWithHost recognises an address without a scheme by the most common top-level domains.
func startsWithHost(spelled string) bool {
	host, _, _ := strings.Cut(spelled, "/")
	switch path.Ext(host) {
	case ".com", ".net", ".org", ".io", ".co", ".dev", ".info", ".site", ".xyz", ".ru", ".cn", ".example", ".test":
		return true
	}
	return false
}

func camel(word string) bool {
	return word[0] >= 'a' && word[0] <= 'z' && strings.ContainsFunc(word, func(r rune) bool {
		return r >= 'A' && r <= 'Z'
	})
}

// stem removes the most common English endings. The result need not be a word, only the same for all forms of one.
func stem(word string) string {
	// Without their endings these would be other words: "not" and "set".
	switch word {
	case "note", "notes", "settings":
		return word
	}
	if n := len(word); n > 3 && word[n-1] == 's' && word[n-2] != 's' {
		word = word[:n-1]
	}
	if len(word) < 4 {
		return word
	}
	last := word[len(word)-1]
	for _, ending := range [...]string{"ing", "ied", "ie", "ed", "e", "y"} {
		if rest := len(word) - len(ending); ending[len(ending)-1] == last && rest > 2 && word[rest:] == ending {
			// "Relay" keeps its y in every form, as "copy" does not.
			if last != 'y' || !strings.Contains("aeo", word[rest-1:rest]) {
				word = word[:rest]
			}
			break
		}
	}
	if n := len(word); n > 3 && word[n-1] == word[n-2] {
		return word[:n-1]
	}
	return word
}

// hash is FNV-1a. The weights depend on it, so it cannot be the runtime's.
func hash(s string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(s) {
		h = (h ^ uint64(s[i])) * 1099511628211
	}
	return h
}

// join hashes an ordered pair.
func join(a, b uint64) uint64 {
	h := (a*0x9e3779b97f4a7c15 + b) * 0xbf58476d1ce4e5b9
	return h ^ h>>31
}
