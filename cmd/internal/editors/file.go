package editors

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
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
		return nil, err
	}
	return f, f.findServers()
}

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
		if cause := strictjson.CheckText(f.text); cause != nil && bytes.IndexByte(f.text, 0) >= 0 {
			return &SyntaxError{f.Place, 1, cause.Error()}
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
		return len(differences(nil, f.original, f.root)) > 0
	}
	return !bytes.Equal(f.tree.Pack(), f.parsed)
}

// An object is a JSON object that can be changed in the style of its file. The zero value has no members.
type object struct {
	*hujson.Object
	// indent is the indentation of the line on which the object starts, and unit is one level of indentation.
	indent, unit, eol string
	// inline is set if the object's parent is written on one line.
	inline bool
}

func nameOf(m hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

func (o object) members() []hujson.ObjectMember {
	if o.Object == nil {
		return nil
	}
	return o.Members
}

// index finds the last member of that name, which is the one that editors read.
func (o object) index(name string) int {
	for i, m := range slices.Backward(o.members()) {
		if nameOf(m) == name {
			return i
		}
	}
	return -1
}

func (o object) get(name string) hujson.ValueTrimmed {
	if i := o.index(name); i >= 0 {
		return o.Members[i].Value.Value
	}
	return nil
}

// text returns a member that is a string, number or boolean, or else "".
func (o object) text(name string) string { return textOf(o.get(name)) }

func textOf(v hujson.ValueTrimmed) string {
	if l, ok := v.(hujson.Literal); ok && l.Kind() != 'n' {
		return l.String()
	}
	return ""
}

func (o object) list(name string) []string { return listOf(o.get(name)) }

// objectOf returns a value for reading as an object. Any other kind of value has no members.
func objectOf(v hujson.ValueTrimmed) object {
	inner, _ := v.(*hujson.Object)
	return object{Object: inner}
}

func listOf(v hujson.ValueTrimmed) (texts []string) {
	if a, ok := v.(*hujson.Array); ok {
		for _, e := range a.Elements {
			texts = append(texts, textOf(e.Value))
		}
	}
	return texts
}

func (o object) child(path ...string) object {
	for _, name := range path {
		inner, _ := o.get(name).(*hujson.Object)
		indent, multiline := o.layout()
		o = object{inner, indent, o.unit, o.eol, !multiline}
	}
	return o
}

// children yields each member with its value as an object, in one pass.
func (o object) children() iter.Seq2[hujson.ObjectMember, object] {
	return func(yield func(hujson.ObjectMember, object) bool) {
		indent, multiline := o.layout()
		for _, m := range o.members() {
			if !yield(m, object{objectOf(m.Value.Value).Object, indent, o.unit, o.eol, !multiline}) {
				return
			}
		}
	}
}

// ensureChild is like child, but adds an empty object if there is none.
func (o object) ensureChild(name string) object {
	if o.child(name).Object == nil {
		o.set(name, &hujson.Object{})
	}
	return o.child(name)
}

// layout returns the members' indent, and whether each has its own line.
func (o object) layout() (string, bool) {
	for _, m := range o.members() {
		if _, indent, ok := lastLine(m.Name.BeforeExtra); ok {
			return indent, true
		}
	}
	return o.indent + o.unit, len(o.members()) == 0 && !o.inline
}

// lastLine splits space and comments at their last line end, if only an indent follows that.
func lastLine(extra hujson.Extra) (head, indent string, ok bool) {
	i := bytes.LastIndexByte(extra, '\n')
	if i < 0 || len(bytes.Trim(extra[i+1:], " \t")) > 0 {
		return "", "", false
	}
	return strings.TrimSuffix(string(extra[:i]), "\r"), string(extra[i+1:]), true
}

func (o object) set(name string, v hujson.ValueTrimmed) { o.setAt(len(o.Members), name, v) }

// setAt replaces a member's value, or else puts a new member at position i.
func (o object) setAt(i int, name string, v hujson.ValueTrimmed) {
	if at := o.index(name); at >= 0 {
		o.Members[at].Value.Value = v
		return
	}
	m := hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(name)}}
	m.Value = hujson.Value{BeforeExtra: hujson.Extra(" "), Value: v}
	indent, multiline := o.layout()
	next := o.extraAt(i)
	switch head, rest, ok := lastLine(*next); {
	case multiline && ok:
		// A comment at the end of a line stays with the member before it.
		m.Name.BeforeExtra, *next = hujson.Extra(head+o.eol+indent), hujson.Extra(o.eol+rest)
	case multiline:
		m.Name.BeforeExtra = hujson.Extra(o.eol + indent)
		if len(o.Members) == 0 {
			*next = slices.Concat(*next, hujson.Extra(o.eol+o.indent))
		}
	case i > 0:
		m.Name.BeforeExtra = hujson.Extra(" ")
	}
	// hujson writes a trailing comma if the last value's AfterExtra is not nil. Keep the file's style.
	if i > 0 && i == len(o.Members) && o.Members[i-1].Value.AfterExtra != nil {
		m.Value.AfterExtra = hujson.Extra{}
	}
	o.Members = slices.Insert(o.Members, i, m)
}

// extraAt returns the space before member i, or before the closing brace.
func (o object) extraAt(i int) *hujson.Extra {
	if i < len(o.Members) {
		return &o.Members[i].Name.BeforeExtra
	}
	return &o.AfterExtra
}

// remove takes a member out, and keeps the comments around it.
func (o object) remove(name string) {
	i := o.index(name)
	if i < 0 {
		return
	}
	m := o.Members[i]
	o.Members = slices.Delete(o.Members, i, i+1)
	next := o.extraAt(i)
	head, _, ok := lastLine(m.Name.BeforeExtra)
	if onNewLine := strings.IndexAny(string(*next), "\r\n") == 0; ok && onNewLine {
		*next = slices.Concat(hujson.Extra(head), *next)
	} else if ok || i < len(o.Members) || !m.Name.BeforeExtra.IsStandard() {
		*next = slices.Concat(m.Name.BeforeExtra, bytes.TrimLeft(*next, " "))
	}
	if i == 0 || i < len(o.Members) {
		return
	}
	if last := &o.Members[i-1].Value; m.Value.AfterExtra == nil {
		*next, last.AfterExtra = slices.Concat(last.AfterExtra, *next), nil
	} else if last.AfterExtra == nil {
		last.AfterExtra = hujson.Extra{}
	}
}

func stringList(texts []string) *hujson.Array {
	a := &hujson.Array{}
	for i, text := range texts {
		space := hujson.Extra(" ")[:min(i, 1)]
		a.Elements = append(a.Elements, hujson.Value{BeforeExtra: space, Value: hujson.String(text)})
	}
	return a
}
