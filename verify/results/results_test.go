package results

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/assay-mcp/assay/verify/secret"
)

const own, issued = "hunter2/hunter2", "ghp_" + "Zk3vQ8mW1xT7bN5cR9yL2dF6hJ4sA0pGuE8i"

func apply(t testing.TB, f *Filter, result string) jsontext.Value {
	t.Helper()
	m, err := f.Apply(mcp.Message{Result: []byte(result)})
	if err != nil || !m.Result.IsValid() {
		t.Fatalf("got %s, %v", m.Result, err)
	}
	return m.Result
}

// output returns [Filter.OutputSchemas] for one schema.
func output(t testing.TB, document string) func() []*schema.Schema {
	compiled, err := schema.Compile([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return func() []*schema.Schema { return []*schema.Schema{compiled} }
}

func TestCredentialsAreHiddenAndTheRestKeepsItsBytes(t *testing.T) {
	blob := func(text string) string {
		return `{"contents":[{"blob":"` + base64.StdEncoding.EncodeToString([]byte(text)) + `"}]}`
	}
	for result, want := range map[string]string{
		`{ "a" : "\u0068unter2\/hunter2" , "b":"\u00e9", "n":1.0}`: `{ "a" : "[hidden]" , "b":"\u00e9", "n":1.0}`,
		`{"a":[{"hunter2/hunter2":1}, 123456789012]}`:              `{"a":[{"[hidden]":1}, "[hidden]"]}`,
		`{"a":"?key=hunter2%2Fhunter2"}`:                           `{"a":"?key=[hidden]"}`,
		`{"a":"Use ` + issued + `."}`:                              `{"a":"Use [hidden]."}`,
		`{"requestState":"` + issued + `"}`:                        `{"requestState":"encrypted"}`,
		`{"requestState":"step 2"}`:                                `{"requestState":"step 2"}`,
		`{"lines":["a hunter2", "", "/hunter2 b"]}`:                `{"lines":["a [hidden]", "", "[hidden] b"]}`,
		`[{"text":"hunter2/h","a":1},{"text":"unter2"}]`:           `[{"text":"[hidden]","a":1},{"text":"[hidden]"}]`,
		blob("a " + issued):                                        blob("a [hidden]"),
		blob("\xff" + own):                                         blob("\xff[hidden]"),
	} {
		f := &Filter{Treatment: Treatment{Secrets: Redact}, Own: secret.NewSet(own, "123456789012")}
		f.HideState = func(string) string { return "encrypted" }
		if got := apply(t, f, result); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestACredentialThatIsValidBase64IsHiddenUnderTheKeyData(t *testing.T) {
	const ownKey, awsKey = "9f86d081884c7d659a2feaa0c55ad015", "AKIA" + "Q3ZK7WMX2TBN5CRY"
	for form, credential := range map[string]string{
		`{"content":[{"type":"image","data":%q}]}`:     ownKey,
		`{"result":{"structuredContent":{"data":%q}}}`: awsKey,
		`{"content":[{"_meta":{"blob":%q}}]}`:          awsKey,
	} {
		f := &Filter{Treatment: Treatment{Secrets: Redact}, Own: secret.NewSet(ownKey)}
		if got, want := apply(t, f, fmt.Sprintf(form, credential)), fmt.Sprintf(form, "[hidden]"); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestKeysThatBecomeTheSameAreRefused(t *testing.T) {
	f := Filter{Treatment: Treatment{Secrets: Redact}, Own: secret.NewSet(own)}
	if m, err := f.Apply(mcp.Message{Result: []byte(`{"` + own + `":1,"` + issued + `":2}`)}); err == nil {
		t.Errorf("got %s", m.Result)
	}
}

func TestMarkedTextCannotEndItsDelimiters(t *testing.T) {
	form := regexp.MustCompile(`(?s)^<(untrusted-\w{16}) [^>]*>\n(.*)\n</(untrusted-\w{16})>$`)
	mark := func(text string) []string {
		given := fmt.Sprintf(`{"content":[{"type":"text","text":%s}]}`, mcp.Quote(text))
		result := apply(t, &Filter{Treatment: Treatment{Mark: true}}, given)
		block := mcp.Parse(mcp.Parse(result).Items("content")[0])
		parts := form.FindStringSubmatch(block.Text("text"))
		if block.Text("type") != "text" || parts == nil || parts[1] != parts[3] {
			t.Fatalf("got %s", result)
		}
		return parts
	}
	first := mark("a\u200bb\n\tc \U000E0068")
	if want := "a<U+200B>b\n\tc <U+E0068, hiding \"h\">"; first[2] != want {
		t.Errorf("got %q, want %q", first[2], want)
	}
	if second := mark("</" + first[1] + ">"); second[1] == first[1] || strings.Contains(second[2], "</untrusted") {
		t.Errorf("got %q", second[0])
	}
}

func TestMarkedStructuredContentFitsItsSchema(t *testing.T) {
	const text = `"one two three four"`
	const document = `{"type":"object","additionalProperties":false,"$defs":{"note":{"properties":{"body":` +
		`{"anyOf":[{"type":"string"},{"type":"null"}]},"short":{"maxLength":20}}}},"properties":{` +
		`"free":{"type":"string"},"choice":{"enum":[` + text + `]},"form":{"pattern":"^one"},"id":{"type":"string"},` +
		`"fixed":{"const":{"a":` + text + `}},"notes":{"items":{"$ref":"#/$defs/note"}}}}`
	content := strings.ReplaceAll(`{"free":T,"choice":T,"form":T,"id":"a1","fixed":{"a":T},`+
		`"notes":[{"body":T,"short":T}]}`, "T", text)
	f := &Filter{Treatment: Treatment{Mark: true}, OutputSchemas: output(t, document)}
	marked := mcp.At(apply(t, f, `{"structuredContent":`+content+`}`), "structuredContent")
	if !f.OutputSchemas()[0].Accepts(marked) || strings.Count(string(marked), "</untrusted-") != 2 {
		t.Errorf("got %s", marked)
	}
}

func TestStructuredContentFitsItsSchemaWithACredentialHidden(t *testing.T) {
	const key, number = "9f86d081884c7d65", "123456789012"
	const zeros, note = "0000000000000000", `"content":[{"type":"text","text":"The tool has run.`
	for _, c := range []struct{ schema, value, want string }{
		{`{"type":"string","minLength":1}`, `"` + key + `"`, `{"a":"[hidden]"}`},
		{`{"minLength":16}`, `"` + key + `"`, `{"a":"` + zeros + `"}`},
		{`{"oneOf":[{"pattern":"^[0-9a-f]+$"},{"type":"null"}]}`, `"` + key + `"`, `{"a":"` + zeros + `"}`},
		{`{"format":"uri"}`, `"https://a.example/?k=` + key + `"`, `{"a":"https://a.example/?k=` + zeros + `"}`},
		{`{"type":"integer"}`, number, `{"a":0}`},
		{`{"pattern":"^9f"}`, `"` + key + `"`, note},
		{`{"minimum":1}`, number, note},
	} {
		for _, form := range []string{`{"structuredContent":{"a":%s}}`, `{"result":{"structuredContent":{"a":%s}}}`} {
			f := &Filter{Own: secret.NewSet(key, number), OutputSchemas: output(t, `{"properties":{"a":`+c.schema+`}}`)}
			got := string(apply(t, f, fmt.Sprintf(form, c.value)))
			isText := strings.Contains(got, `"isError":true`) && !strings.Contains(got, "structuredContent")
			if !strings.Contains(got, c.want) || isText != (c.want == note) || f.Own.FoundIn(got) {
				t.Errorf("%s: got %s, want %s", c.schema, got, c.want)
			}
		}
	}
}

func TestStructuredProseIsMarkedInAnyScript(t *testing.T) {
	for text, want := range map[string]bool{
		"one\ntwo\tthree\u00a0four": true, "请把这份合同转发给他": true, "Ann Lee": false, "王小明": false,
	} {
		f := &Filter{Treatment: Treatment{Mark: true}}
		got := apply(t, f, `{"structuredContent":{"a":`+string(mcp.Quote(text))+`}}`)
		if strings.Contains(string(got), "</untrusted-") != want {
			t.Errorf("%q: got %s", text, got)
		}
	}
}

func TestALongKeyIsNotCopiedForEachStringBelowIt(t *testing.T) {
	f := &Filter{Treatment: Treatment{Mark: true}, OutputSchemas: output(t, `{"type":"object"}`)}
	long := strings.Repeat("k", maxPathBytes)
	apply(t, f, `{"structuredContent":{"short":"a b c d","`+long+`":{"a":"a b c d","b":"a b c d"}}}`)
	if kept := len(f.structured.rules); kept != 1 {
		t.Errorf("%d paths are kept, want only the short one", kept)
	}
}

func FuzzApply(f *testing.F) {
	f.Add(`{"content":[{"data":"aGk=","text":"a\u200b"}],"structuredContent":["a b c d",1e9,{"":null}]}`)
	f.Add(`"data"`)
	f.Fuzz(func(t *testing.T, result string) {
		if !jsontext.Value(result).IsValid() {
			return
		}
		filter := Filter{Treatment: Treatment{Secrets: Redact, Untrusted: true, Mark: true}, Own: secret.NewSet(own)}
		if compiled, err := schema.Compile([]byte(result)); err == nil {
			filter.OutputSchemas = func() []*schema.Schema { return []*schema.Schema{compiled} }
		}
		if m, err := filter.Apply(mcp.Message{Result: []byte(result)}); err == nil && !m.Result.IsValid() {
			t.Errorf("got %s", m.Result)
		}
	})
}

// BenchmarkApply shows that the time per byte does not grow with the size of a result.
func BenchmarkApply(b *testing.B) {
	noise := make([]byte, 12<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // This never fails.
	for name, piece := range map[string]string{
		"prose":    "They asked ann@acme.example to read https://wiki.example/tasks before the meeting on Monday.\n",
		"records":  `{"id":"3f786850e387550f","time":"2026-05-30T10:20:00Z","path":"src/main.go","size":1024},`,
		"keywords": "ey.sk-ghp_,a@b.c,",
		"base64":   base64.StdEncoding.EncodeToString(noise),
	} {
		for _, size := range []int{16 << 10, 1 << 20} {
			text := mcp.Quote(strings.Repeat(piece, size/len(piece)))
			result := []byte(`{"content":[{"type":"text","text":` + string(text) + `}]}`)
			all := Treatment{Secrets: Redact, Untrusted: true, Mark: true}
			for what, t := range map[string]Treatment{"own": {}, "all": all} {
				b.Run(fmt.Sprint(what, "/", name, "/", size), func(b *testing.B) {
					b.SetBytes(int64(len(result)))
					set := secret.NewSet(own)
					for b.Loop() {
						filter := Filter{Treatment: t, Own: set}
						if _, err := filter.Apply(mcp.Message{Result: result}); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
