package editors

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const (
	// The limit is high because Claude Code keeps its history in the same file as its servers.
	maxFileBytes = 64 << 20
	maxDepth     = 1000
	// maxValues bounds the memory of a file's tree, in which even a tiny value takes a few hundred bytes.
	maxValues = 250_000
)

// A File is an editor's file, including its comments and white space.
type File struct {
	Place
	Servers []*Server

	// raw is what was read, and nil if there was no file.
	raw []byte
	// text is raw converted to UTF-8. parsed is the same, with an empty object added if the file had no value.
	text, parsed []byte
	tree         hujson.Value
	root         object
	// lineStarts has the offset of each line of text.
	lineStarts []int
	// document is nil for JSON. For another format, original is the tree as it was read.
	document document
	original object
}

// Read reads a file that must exist.
func Read(p Place) (*File, error) {
	raw, err := readBytes(p.Path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", p, withoutPath(err))
	}
	return parse(p, raw)
}

// ReadOrNew is [Read], but a missing file is an empty one.
func ReadOrNew(p Place) (*File, error) {
	f, err := Read(p)
	if errors.Is(err, fs.ErrNotExist) {
		return parse(p, nil)
	}
	return f, err
}

// withoutPath returns the cause of a file error, for a message that names the file itself.
func withoutPath(err error) error {
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		return withPath.Err
	}
	return err
}

func readBytes(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxFileBytes:
		return nil, fmt.Errorf("it is larger than the limit of %d bytes", maxFileBytes)
	}
	return os.ReadFile(path)
}

func parse(p Place, raw []byte) (_ *File, err error) {
	f := &File{Place: p, raw: raw, text: strictjson.Text(raw)}
	eol := "\n"
	if bytes.Contains(f.text, []byte("\r\n")) {
		eol = "\r\n"
	}
	if err := f.findLines(); err != nil {
		return nil, err
	}
	read := readerOf(p.Path)
	if read == nil && p.Editor == Codex {
		read = readTOML
	}
	if read == nil {
		err = f.readJSON(eol)
	} else {
		err = f.readDocument(read, eol)
	}
	if err != nil {
		return nil, cmp.Or(f.wrongKindOfText(), err)
	}
	return f, f.findServers()
}

// wrongKindOfText returns the cause of a syntax error, if that lies in how the whole file was saved or pasted.
func (f *File) wrongKindOfText() error {
	switch {
	case bytes.IndexByte(f.text, 0) >= 0 && strictjson.CheckText(f.text) != nil:
		return f.errorf(0, "%v", strictjson.CheckText(f.text))
	case bytes.HasPrefix(f.text, []byte("```")):
		return f.errorf(0, "it has a Markdown fence; remove it")
	case len(f.lineStarts) == 1 && bytes.IndexByte(f.text, '\r') >= 0:
		return f.errorf(0, unusualLineEnd)
	}
	return nil
}

const unusualLineEnd = "it has an unusual line end; save it with LF or CRLF"

func (f *File) findLines() error {
	const maxLines = 4 * maxValues
	if bytes.Count(f.text, []byte("\n")) > maxLines {
		return &SyntaxError{f.Place, maxLines, fmt.Sprintf("it has more than the limit of %d lines", maxLines)}
	}
	f.lineStarts = []int{0}
	for i, c := range f.text {
		if c == '\n' {
			f.lineStarts = append(f.lineStarts, i+1)
		}
	}
	return nil
}

func (f *File) readDocument(read func(*File) (*hujson.Object, document, error), eol string) error {
	if cause := strictjson.CheckText(f.text); cause != nil && bytes.IndexByte(f.text, 0) >= 0 {
		return &SyntaxError{f.Place, 1, cause.Error()}
	}
	root, d, err := read(f)
	if err != nil {
		return err
	}
	f.document, f.tree, f.root = d, hujson.Value{Value: root}, object{Object: root, eol: eol}
	f.original = objectOf(f.tree.Clone().Value)
	return nil
}

