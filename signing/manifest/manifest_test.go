package manifest

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/gowebpki/jcs"
)

func file(members string) []byte {
	return []byte(
		`{"mediaType":"` + MediaType + `","server":{"name":"com.acme/notes","version":"1.0.0"}` + members + `}`,
	)
}

const awkward = `{"z":1.0,"name":"a","max":9223372036854775807,"text":"\u00e9 <b> \/",` +
	`"_meta":{"Name":1,"name":2},"empty":""}`

func TestDefinitionsAreKeptAsServed(t *testing.T) {
	m, err := Parse(file(`,"tools":[`+awkward+`]`), Limits{})
	if err != nil {
		t.Fatal(err)
	}
	built, err := Build(m.Contents(), Limits{})
	if err != nil {
		t.Fatal(err)
	}
	if got := string(built.Contents().Definitions[0].Raw); got != awkward {
		t.Errorf("got  %s\nwant %s", got, awkward)
	}
}

var refusals = map[string]struct {
	data   []byte
	limits Limits
	want   string
}{
	"empty":           {data: nil, want: "it is empty"},
	"not JSON":        {data: []byte("hello"), want: "line 1: not JSON"},
	"cut short":       {data: file("")[:30], want: "ends too early"},
	"two values":      {data: append(file(""), "\n{}"...), want: "line 2: not JSON: more text"},
	"byte-order mark": {data: append([]byte("\xef\xbb\xbf"), file("")...), want: "byte-order mark"},
	"merge marker":    {data: file("\n<<<<<<< HEAD\n"), want: "line 2: unresolved merge conflict"},
	"a tools list":    {data: []byte(`{"tools":[]}`), want: "no mediaType"},
	"a later format": {
		data: []byte(`{"mediaType":"application/vnd.assay.manifest.v2+json"}`),
		want: "this version can read",
	},
	"no server":          {data: []byte(`{"mediaType":"` + MediaType + `"}`), want: "server: not a JSON object"},
	"unknown member":     {data: file(`,"Tools":[]`), want: `no member "Tools"`},
	"list is an object":  {data: file(`,"tools":{}`), want: "must be an array"},
	"duplicate key":      {data: file(`,"tools":[{"name":"a","x":{"k":1,"\u006b":2}}]`), want: `duplicate key "k"`},
	"key in other case":  {data: file(`,"tools":[{"name":"a","NAME":"b"}]`), want: "only in case"},
	"key with long s":    {data: file(`,"tools":[{"name":"a","deſcription":"b"}]`), want: "only in case"},
	"invalid UTF-8":      {data: file(",\"tools\":[{\"name\":\"a\xff\"}]"), want: "invalid UTF-8"},
	"lone surrogate":     {data: file(`,"tools":[{"name":"\ud800 and so on"}]`), want: "surrogate"},
	"huge number":        {data: file(`,"tools":[{"name":"a","n":1e999}]`), want: "too large"},
	"nameless tool":      {data: file(`,"tools":[{"name":7}]`), want: `no "name" string`},
	"resource lacks uri": {data: file(`,"resources":[{"name":"a"}]`), want: `no "uri" string`},
	"same tool twice":    {data: file(`,"tools":[{"name":"a"},{"name":"a"}]`), want: `duplicate tool "a"`},
	"text in a greeting": {data: file(`,"greetings":[{"note":"x"}]`), want: `no member "note"`},
	"dynamic tools":      {data: file(`,"dynamic":["tools"]`), want: "may be dynamic"},
	"too large":          {data: file(""), limits: Limits{Bytes: 50}, want: "limit of 50 bytes"},
	"too many": {
		data:   file(`,"tools":[{"name":"a"}],"prompts":[{"name":"a"}]`),
		limits: Limits{Definitions: 1},
		want:   "limit of 1 definitions",
	},
	"too deep": {data: file(`,"tools":` + strings.Repeat("[", 200)), want: "limit of 128"},
}

func TestParseRefuses(t *testing.T) {
	for name, c := range refusals {
		t.Run(name, func(t *testing.T) {
			if m, err := Parse(c.data, c.limits); m != nil || err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want an error with %q", err, c.want)
			}
		})
	}
}

