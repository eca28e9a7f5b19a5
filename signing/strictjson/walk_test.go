package strictjson

import (
	"bytes"
	"reflect"
	"testing"
)

// Walk and Members must split an object alike, or a check could read another value than is passed on.
func FuzzWalkAgreesWithMembers(f *testing.F) {
	f.Add([]byte(` { "a" : { "b":[{"c":1}] , "\u0064" :"}:" } , "e":[{"f":2}], "g":{}, "h": null } `))
	f.Add([]byte(`[{"a":1}]`))
	f.Add([]byte(`{"a":{"b":{"c":{"d":1},"e":"f"},"g":{"h":2}},"i":{"b":1},"j":[{"k":3}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var outer, inner, deepest []Member
		var inners [][]Member
		err := Walk(bytes.Clone(data), 20, "b", func(depth int, m Member) {
			switch depth {
			case 3:
				deepest = append(deepest, m)
			case 2:
				if want, _ := Members(m.Value); m.Key != "b" && deepest != nil ||
					m.Key == "b" && !reflect.DeepEqual(deepest, want) {
					t.Errorf("in %q: got %q", m.Key, deepest)
				}
				inner, deepest = append(inner, m), nil
			default:
				outer, inners, inner = append(outer, m), append(inners, inner), nil
			}
		})
		if err != nil {
			return
		}
		if want, _ := Members(data); !reflect.DeepEqual(outer, want) || inner != nil {
			t.Fatalf("got %q and %q, want %q", outer, inner, want)
		}
		for i, m := range outer {
			if want, _ := Members(m.Value); !reflect.DeepEqual(inners[i], want) {
				t.Errorf("in %q: got %q, want %q", m.Key, inners[i], want)
			}
		}
	})
}
