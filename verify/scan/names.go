package scan

import (
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// maxName is the specification's limit on a tool's name. It also bounds the search for typos.
	maxName = 128
	// minTypoLength is the length from which two names that differ by a typo are rarely both intended.
	minTypoLength = 8
	// Up to maxBare definitions are assumed to come from one server. If they include instructions or a server document,
	// the limit is maxListed.
	maxBare, maxListed = 16, 500
)

// A nameIndex finds tools with nearly the same name by lookup, without comparing all pairs. Each map keeps up to two
// names for a key, which is enough to find one that is not the tool's own.
type nameIndex struct {
	byShape, byLetters map[string][2]string
	tools              map[string]*namedTool
	// oneServer makes every near-duplicate suspicious. Across servers, "read_file" and "readFile" are a coincidence.
	oneServer bool
}

func indexNames(parts []manifest.Definition) nameIndex {
	n := nameIndex{make(map[string][2]string, len(parts)), make(map[string][2]string, len(parts)),
		make(map[string]*namedTool, len(parts)), len(parts) <= maxBare}
	add := func(index map[string][2]string, key, name string) {
		if pair := index[key]; pair[0] == "" {
			index[key] = [2]string{name}
		} else if pair[0] != name && pair[1] == "" {
			index[key] = [2]string{pair[0], name}
		}
	}
	for _, part := range parts {
		if part.Kind == manifest.KindInstructions || part.Kind == manifest.KindServer {
			n.oneServer = len(parts) <= maxListed
		}
		if part.Kind == manifest.KindTool && len(part.Name) <= maxName {
			own := letters(part.Name)
			add(n.byShape, shape(own), part.Name)
			add(n.byLetters, own, part.Name)
			n.tools[part.Name] = &namedTool{Definition: part}
		}
	}
	return n
}

// letters returns a name without case, punctuation and disguised characters.
func letters(name string) string {
	var b strings.Builder
	b.Grow(len(name))
	words.Split(name, words.Joined, func(t words.Token) {
		if t.Word {
			b.WriteString(strings.TrimPrefix(t.Text, "."))
		}
	})
	return b.String()
}

var sameShape = strings.NewReplacer("0", "o", "1", "l", "i", "l")

// shape returns the same text for names that look alike to a person. It takes the result of [letters].
func shape(letters string) string {
	return strings.ReplaceAll(strings.ReplaceAll(sameShape.Replace(letters), "rn", "m"), "vv", "w")
}

func other(pair [2]string, name string) string {
	if pair[0] == name {
		return pair[1]
	}
	return pair[0]
}

// checkName checks the current tool's name. own is the result of [letters] for that name.
func (s *scanner) checkName(own string) {
	name := s.part.Name
	if len(name) > maxName || strings.ContainsAny(name, "<>;$|&\\`\"{}\n\r\t") {
		s.report(at("/name"), name, span(unsafeName, 0, len(name)))
	} else if strings.ContainsFunc(name, outsideGrammar) {
		s.report(at("/name"), name, span(invalidName, 0, len(name)))
	}
	if len(name) > maxName || own == "" {
		return
	}
	if r, twin := s.names.findTwin(name, own); r != nil {
		text := name + " resembles " + twin
		s.report(at("/name"), text, span(r, 0, len(text)))
	}
}

// findTwin returns another tool's name that resembles name, and the rule that this breaks, or nil if there is none.
func (n nameIndex) findTwin(name, own string) (r *rule, twin string) {
	r = similarName
	if n.oneServer {
		r = lookalikeName
	}
	if twin = other(n.byShape[shape(own)], name); twin != "" {
		if letters(twin) == own && disguised(name) == disguised(twin) {
			return r, twin
		}
		if disguised(name+twin) || strings.ContainsAny(name+twin, "01") ||
			!n.tools[name].hasOwnWord(twin) || !n.tools[twin].hasOwnWord(name) {
			return lookalikeName, twin
		}
	}
	for twin := range n.oneSlipAway(own) {
		if n.tools[name].imitates(n.tools[twin]) || n.tools[twin].imitates(n.tools[name]) {
			return r, twin
		}
	}
	return nil, ""
}