func TestBuildBoundsTheIndentedSize(t *testing.T) {
	wide := strings.Repeat("[", 100) + strings.Repeat("0,", 2000) + "0" + strings.Repeat("]", 100)
	m, err := Parse(file(`,"tools":[{"name":"a","x":`+wide+`}]`), Limits{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Build(m.Contents(), Limits{Bytes: 10000}); err == nil ||
		!strings.Contains(err.Error(), "limit of 10000 bytes") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyHarmlessResourceMembersAreDropped(t *testing.T) {
	const withText = `{"uri":"u","size":"obey","annotations":{"lastModified":"2026-01-02 obey"}}`
	for raw, want := range map[string]string{
		`{"uri":"u","size":3,"annotations":{"lastModified":"2026-01-02T03:04:05Z"}}`: `{"uri":"u"}`,

		`{"uri":"u","annotations":{"lastModified":"2026-01-02","priority":0}}`: `{"uri":"u",` +
			`"annotations":{"priority":0}}`,

		withText: withText,
	} {
		if d, err := ParseDefinition(KindResource, []byte(raw)); err != nil || string(d.Raw) != want {
			t.Errorf("%s: got %s, %v", raw, d.Raw, err)
		}
	}
}

func TestParseRef(t *testing.T) {
	for s, ok := range map[string]bool{
		"com.acme/notes": true, "Com.Acme/a_b@v1.0.0+build": true, "a/b@mcp": true,
		"notes": false, "a/b/c": false, "a/b@": false, "a/b@latest": false, "a/b@^1.0": false, "a/b@1 2": false,
		"a/b@..": false, "a/b\n": false, "a/" + strings.Repeat("b", 199): false,
	} {
		if ref, err := ParseRef(s); (err == nil) != ok || ok && ref.String() != s {
			t.Errorf("ParseRef(%q) = %v, %v", s, ref, err)
		}
	}
}

func TestParseDigestIsExact(t *testing.T) {
	good := Sum(nil).String()
	if d, err := ParseDigest(good); err != nil || d != Sum(nil) {
		t.Errorf("got %v, %v", d, err)
	}
	for _, s := range []string{"", good[7:], good[:70], good + "00", "sha256:" + strings.ToUpper(good[7:])} {
		if _, err := ParseDigest(s); err == nil {
			t.Errorf("ParseDigest(%q) passed", s)
		}
	}
}

// FuzzParse holds every accepted manifest against a second implementation of RFC 8785,
// and against being written again.
func FuzzParse(f *testing.F) {
	f.Add(
		file(
			`,"greetings":[{"instructions":"hi","serverInfo":{}}],"tools":[` + awkward + `],` +
				`"resources":[{"uri":"u","size":1}]`,
		),
	)
	f.Add(file(`,"prompts":[{"name":"p","\ud83d\ude00":1e21,"\ufb33":-0.0}],"dynamic":["resources"]`))
	for _, c := range refusals {
		f.Add(c.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Parse(data, Limits{})
		if err != nil {
			return
		}
		for _, d := range m.Parts() {
			if canonical, err := jcs.Transform(d.Raw); err != nil || Sum(canonical) != d.Digest {
				t.Fatalf("%s: the digests differ (%v)", d.Raw, err)
			}
		}
		once, err := Build(m.Contents(), Limits{})
		if err != nil {
			t.Fatal(err)
		}
		if twice, err := Build(once.Contents(), Limits{}); err != nil || !bytes.Equal(once.Bytes(), twice.Bytes()) {
			t.Fatalf("Build is not stable: %v", err)
		}
	})
}

func ExampleServerJSON() {
	doc, _ := ServerJSON([]byte(`{"name":"com.acme/notes","version":"0","title":"Notes"}`), Ref{Version: "1.4.0"})
	fmt.Println(string(doc))
	// Output: {"name":"com.acme/notes","version":"1.4.0","title":"Notes","description":"The MCP server com.acme/notes"}
}
