// Package formats finds credentials by their well-known formats, such as GitHub tokens and private keys.
// It is not supported API.
//
// The formats are the default rules of Gitleaks, and are loaded at the first use. The package leaves out the rule
// that guesses from names such as "token", and the rules that apply only to certain files.
package formats

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"

	"github.com/assay-mcp/assay/verify/secret"
)

const (
	// A rule runs from the word with its keyword to the end of the word that is reach bytes further on.
	reach = 48
	// commandReach is the same for a credential in a command line.
	commandReach = 512
	// In a long word, such as compact JSON or base64, a rule reads only this far before and after its keyword.
	maxBefore, maxAfter = 128, 640
	// maxRest bounds how many more tokenCharacters are hidden if a credential is longer than that.
	maxRest         = 16 << 10
	tokenCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/=_-"
	// minWordBytes is the shortest word that can hold a credential.
	minWordBytes = 12

	// In source code, a credential ends with a quote or a space. In a sentence, any punctuation can follow it.
	endInCode, endInText = `(?:[\x60'"\s;]|\\[nr]|$)`, `(?:[^\w-]|$)`
)

// A Match is one credential in a text.
type Match struct {
	// Format is the rule's name, such as "github-pat".
	Format string
	secret.Span
}

type rule struct {
	ID, Regex, Path string
	Entropy         float64
	SecretGroup     int
	Keywords        []string
	Allowlists      []struct{ Regexes []string }

	pattern func() *regexp.Regexp
	// examples returns the patterns of values that stand in documentation.
	examples func() []*regexp.Regexp
}

type keyword struct {
	text string
	rule *rule
}

// An index has the keywords by the low bits of their first two bytes, which are the same in upper and lower case.
type index [32][32][]keyword

var loadIndex = sync.OnceValue(func() *index {
	var file struct{ Rules []*rule }
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &file); err != nil {
		panic("the built-in credential formats cannot be read: " + err.Error())
	}
	keywords := new(index)
	for _, r := range file.Rules {
		if r.Path != "" || r.ID == "generic-api-key" {
			continue
		}
		r.pattern = sync.OnceValue(func() *regexp.Regexp {
			return regexp.MustCompile(strings.ReplaceAll(r.Regex, endInCode, endInText))
		})
		r.examples = sync.OnceValue(r.compileExamples)
		for _, text := range r.Keywords {
			list := &keywords[text[0]%32][text[1]%32]
			*list = append(*list, keyword{text, r})
		}
	}
	return keywords
})

func (r *rule) compileExamples() (all []*regexp.Regexp) {
	for _, list := range r.Allowlists {
		for _, pattern := range list.Regexes {
			all = append(all, regexp.MustCompile(pattern))
		}
	}
	return all
}

// Find returns the credentials in text, in order. Each rule reads each byte at most once.
func Find(text string) (found []Match) {
	if len(text) < minWordBytes {
		return nil
	}
	keywords := loadIndex()
	// pending has the part of the text that each rule has yet to read. It grows while keywords follow closely.
	pending := map[*rule]secret.Span{}
	wordStart := 0
	for i := range len(text) - 1 {
		if text[i] <= ' ' {
			wordStart = i + 1
			continue
		}
		for _, k := range keywords[text[i]%32][text[i+1]%32] {
			if len(k.text) > len(text)-i || !strings.EqualFold(text[i:i+len(k.text)], k.text) {
				continue
			}
			part, open := pending[k.rule]
			if start := max(wordStart, i-maxBefore); !open || part.End < start {
				found = k.rule.appendMatches(found, text, part)
				part = secret.Span{Start: start}
			}
			part.End = k.rule.extend(text, i, part.End)
			pending[k.rule] = part
		}
	}
	for r, part := range pending {
		found = r.appendMatches(found, text, part)
	}
	slices.SortFunc(found, func(a, b Match) int { return cmp.Or(a.Start-b.Start, cmp.Compare(a.Format, b.Format)) })
	return found
}

// extend returns where the rule stops reading, given a keyword at i. It reads at least up to end.
func (r *rule) extend(text string, i, end int) int {
	switch {
	case r.ID == "private-key":
		return len(text)
	case r.ID == "jwt":
		// A token has no limit on its length, and matches only as a whole.
		return endOfWord(text, max(end, i))
	case strings.HasPrefix(r.ID, "curl-"):
		end = max(end, i+commandReach)
	}
	return endOfWord(text[:min(len(text), i+maxAfter)], max(end, i+reach))
}

func endOfWord(text string, i int) int {
	for i < len(text) && text[i] > ' ' {
		i++
	}
	return min(i, len(text))
}

func hasLongWord(text string) bool {
	for i := 0; i < len(text); i++ {
		start := i
		if i = endOfWord(text, i); i-start >= minWordBytes {
			return true
		}
	}
	return false
}

// withoutEscapes lets the rules read a text that holds JSON, where a credential can follow the letter of a "\n".
// Every byte keeps its position.
var withoutEscapes = strings.NewReplacer(`\n`, " \n", `\r`, " \r", `\t`, " \t", `\"`, ` "`)

func (r *rule) appendMatches(found []Match, text string, part secret.Span) []Match {
	read := text[part.Start:part.End]
	if strings.Contains(read, `\`) {
		read = withoutEscapes.Replace(read)
	}
	if !hasLongWord(read) {
		return found
	}
	for _, groups := range r.pattern().FindAllStringSubmatchIndex(read, -1) {
		start, end := r.credential(groups)
		value := read[start:end]
		isExample := slices.ContainsFunc(r.examples(), func(e *regexp.Regexp) bool { return e.MatchString(value) })
		if !isExample && entropy(value) > r.Entropy {
			if end == len(read) {
				// The credential may go on beyond what the rule has read.
				rest := text[part.End:min(len(text), part.End+maxRest)]
				end += len(rest) - len(strings.TrimLeft(rest, tokenCharacters))
			}
			found = append(found, Match{r.ID, secret.Span{Start: part.Start + start, End: part.Start + end}})
		}
	}
	return found
}

// credential returns the part of a match to hide. Some rules have a group that only repeats a short piece of the
// credential, so a short group is passed over.
func (r *rule) credential(groups []int) (start, end int) {
	for i := 2 * max(r.SecretGroup, 1); i < len(groups); i += 2 {
		if groups[i+1]-groups[i] >= minWordBytes {
			return groups[i], groups[i+1]
		}
	}
	return groups[0], groups[1]
}

// entropy returns the Shannon entropy of a text, in bits per byte.
func entropy(text string) (bits float64) {
	var counts [256]int
	for i := range len(text) {
		counts[text[i]]++
	}
	for _, count := range counts {
		if share := float64(count) / float64(len(text)); count > 0 {
			bits -= share * math.Log2(share)
		}
	}
	return bits
}
