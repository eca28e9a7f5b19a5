package plainjson

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const usual = ` {"jsonrpc":"2.0", "id":-10.5,"params":{"a":[true,false,null,0,{}],"b":[]},"text":"some café \"words\"\n\\\u00e9 and 😀 more"} `

// agree fails if the plain reader accepts what the strict one refuses, or splits it otherwise.
func agree(t *testing.T, data []byte) (accepted bool) {
	var got []strictjson.Member
	split := Members(data, func(key, value []byte) bool {
		got = append(got, strictjson.Member{Key: string(key), Value: value})
		return true
	}, func(_, _ []byte) bool { return true })
	tree, built := Tree(data, func(spelled []byte) (v any) { _ = json.Unmarshal(spelled, &v); return v })
	if !split && !built {
		return false
	}
	var wantTree map[string]any
	want, _ := strictjson.Members(data)
	if err := errors.Join(strictjson.Check(data, maxDepth+1), json.Unmarshal(data, &wantTree)); err != nil || split && !reflect.DeepEqual(got, want) || built && !reflect.DeepEqual(tree, wantTree) {
		t.Errorf("%q is read as %q and %v; the strict reader has %q, %v", data, got, tree, want, err)
	}
	return split && built
}

func TestPlainReaderAcceptsNothingMore(t *testing.T) {
	if !agree(t, []byte(usual)) {
		t.Error("a usual message takes the slow way")
	}
	for i := range len(usual) {
		agree(t, []byte(usual[:i]))
		agree(t, []byte(usual[:i]+usual[i+1:]))
		for c := range 256 {
			agree(t, []byte(usual[:i]+string([]byte{byte(c)})+usual[i:]))
			agree(t, []byte(usual[:i]+string([]byte{byte(c)})+usual[i+1:]))
		}
	}
}

func FuzzPlain(f *testing.F) {
	for _, seed := range []string{
		usual, `{"a":1,"a":2}`, `{"a":1,"\u0061":2}`, `{"a":[{"b":1,"b":1}]}`, `{"a":"\ud800"}`, `{"a":"\uDC00"}`, `{"a":1e999}`, `{"a":[1,]}`, `{"a":1,}`,
		`{"a":01}`, `{}{}`, `{"a":1` + strings.Repeat("0", 400) + `}`, `{"a":` + strings.Repeat("[", 1001) + strings.Repeat("]", 1001) + `}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) { agree(t, data) })
}
