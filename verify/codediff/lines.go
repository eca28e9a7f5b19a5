package codediff

import (
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"

	"github.com/assay-mcp/assay/verify/diff"
)

// contextLines is how many unchanged lines are shown on each side of a change.
const contextLines = 3

// A Hunk is a run of changed lines, with the unchanged ones around them.
type Hunk struct {
	// OldStart and NewStart are the numbers of its first line in the two files, from 1.
	OldStart int    `json:"oldStart"`
	NewStart int    `json:"newStart"`
	Lines    []Line `json:"lines"`
}

// A Line is one line of a file, without its line feed.
type Line struct {
	// Op is empty for an unchanged line.
	Op   diff.Op `json:"op,omitempty"`
	Text string  `json:"text"`
}

// Sign returns the character that marks the line in a unified diff.
func (l Line) Sign() string {
	switch l.Op {
	case diff.Added:
		return "+"
	case diff.Removed:
		return "-"
	}
	return " "
}

// hunks compares two texts. It returns false if that takes more lines than one comparison may show.
func hunks(oldText, newText string) (all []Hunk, fits bool) {
	old, new := slices.Collect(strings.Lines(oldText)), slices.Collect(strings.Lines(newText))
	shown := 0
	add := func(op diff.Op, lines []string) {
		if shown += len(lines); shown > maxShownLines {
			return
		}
		h := &all[len(all)-1]
		for _, line := range lines {
			// The copy lets the whole text be freed.
			text := strings.Clone(strings.ToValidUTF8(strings.TrimSuffix(line, "\n"), "\ufffd"))
			h.Lines = append(h.Lines, Line{op, text})
		}
	}
	script := lineEdits(old, new)
	done := 0
	for i, e := range script {
		if i == 0 || e.Start-done > contextLines {
			done = max(0, e.Start-contextLines)
			all = append(all, Hunk{OldStart: done + 1, NewStart: e.ReplStart - (e.Start - done) + 1})
		}
		add("", old[done:e.Start])
		add(diff.Removed, old[e.Start:e.End])
		add(diff.Added, new[e.ReplStart:e.ReplEnd])
		done = min(e.End+contextLines, len(old))
		if i+1 < len(script) {
			done = min(done, script[i+1].Start)
		}
		add("", old[e.End:done])
		if shown > maxShownLines {
			return nil, false
		}
	}
	return all, true
}

// lineEdits compares the parts between the lines that both texts have exactly once. [diff.Edits] alone gives up
// after about a hundred edits, and would then bury a small change among unchanged lines.
func lineEdits(old, new []string) (script []lcs.Diff) {
	var from position
	for _, to := range append(anchors(old, new), position{len(old), len(new)}) {
		if a, b := old[from.old:to.old], new[from.new:to.new]; !slices.Equal(a, b) {
			for _, e := range diff.Edits(a, b) {
				script = append(script, lcs.Diff{
					Start: from.old + e.Start, End: from.old + e.End,
					ReplStart: from.new + e.ReplStart, ReplEnd: from.new + e.ReplEnd,
				})
			}
		}
		from = position{to.old + 1, to.new + 1}
	}
	return script
}

// A position is the index of one line in both texts.
type position struct{ old, new int }

// anchors returns the longest list of lines that are unique in both texts, and in the same order in both.
func anchors(old, new []string) []position {
	inOld, inNew := uniqueLines(old), uniqueLines(new)
	type link struct {
		position
		previous *link
	}
	// ends[n] is the list of n+1 lines that ends earliest in the new text.
	var ends []*link
	for i, line := range old {
		j, found := inNew[line]
		if !found || j < 0 || inOld[line] < 0 {
			continue
		}
		n := sort.Search(len(ends), func(n int) bool { return ends[n].new > j })
		l := &link{position: position{i, j}}
		if n > 0 {
			l.previous = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, nil)
		}
		ends[n] = l
	}
	if len(ends) == 0 {
		return nil
	}
	var list []position
	for l := ends[len(ends)-1]; l != nil; l = l.previous {
		list = append(list, l.position)
	}
	slices.Reverse(list)
	return list
}

// uniqueLines maps each line to its index, or to -1 if it is repeated.
func uniqueLines(lines []string) map[string]int {
	indexes := map[string]int{}
	for i, line := range lines {
		if _, seen := indexes[line]; seen {
			i = -1
		}
		indexes[line] = i
	}
	return indexes
}
