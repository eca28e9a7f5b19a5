package wire

import (
	"bytes"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const usual = ` {"jsonrpc":"2.0", "id":-10.5,"params":{"a":[true,false,null,0,{}],"b":[]},"text":"some café \"words\"\n\\\u00e9 and 😀 more"} `

// agree fails if the plain reader accepts what the strict one refuses, or splits it otherwise.
func agree(t *testing.T, data []byte) (accepted bool) {
	var got []Member
	if !plainMembers(data, func(key, value []byte) bool { got = append(got, Member{Key: string(key), Value: value}); return true }) {
		return false
	}
	want, _ := strictjson.Members(data)
	if err := strictjson.Check(data, maxDepth); err != nil || !bytes.Equal(Object(got...), Object(want...)) {
		t.Errorf("%q is read as %s; the strict reader has %s, %v", data, Object(got...), Object(want...), err)
	}
	return true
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
