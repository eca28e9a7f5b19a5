package strictjson

import (
	"strings"
	"testing"
)

func TestText(t *testing.T) {
	for name, data := range map[string]string{
		"plain":     `"é"`,
		"UTF-8 BOM": "\xef\xbb\xbf\"é\"",
		"UTF-16LE":  "\xff\xfe\"\x00\xe9\x00\"\x00",
		"UTF-16BE":  "\xfe\xff\x00\"\x00\xe9\x00\"",
	} {
		if got := string(Text([]byte(data))); got != `"é"` {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestDecodeNamesTheLine(t *testing.T) {
	type settings struct {
		Size int `json:"size"`
	}
	for data, want := range map[string]string{
		"{\n\"Size\": 1}":             `line 2: unknown key "Size"; did you mean "size"?`,
		"{\n\n\"size\": \"1\"}":       `line 3: the value at "/size" has the wrong type`,
		"{\"size\": 1,\n\"size\": 2}": `line 2: duplicate key "size"`,
		"{\"size\": 1,}":              "line 1: not JSON",
		"null":                        "null is not expected",
	} {
		if err := Decode([]byte(data), new(settings)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}
