package diff

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxDescent bounds how often a byte is read again on the way down. A deeper value is one field.
	maxDescent = 32

	// A long key stands in the pointer of every field below it, so fields can outgrow their
	// definition. Each costs its pointer and fieldCost, from a budget that follows the input.
	fieldCost     = 64
	budgetBase    = 4096
	budgetPerByte = 16
)

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// fields returns the finest differences that fit the budget: at worst, the whole definition.
func fields(old, new value) []Field {
	for _, descent := range []int{maxDescent, 1} {
		w := walker{budget: budgetBase + budgetPerByte*(len(old)+len(new))}
		if w.compare("", old, new, descent); w.budget >= 0 {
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
	// An added container is listed by its fields, unless it is empty and would vanish.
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
	for _, e := range edits(old, new) {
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
