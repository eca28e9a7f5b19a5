package diff

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const (
	// maxDescent limits the depth of the comparison, because each level reads the same bytes again. A deeper value is
	// reported as one field.
	maxDescent = 32

	// A long key is repeated in the pointer of every field below it, so the fields can be much larger than their
	// definition. Each field therefore costs the length of its pointer plus fieldCost, out of a budget that is
	// proportional to the input.
	fieldCost     = 64
	budgetBase    = 4096
	budgetPerByte = 16
)

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// fields returns the most detailed differences that fit the budget. In the worst case it returns the whole definition
// as one field.
func fields(old, new value) []Field {
	for _, descent := range []int{maxDescent, 1} {
		w := walker{budget: budgetBase + budgetPerByte*(len(old)+len(new))}
		w.compare("", old, new, descent)
		if w.budget >= 0 {
			return w.fields
		}
	}
	return []Field{{Old: []byte(old), New: []byte(new)}}
}

type walker struct {
	fields []Field
	budget int
}

func (w *walker) compare(pointer string, old, new value, descent int) {
	if bytes.Equal(old, new) {
		return
	}
	w.budget -= len(pointer) + fieldCost
	field := Field{Pointer: pointer, Old: []byte(old), New: []byte(new)}
	// An added object or array is listed field by field, unless it is empty and so has no fields to list.
	filled := old == nil && len(new) > len("{}")
	switch {
	case old.is('"') && new.is('"'):
		field.Words = textWords(old.text(), new.text())
	case descent == 0:
	case new.is('{') && (filled || old.is('{')):
		w.compareMembers(pointer, old.members(), new.members(), descent-1)
		return
	case new.is('[') && (filled || old.is('[')):
		a, fewOld := old.items()
		b, fewNew := new.items()
		if !fewOld || !fewNew {
			break
		}
		if slices.ContainsFunc(a, isContainer) || slices.ContainsFunc(b, isContainer) {
			w.compareItems(pointer, a, b, descent-1)
			return
		}
		if old != nil {
			field.Words = listWords(a, b)
		}
	}
	w.fields = append(w.fields, field)
}

func isContainer(item string) bool { return item[0] == '{' || item[0] == '[' }

func (w *walker) compareMembers(pointer string, old, new map[string]value, descent int) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(new))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if w.budget < 0 {
			return
		}
		if !bytes.Equal(old[key], new[key]) {
			w.compare(pointer+"/"+pointerEscaper.Replace(key), old[key], new[key], descent)
		}
	}
}

// compareItems aligns equal items first, so that one insertion does not change all that follow it.
func (w *walker) compareItems(pointer string, old, new []string, descent int) {
	for _, e := range Edits(old, new) {
		for i, j := e.Start, e.ReplStart; w.budget >= 0 && (i < e.End || j < e.ReplEnd); i, j = i+1, j+1 {
			var a, b value
			index := i
			if i < e.End {
				a = value(old[i])
			}
			if j < e.ReplEnd {
				b, index = value(new[j]), j
			}
			w.compare(pointer+"/"+strconv.Itoa(index), a, b, descent)
		}
	}
}

// maxTokens bounds the words of a string and the items of an array that are aligned one by one.
const maxTokens = 1 << 16

// Edits returns an edit script in linear time, because lcs stops searching after about a hundred edits and accepts a
// longer script. The script is verified, because a reviewer does not read text that is marked as unchanged.
func Edits(old, new []string) []lcs.Diff {
	whole := []lcs.Diff{{End: len(old), ReplEnd: len(new)}}
	if len(old) == 0 || len(new) == 0 {
		return whole
	}
	script := lcs.DiffLines(old, new)
	i, j := 0, 0
	for _, e := range script {
		if e.Start < i || e.ReplStart < j || e.End < e.Start || e.ReplEnd < e.ReplStart ||
			!slices.Equal(old[i:e.Start], new[j:e.ReplStart]) {
			return whole
		}
		i, j = e.End, e.ReplEnd
	}
	if !slices.Equal(old[i:], new[j:]) {
		return whole
	}
	return script
}

func textWords(old, new string) []Word {
	a, b := tokenize(old), tokenize(new)
	// A phrase reads better as one change than as words with unchanged spaces between them.
	var script []lcs.Diff
	for _, e := range Edits(a, b) {
		if last := len(script) - 1; last >= 0 && e.Start == script[last].End+1 && a[e.Start-1] == " " {
			script[last].End, script[last].ReplEnd = e.End, e.ReplEnd
		} else {
			script = append(script, e)
		}
	}
	return runs(a, b, script)
}

// listWords compares whole items, within the JSON of their arrays.
func listWords(old, new []string) []Word {
	punctuate := func(items []string) []string {
		tokens := []string{"["}
		for i, item := range items {
			if i > 0 {
				tokens = append(tokens, ",")
			}
			tokens = append(tokens, item)
		}
		return append(tokens, "]")
	}
	a, b := punctuate(old), punctuate(new)
	return runs(a, b, Edits(a, b))
}

func runs(old, new []string, script []lcs.Diff) []Word {
	var words []Word
	add := func(op Op, tokens []string) {
		if len(tokens) > 0 {
			words = append(words, Word{op, strings.Join(tokens, "")})
		}
	}
	done := 0
	for _, e := range script {
		add("", old[done:e.Start])
		add(Removed, old[e.Start:e.End])
		add(Added, new[e.ReplStart:e.ReplEnd])
		done = e.End
	}
	add("", old[done:])
	return words
}

// tokenize splits s into words, runs of spaces and single other characters. All text after [maxTokens] tokens becomes
// one token.
func tokenize(s string) []string {
	var tokens []string
	start, previous := 0, rune(0)
	for i, r := range s {
		joined := r == ' ' && previous == ' ' || inWord(r) && inWord(previous)
		if i > 0 && !joined {
			tokens, start = append(tokens, s[start:i]), i
			if len(tokens) == maxTokens {
				break
			}
		}
		previous = r
	}
	if start < len(s) {
		tokens = append(tokens, s[start:])
	}
	return tokens
}

// inWord reports whether r can be part of a longer token. It excludes scripts that are written without spaces. It also
// excludes invisible characters, because [Visible] is only certain to escape them when they stand alone.
func inWord(r rune) bool {
	if r > unicode.MaxASCII && (invisible(r) || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana)) {
		return false
	}
	return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
}
