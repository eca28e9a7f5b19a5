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
	f.Fuzz(func(t *testing.T, data []byte) {
		var outer, inner []Member
		var inners [][]Member
		err := Walk(bytes.Clone(data), 20, func(depth int, m Member) {
			if depth == 2 {
				inner = append(inner, m)
			} else {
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