func (f *File) readJSON(eol string) (err error) {
	if err := f.checkLimits(); err != nil {
		return err
	}
	// The parser wants a line end after a last comment, and a value in a file that has only comments.
	text := append(bytes.Clone(f.text), '\n')
	if hujson.Extra(text).IsValid() {
		text = text[:len(f.text)]
		if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
			text = append(text, eol...)
		}
		text = append(text, "{}"+eol+"\n"...)
	}
	if f.tree, err = hujson.Parse(text); err != nil {
		// Report an early end at the file's real end, and not after the line end that was added.
		_, plain := hujson.Parse(f.text)
		if !errors.Is(err, io.ErrUnexpectedEOF) || plain == nil {
			plain = err
		}
		return syntaxError(f.Place, plain)
	}
	f.tree.AfterExtra = f.tree.AfterExtra[:len(f.tree.AfterExtra)-1]
	f.parsed = text[:len(text)-1]
	root, ok := f.tree.Value.(*hujson.Object)
	if !ok {
		return f.errorf(f.tree.StartOffset, "want a JSON object")
	}
	f.root = object{Object: root, eol: eol, unit: "  "}
	if len(root.Members) > 0 {
		if _, indent, ok := lastLine(root.Members[0].Name.BeforeExtra); ok && indent != "" {
			f.root.unit = indent
		}
	}
	return nil
}

// syntaxError keeps the parser's position and drops its quotation, which could be a secret.
func syntaxError(p Place, err error) error {
	var line, column int
	_, _ = fmt.Sscanf(err.Error(), "hujson: line %d, column %d", &line, &column)
	cause := "look for a missing quote, comma or value"
	known := regexp.MustCompile(`\(expecting .{1,12}\)$|unexpected EOF$`).FindString(err.Error())
	if known != "" && !strings.Contains(err.Error(), "invalid literal") {
		cause = strings.NewReplacer("(", "", ")", "", "unexpected EOF", "it ends too early").Replace(known)
	}
	return &SyntaxError{p, line, fmt.Sprintf("not valid JSON in column %d: %s", column, cause)}
}

// A SyntaxError says where a file cannot be understood.
type SyntaxError struct {
	Place   Place
	Line    int
	Message string
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("%s: line %d: %s", e.Place, e.Line, e.Message)
}

// checkLimits refuses JSON that is too deep or has too many values. The parser has no limits.
func (f *File) checkLimits() error {
	text, depth, values := f.text, 0, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case bytes.HasPrefix(text[i:], []byte("//")):
			comment, _, _ := bytes.Cut(text[i:], []byte("\n"))
			i += len(comment)
		case bytes.HasPrefix(text[i:], []byte("/*")):
			comment, _, _ := bytes.Cut(text[i+2:], []byte("*/"))
			i += len(comment) + 3
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			depth++
			values++
		case c == ',':
			values++
		}
		if depth > maxDepth {
			return f.errorf(i, "the nesting is deeper than the limit of %d", maxDepth)
		}
		if values > maxValues {
			return f.errorf(i, "it has more than the limit of %d values", maxValues)
		}
	}
	return nil
}

func (f *File) line(offset int) int {
	line, _ := slices.BinarySearch(f.lineStarts, offset+1)
	return line
}

func (f *File) errorf(offset int, format string, args ...any) error {
	return &SyntaxError{f.Place, f.line(offset), fmt.Sprintf(format, args...)}
}

// Bytes returns the file with its changes, in the encoding that it had when it was read.
func (f *File) Bytes() (text []byte, err error) {
	if f.document == nil {
		text = f.tree.Pack()
	} else if text, err = f.documentText(); err != nil {
		return nil, err
	}
	for _, e := range []encoding.Encoding{
		encoding.Nop, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		if original, err := e.NewEncoder().Bytes(f.text); err == nil && bytes.Equal(original, f.raw) {
			return e.NewEncoder().Bytes(text)
		}
	}
	return nil, fmt.Errorf("%s is damaged UTF-16 or UTF-8, and cannot be written back; save it as UTF-8", f.Place)
}

// Changed reports whether an entry has been changed or added since the file was read.
func (f *File) Changed() bool {
	if f.document != nil {
		return len(differences(f.original, f.root)) > 0
	}
	return !bytes.Equal(f.tree.Pack(), f.parsed)
}
