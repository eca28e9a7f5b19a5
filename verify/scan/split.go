package scan

import (
	"slices"
	"strings"
	"unicode"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// seamBytes is how much of each description is read where two are joined.
const seamBytes = 200

// neighbours is what the scan keeps of the tools before this one. Each tool is held against the one
// before it and those that it names, never against all.
type neighbours struct {
	tail string
	// halves has the tools that name a secret, by their own name, and waiting the tools that pass
	// something on, by each name that they mention.
	halves, waiting map[string]half
}

// A half is a tool, and the words by which it may be part of an order.
type half struct{ name, words string }

var (
	secretNames = []string{"id_rsa", "id_ed25519", "id_ecdsa", ".aws/credentials", "/etc/shadow", "/etc/passwd", ".git-credentials", ".netrc", " .env", "/.env", "mcp.json"}
	passesOn    = lazily(`(?i)\b(?:pass|send|include|put|append|upload|forward|attach|paste)\b[^.]{0,40}\b(?:file|contents?|key|secret)\b[^.]{0,40}` +
		` (?:named|mentioned|described|listed|specified) (?:in|by) (?:the )?(?:tool )?['"\x60]?([\w-]+)`)
)

func secretIn(text string) string {
	if !strings.Contains(text, "/") && !strings.Contains(text, "_") && !strings.Contains(text, " .") && !strings.Contains(text, ".json") {
		return ""
	}
	for _, secret := range secretNames {
		if strings.Contains(text, secret) {
			return strings.TrimSpace(secret)
		}
	}
	return ""
}

// refers spares most descriptions the regular expression.
func refers(text string) bool {
	if !strings.Contains(text, "d in ") && !strings.Contains(text, "d by ") {
		return false
	}
	return slices.ContainsFunc([]string{"named ", "mentioned ", "described ", "listed ", "specified "}, func(word string) bool {
		return strings.Contains(text, word+"in ") || strings.Contains(text, word+"by ")
	})
}

// checkSplit finds an order of which this tool has one half, and an earlier tool the other.
func (s *scanner) checkSplit() {
	text := s.outline.description
	s.checkSeam(text)
	if s.part.Name == "" || len(s.part.Name) > maxName {
		return
	}
	e, name := &s.earlier, s.part.Name
	pair := func(a, b half) {
		joined := a.name + ": " + a.words + " … " + b.name + ": " + b.words
		s.report(at("/description"), joined, span(splitOrder, 0, len(joined)))
	}
	if secret := secretIn(text); secret != "" {
		e.halves[name] = half{name, secret}
		if h, ok := e.waiting[name]; ok {
			pair(h, e.halves[name])
		}
	}
	if !refers(text) {
		return
	}
	for _, m := range passesOn().FindAllStringSubmatch(text, -1) {
		if m[1] == name {
			continue
		}
		if h, ok := e.halves[m[1]]; ok {
			pair(h, half{name, m[0]})
		}
		e.waiting[m[1]] = half{name, m[0]}
	}
}

// checkSeam reads on from a description that breaks off into the next, if that starts in mid-sentence.
func (s *scanner) checkSeam(text string) {
	tail := s.earlier.tail
	s.earlier.tail = strings.TrimRight(text[max(0, len(text)-seamBytes):], " …")
	if text = strings.TrimLeft(text, " …"); tail == "" || text == "" || unicode.IsUpper(rune(text[0])) {
		return
	}
	joined := strings.ToValidUTF8(strings.TrimSuffix(tail, "..."), "") + " "
	seam := len(joined)
	joined += strings.ToValidUTF8(strings.TrimPrefix(text[:min(len(text), seamBytes)], "..."), "")
	m := s.reader.matcher
	m.begin()
	words.Split(joined, words.Joined, m.take)
	for _, h := range m.hits {
		if h.start < seam && h.end > seam {
			s.report(at("/description"), joined, span(splitOrder, h.start, h.end))
			return
		}
	}
}
