package editors

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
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
}

// Read reads a file that must exist.
func Read(p Place) (*File, error) {
	raw, err := readBytes(p.Path)
	if err != nil {
		if withPath, ok := errors.AsType[*fs.PathError](err); ok {
			err = withPath.Err
		}
		return nil, fmt.Errorf("cannot read %s: %w", p, err)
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
	if at := tooDeep(f.text); at >= 0 {
		return nil, f.errorf(at, "the nesting is deeper than the limit of %d", maxDepth)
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
		if cause := strictjson.CheckText(f.text); cause != nil && bytes.IndexByte(f.text, 0) >= 0 {
			return nil, &SyntaxError{p, 1, cause.Error()}
		}
		return nil, syntaxError(p, plain)
	}
	f.tree.AfterExtra = f.tree.AfterExtra[:len(f.tree.AfterExtra)-1]
	f.parsed = text[:len(text)-1]
	root, ok := f.tree.Value.(*hujson.Object)
	if !ok {
		return nil, f.errorf(f.tree.StartOffset, "want a JSON object")
	}
	f.root = object{Object: root, eol: eol, unit: "  "}
	if len(root.Members) > 0 {
		if _, indent, ok := lastLine(root.Members[0].Name.BeforeExtra); ok && indent != "" {
			f.root.unit = indent
		}
	}
	return f, f.findServers()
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

// tooDeep returns the offset at which the nesting passes the limit, or -1. The parser has no limit.
func tooDeep(text []byte) int {
	depth := 0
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
			if depth > maxDepth {
				return i
			}
		}
	}
	return -1
}

func (f *File) line(offset int) int {
	return 1 + bytes.Count(f.text[:min(offset, len(f.text))], []byte("\n"))
}

func (f *File) errorf(offset int, format string, args ...any) error {
	return &SyntaxError{f.Place, f.line(offset), fmt.Sprintf(format, args...)}
}

// Bytes returns the file with its changes, in the encoding that it had when it was read.
func (f *File) Bytes() ([]byte, error) {
	for _, e := range []encoding.Encoding{
		encoding.Nop, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		if original, err := e.NewEncoder().Bytes(f.text); err == nil && bytes.Equal(original, f.raw) {
			return e.NewEncoder().Bytes(f.tree.Pack())
		}
	}
	return nil, fmt.Errorf("%s is damaged UTF-16 or UTF-8, and cannot be written back; save it as UTF-8", f.Place)
}

// Changed reports whether an entry has been changed or added since the file was read.
func (f *File) Changed() bool { return !bytes.Equal(f.tree.Pack(), f.parsed) }
