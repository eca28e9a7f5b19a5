package serverjson

import (
	"bytes"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// A shape returns a value as it may be served, or nil if it is beyond mending.
type shape func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value

// notes lists the places that were changed or left out.
type notes []string

func (n *notes) add(at jsontext.Pointer) {
	if len(*n) < maxNotes {
		*n = append(*n, string(at))
	}
}

// try forgets what was noted inside a value that is then left out whole.
func (s shape) try(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
	before := len(*n)
	if value = s(value, at, n); value == nil {
		*n = (*n)[:before]
	}
	return value
}

// A need says what becomes of an object when one of its members is broken.
type need int

const (
	// An optional member is left out.
	optional need = iota
	// A launching member is left out if it is blank. Otherwise the object would launch something
	// else without it, and so is broken too.
	launching
	// A pinning member is a launching one in which "latest" says no more than a blank.
	pinning
	// A required member must be there, and sound.
	required
)

func (n need) spares(value jsontext.Value) bool {
	return n == optional || n != required && blank(value) || n == pinning && oneOf("latest")(value, "", nil) != nil
}

func blank(value []byte) bool {
	return len(value) == 0 || string(value) == `""` || string(value) == "null"
}

type field struct {
	need  need
	shape shape
}

type fields map[string]field

// object leaves out unknown members, since a reader that ignores case could take one for a known one.
// Of two parts that have the same key, the later holds.
func object(parts ...fields) shape {
	known := fields{}
	for _, part := range parts {
		maps.Copy(known, part)
	}
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		members, err := strictjson.Members(value)
		if err != nil {
			return nil
		}
		for key, f := range known {
			if f.need == required && member(members, key) == nil {
				return nil
			}
		}
		var kept []strictjson.Member
		for _, m := range members {
			var fitted jsontext.Value
			f, ok := known[m.Key]
			if ok {
				fitted = f.shape.try(m.Value, at.AppendToken(m.Key), n)
			}
			switch {
			case fitted != nil:
				kept = append(kept, strictjson.Member{Key: m.Key, Value: fitted})
			case f.need.spares(m.Value):
				n.add(at.AppendToken(m.Key))
			default:
				return nil
			}
		}
		return join(kept)
	}
}

// values is an object with any keys, all of whose values have one shape.
func values(s shape) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		members, err := strictjson.Members(value)
		if err != nil {
			return nil
		}
		for i, m := range members {
			if members[i].Value = s(m.Value, at.AppendToken(m.Key), n); members[i].Value == nil {
				return nil
			}
		}
		return join(members)
	}
}

// some is an array that does without its broken items, and every one that cannot.
func some(item shape) shape  { return array(item, false) }
func every(item shape) shape { return array(item, true) }

func array(item shape, whole bool) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		var items []jsontext.Value
		if value.Kind() != '[' || json.Unmarshal(value, &items) != nil {
			return nil
		}
		var kept [][]byte
		for i, raw := range items {
			place := at.AppendToken(strconv.Itoa(i))
			switch fitted := item.try(raw, place, n); {
			case fitted != nil:
				kept = append(kept, fitted)
			case whole:
				return nil
			default:
				n.add(place)
			}
		}
		return slices.Concat([]byte("["), bytes.Join(kept, []byte(",")), []byte("]"))
	}
}

// either takes the first shape that fits.
func either(shapes ...shape) shape {
	return func(value jsontext.Value, at jsontext.Pointer, n *notes) jsontext.Value {
		for _, s := range shapes {
			if fitted := s.try(value, at, n); fitted != nil {
				return fitted
			}
		}
		return nil
	}
}

func member(members []strictjson.Member, key string) []byte {
	if i := slices.IndexFunc(members, func(m strictjson.Member) bool { return m.Key == key }); i >= 0 {
		return members[i].Value
	}
	return nil
}

func join(members []strictjson.Member) jsontext.Value {
	size := len("{}")
	for _, m := range members {
		size += len(m.Key) + len(m.Value) + len(`"":,`)
	}
	object := append(make([]byte, 0, size), '{')
	for i, m := range members {
		if i > 0 {
			object = append(object, ',')
		}
		// The key was read from strict JSON, so it is valid UTF-8.
		object, _ = jsontext.AppendQuote(object, m.Key)
		object = append(append(object, ':'), m.Value...)
	}
	return append(object, '}')
}