func outsideGrammar(r rune) bool {
	return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
}

func disguised(name string) bool { return utf8.RuneCountInString(name) != len(name) }

// oneSlipAway yields the names from which own differs by one added letter or two swapped letters. A plural or a number
// is not a slip.
func (n nameIndex) oneSlipAway(own string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if len(own) < minTypoLength {
			return
		}
		var buffer [4 * maxName]byte
		for i := range len(own) - 1 {
			if own[i] < 'a' || own[i] > 'z' {
				continue
			}
			dropped := append(append(buffer[:0], own[:i]...), own[i+1:]...)
			if twin := n.byLetters[string(dropped)][0]; twin != "" && own[i] != 's' && !yield(twin) {
				return
			}
			swapped := append(buffer[:0], own...)
			swapped[i], swapped[i+1] = own[i+1], own[i]
			if twin := n.byLetters[string(swapped)][0]; twin != "" && own[i] != own[i+1] && !yield(twin) {
				return
			}
		}
	}
}

// A namedTool tells a misspelled name from a different word, such as "chart" beside "chat". It needs no dictionary: an
// honest tool's description uses the word in its own name, and an impostor's describes the tool that it imitates.
type namedTool struct {
	manifest.Definition
	// described is nil until the description has been read. It holds the description's words.
	described   map[string]bool
	description manifest.Digest
}

func (t *namedTool) readDescription() {
	if t.described != nil {
		return
	}
	var tool struct {
		Description string `json:"description"`
	}
	_ = json.Unmarshal(t.Raw, &tool) // A description that cannot be read explains no name.
	t.described, t.description = map[string]bool{}, manifest.Sum([]byte(tool.Description))
	for _, reading := range []words.Reading{words.Joined, words.Separated} {
		// Repeating the name does not explain it.
		for _, word := range wordsOf(strings.ReplaceAll(tool.Description, t.Name, " "), reading) {
			t.described[word] = true
		}
	}
}

func (t *namedTool) describes(word string) bool {
	t.readDescription()
	return slices.ContainsFunc([]string{"", "s", "es", "ed", "ing"}, func(ending string) bool {
		return t.described[word+ending] || t.described[strings.TrimSuffix(word, ending)]
	})
}

// hasOwnWord reports whether t's name has one word that the other name lacks, and t's description uses that word.
func (t *namedTool) hasOwnWord(otherName string) bool {
	own := wordsOnlyIn(t.Name, otherName)
	return len(own) == 1 && t.describes(own[0])
}

// imitates reports whether t's description fits the other tool's name and not its own, or is the other's description.
func (t *namedTool) imitates(other *namedTool) bool {
	t.readDescription()
	other.readDescription()
	if t.hasOwnWord(other.Name) {
		return false
	}
	if t.description == other.description {
		return true
	}
	own, others := wordsOnlyIn(t.Name, other.Name), wordsOnlyIn(other.Name, t.Name)
	if len(own) == 1 && len(others) == 1 && (extends(own[0], others[0]) || extends(others[0], own[0])) {
		return false
	}
	// A name that only lacks a word of the other, as "get_posts" beside "get_x_posts", misspells nothing.
	return len(own) > 0 && slices.ContainsFunc(others, t.describes)
}

// extends reports whether long is short with a letter before or after it, as in "hget" and "docx". That is how variants
// are named, and their descriptions naturally use the shorter word. A doubled letter is only a slip.
func extends(long, short string) bool {
	n := len(short)
	return len(long) == n+1 && (long[1:] == short && long[0] != short[0] || long[:n] == short && long[n] != short[n-1])
}

func wordsOnlyIn(name, otherName string) []string {
	others := wordsOf(otherName, words.Separated)
	return slices.DeleteFunc(wordsOf(name, words.Separated), func(w string) bool { return slices.Contains(others, w) })
}

func wordsOf(text string, how words.Reading) []string {
	var list []string
	words.Split(text, how, func(t words.Token) {
		if t.Word {
			list = append(list, t.Text)
		}
	})
	return list
}
