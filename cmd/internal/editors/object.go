package editors

import (
	"bytes"
	"iter"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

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
