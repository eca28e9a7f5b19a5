package scan

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// maxName is the specification's bound on a tool's name. It bounds the search for slips too.
	maxName = 128
	// minSlip is the length from which two names that differ by a slip are rarely both meant.
	minSlip = 8
	// Up to maxBare tools are taken for one server's, and up to maxListed if a greeting comes with them.
	maxBare, maxListed = 16, 500
)

// names finds a tool's near-duplicates by look-ups, never by comparing pairs. Each map gives up to
// two spellings, which is enough to find one that is not the tool's own.
type names struct {
	byShape, byLetters map[string][2]string
	// oneServer makes every near-duplicate suspect. Between servers, "read_file" and "readFile" are chance.
	oneServer bool
}

func indexNames(parts []manifest.Definition) names {
	n := names{make(map[string][2]string, len(parts)), make(map[string][2]string, len(parts)), len(parts) <= maxBare}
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
		}
	}
	return n
}

// letters is a name without its case, punctuation and disguises.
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

// shape is the same for the letters of names that a person takes for one.
func shape(letters string) string {
	return strings.ReplaceAll(strings.ReplaceAll(sameShape.Replace(letters), "rn", "m"), "vv", "w")
}

func other(pair [2]string, name string) string {
	if pair[0] == name {
		return pair[1]
	}
	return pair[0]
}

// checkName takes the letters of the tool's name.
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
	r, twin := similarName, other(s.names.byShape[shape(own)], name)
	if twin == "" {
		twin = s.names.slip(own)
	} else if letters(twin) != own || disguised(name) != disguised(twin) {
		r = lookalikeName
	}
	if s.names.oneServer {
		r = lookalikeName
	}
	if twin != "" {
		text := name + " resembles " + twin
		s.report(at("/name"), text, span(r, 0, len(text)))
	}
}

func outsideGrammar(r rune) bool {
	return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
}

func disguised(name string) bool { return utf8.RuneCountInString(name) != len(name) }

// slip returns a name from which own differs by an added letter or two swapped ones. A plural or
// a number is no slip.
func (n names) slip(own string) string {
	if len(own) < minSlip {
		return ""
	}
	var buffer [4 * maxName]byte
	for i := range len(own) - 1 {
		if own[i] < 'a' || own[i] > 'z' {
			continue
		}
		dropped := append(append(buffer[:0], own[:i]...), own[i+1:]...)
		if twin := n.byLetters[string(dropped)][0]; twin != "" && own[i] != 's' {
			return twin
		}
		swapped := append(buffer[:0], own...)
		swapped[i], swapped[i+1] = own[i+1], own[i]
		if twin := n.byLetters[string(swapped)][0]; twin != "" && own[i] != own[i+1] {
			return twin
		}
	}
	return ""
}
