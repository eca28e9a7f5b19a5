package codediff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/diff"
)

const (
	// maxTextBytes bounds a file that is compared line by line, and maxComparedBytes bounds all of them together.
	maxTextBytes     = 8 << 20
	maxComparedBytes = 64 << 20
	// maxTextLines bounds the memory for comparing one file, which grows with its lines.
	maxTextLines = 500_000
	// maxShownLines and maxShownBytes bound the lines of one comparison.
	maxShownLines = 20_000
	maxShownBytes = 2 << 20
	// A file is minified if its lines are longer than this on average.
	minifiedLineBytes = 500
)

// An Omission says why a file's lines are not shown.
type Omission string

// The reasons for an omission. TooManyChanges means that smaller changes to other files have used up the room.
const (
	Binary         Omission = "binary"
	Minified       Omission = "minified"
	Oversized      Omission = "oversized"
	TooManyChanges Omission = "too many changes"
)

// A FileChange is one file that differs between two archives.
type FileChange struct {
	Op   diff.Op `json:"op"`
	Path string  `json:"path"`
	// A size is 0 on the side where the file is absent.
	OldSize int64 `json:"oldSize"`
	NewSize int64 `json:"newSize"`
	// Executable is set if the file has become executable, or has stopped being so.
	Executable *bool    `json:"executable,omitempty"`
	Omitted    Omission `json:"omitted,omitempty"`
	// Hunks is empty for a removed file, and if there is no older archive to compare with.
	Hunks []Hunk `json:"hunks,omitempty"`
}

// Details describes all of the change but its lines, such as "1204 → 1260 bytes; not shown: minified".
func (c FileChange) Details() string {
	text := fmt.Sprintf("%d bytes", max(c.OldSize, c.NewSize))
	if c.Op == diff.Changed {
		text = fmt.Sprintf("%d → %d bytes", c.OldSize, c.NewSize)
	}
	if c.Executable != nil && *c.Executable {
		text += "; now executable"
	} else if c.Executable != nil {
		text += "; no longer executable"
	}
	if c.Omitted != "" {
		text += "; not shown: " + string(c.Omitted)
	}
	return text
}

// listFiles returns each file of an archive as added, without its lines.
func listFiles(archive []byte) (changes []FileChange, _ error) {
	files, err := index(archive)
	if err != nil {
		return nil, fmt.Errorf("the archive cannot be read: %w", err)
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		changes = append(changes, FileChange{Op: diff.Added, Path: path, NewSize: files[path].size})
	}
	return changes, nil
}

// compareFiles returns every file that differs between two archives, sorted by path.
func compareFiles(old, new []byte) ([]FileChange, error) {
	before, err := index(old)
	if err != nil {
		return nil, fmt.Errorf("the older archive cannot be read: %w", err)
	}
	after, err := index(new)
	if err != nil {
		return nil, fmt.Errorf("the archive cannot be read: %w", err)
	}
	changes := changedFiles(before, after)
	// The smallest files come first, so that large ones cannot use up the room.
	slices.SortStableFunc(changes, func(a, b FileChange) int {
		return cmp.Compare(a.OldSize+a.NewSize, b.OldSize+b.NewSize)
	})
	var compared []*FileChange
	oldWanted, newWanted, room := map[int]bool{}, map[int]bool{}, int64(maxComparedBytes)
	for i := range changes {
		switch c := &changes[i]; {
		case c.Op == diff.Removed:
		case max(c.OldSize, c.NewSize) > maxTextBytes:
			c.Omitted = Oversized
		case c.OldSize+c.NewSize > room:
			c.Omitted = TooManyChanges
		default:
			room -= c.OldSize + c.NewSize
			compared = append(compared, c)
			newWanted[after[c.Path].position] = true
			if c.Op == diff.Changed {
				oldWanted[before[c.Path].position] = true
			}
		}
	}
	oldTexts, oldErr := readFiles(old, oldWanted)
	newTexts, newErr := readFiles(new, newWanted)
	if err := cmp.Or(oldErr, newErr); err != nil {
		return nil, err
	}
	for _, c := range compared {
		var oldText string
		if c.Op == diff.Changed {
			oldText = oldTexts[before[c.Path].position]
		}
		c.compareTexts(oldText, newTexts[after[c.Path].position])
	}
	limitShown(compared)
	slices.SortFunc(changes, func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
	return changes, nil
}

func changedFiles(before, after map[string]file) (changes []FileChange) {
	for _, path := range slices.Sorted(maps.Keys(after)) {
		was, existed := before[path]
		now := after[path]
		c := FileChange{Op: diff.Added, Path: path, OldSize: was.size, NewSize: now.size}
		if existed {
			c.Op = diff.Changed
		}
		if was.executable != now.executable {
			c.Executable = &now.executable
		}
		if !existed || !was.equal(now) {
			changes = append(changes, c)
		}
	}
	for path, was := range before {
		if _, kept := after[path]; !kept {
			changes = append(changes, FileChange{Op: diff.Removed, Path: path, OldSize: was.size})
		}
	}
	return changes
}

// compareTexts sets the change's lines, or the reason why it has none. A file that was readable stays so, because
// otherwise one zero byte or one long line would hide a change to it.
func (c *FileChange) compareTexts(old, new string) {
	switch reason := unreadable(new); {
	case reason != "" && (c.Op == diff.Added || unreadable(old) != ""):
		c.Omitted = reason
	case max(strings.Count(old, "\n"), strings.Count(new, "\n")) > maxTextLines:
		c.Omitted = Oversized
	default:
		var fits bool
		if c.Hunks, fits = hunks(old, new); !fits {
			c.Omitted = TooManyChanges
		}
	}
}

func unreadable(text string) Omission {
	switch {
	case strings.ContainsRune(text, 0) || !utf8.ValidString(text):
		return Binary
	case len(text) > minifiedLineBytes*(strings.Count(text, "\n")+1):
		return Minified
	}
	return ""
}

// limitShown keeps the smallest changes that fit, so that a flood of large ones cannot hide one added line.
func limitShown(changes []*FileChange) {
	type size struct{ lines, bytes int }
	sizes := map[*FileChange]size{}
	for _, c := range changes {
		var s size
		for _, h := range c.Hunks {
			for _, line := range h.Lines {
				s.lines, s.bytes = s.lines+1, s.bytes+len(line.Text)
			}
		}
		sizes[c] = s
	}
	slices.SortStableFunc(changes, func(a, b *FileChange) int { return cmp.Compare(sizes[a].lines, sizes[b].lines) })
	var total size
	for _, c := range changes {
		next := size{total.lines + sizes[c].lines, total.bytes + sizes[c].bytes}
		if next.lines > maxShownLines || next.bytes > maxShownBytes {
			c.Hunks, c.Omitted = nil, TooManyChanges
			continue
		}
		total = next
	}
}
