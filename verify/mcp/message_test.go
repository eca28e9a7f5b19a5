package mcp

import (
	"bytes"
	"strings"
	"testing"
)

// wellFormed messages are spelled as Encode spells them.
var wellFormed = []string{
	`{"jsonrpc":"2.0","id":9007199254740993,"method":"ping"}`,
	`{"jsonrpc":"2.0","id":1.50,"result":{"b":1.0,"a":"\u0061<"}}`,
	`{"jsonrpc":"2.0","id":"\u0061","result":null}`,
	`{"jsonrpc":"2.0","method":"note","params":{}}`,
	`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"","data":[]}}`,
	`{"jsonrpc":"2.0","error":{"code":0,"message":"no"}}`,
}

var malformed = map[string]string{
	`[{"jsonrpc":"2.0","method":"a"}]`:                                     "batches",
	`{"jsonrpc":"2.0","id":1,"id":2,"result":{}}`:                          "duplicate key",
	`{"result":{"a":1,"\u0061":2},"jsonrpc":"2.0","id":1}`:                 "duplicate key",
	`{"jsonrpc":"2.0","method":"a","Method":"b"}`:                          "only in case",
	`{"jsonrpc":"2.0","id":1,"result":{},"reſult":{}}`:                     "only in case",
	`{"JSONRPC":"2.0","method":"a"}`:                                       "only in case",
	`{"jsonrpc":"2.0","error":{"code":1,"message":"","Message":""}}`:       "only in case",
	`{"jsonrpc":"2.0","id":1,"method":"a","result":null}`:                  `both "method"`,
	`{"jsonrpc":"2.0","id":1,"result":{},"error":{"code":1,"message":""}}`: `both "result"`,
	`{"jsonrpc":"2.0","id":1}`:                                             "none of",
	`{"jsonrpc":"2.0","result":{}}`:                                        `no "id"`,
	`{"jsonrpc":"2.0","id":{},"result":{}}`:                                `"id" must`,
	`{"jsonrpc":"2.0","id":null,"method":"a"}`:                             `"id" must`,
	`{"jsonrpc":"2.0","method":1}`:                                         `"method" must`,
	`{"jsonrpc":"2.0","method":"a","params":1}`:                            `"params" must`,
	`{"jsonrpc":"2.0","id":1,"error":{"code":"1","message":""}}`:           `integer "code"`,
	`{"jsonrpc":"1.0","method":"a"}`:                                       `must be "2.0"`,
	`{"jsonrpc":"2.0","method":"a"} {}`:                                    "more text",
	`{"result":{"a":NaN},"jsonrpc":"2.0","id":1}`:                          "not JSON",
	`{"jsonrpc":"2.0","method":"\ud800"}`:                                  "surrogate",
	`{"method":"` + "\xff" + `","jsonrpc":"2.0"}`:                          "invalid UTF-8",
	bom + `{"jsonrpc":"2.0","method":"a"}`:                                 "byte-order mark",
}

func TestAnErrorMayLackItsMessage(t *testing.T) {
	if m, err := Decode([]byte(`{"jsonrpc":"2.0","id":1,"error":{"code":7}}`)); err != nil || m.Error.Code != 7 {
		t.Errorf("got %+v, %v", m.Error, err)
	}
}

func TestSpellingIsKept(t *testing.T) {
	for _, text := range wellFormed {
		m, err := Decode([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got, err := Encode(m); err != nil || string(got) != text {
			t.Errorf("got %s, %v; want %s", got, err, text)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range malformed {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
		if !claimsJSONRPC([]byte(text)) {
			t.Errorf("%q would be skipped as a log line", text)
		}
	}
}

func TestLogLines(t *testing.T) {
	for _, line := range []string{"", "ready", "{", "[1]", `{"level":30}`, `{"got":{"jsonrpc":"2.0"}}`,
		`[debug] {"jsonrpc":"2.0"}`} {
		if claimsJSONRPC([]byte(line)) {
			t.Errorf("%q is taken for a message", line)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, text := range wellFormed {
		f.Add([]byte(text))
	}
	for text := range malformed {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		claims := claimsJSONRPC(data)
		m, err := Decode(data)
		if err != nil {
			return
		}
		line, err := Encode(m)
		if err != nil || !claims || bytes.ContainsAny(line, "\r\n") {
			t.Fatalf("encoded as %q, %v; seen as a message: %t", line, err, claims)
		}
		back, err := Decode(line)
		if again, _ := Encode(back); err != nil || !bytes.Equal(line, again) || !bytes.Equal(m.ID, back.ID) {
			t.Fatalf("%q came back as %q, %v", line, again, err)
		}
	})
}
