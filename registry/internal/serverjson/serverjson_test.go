package serverjson

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestFit(t *testing.T) {
	const head = `{"name":"a/b","version":"1","description":"d"`
	pkg := func(members string) string {
		return `,"packages":[{"registryType":"npm","identifier":"x","transport":{"type":"stdio"}` + members + `}]`
	}
	args := func(list string) string { return pkg(`,"packageArguments":[` + list + `]`) }
	const none, provided = `,"packages":[]`, `"io.modelcontextprotocol.registry/publisher-provided"`
	sound := args(
		`{"type":"named","name":"--db","value":"{p}","variables":{"p":{"isSecret":true}}},`+
			`{"type":"positional","valueHint":"h"}`,
	) +
		`,"remotes":[{"type":"sse","url":"https://{t}.a.example","variables":{"t":{}}}],` +
		`"_meta":{` + provided + `:{"n":9007199254740993}}`
	for name, c := range map[string]struct{ from, want, mended string }{
		"sound": {sound, sound, ""},
		"empty parts": {`,"$schema":"","repository":{},"title":"","packages":null`, "",
			"/$schema /repository /title /packages"},
		"links": {
			`,"websiteUrl":"javascript:x","icons":[{"src":"https://a b"},{"src":"https://a","theme":"red"}]`,
			`,"icons":[{"src":"https://a"}]`, "/websiteUrl /icons/0 /icons/1/theme",
		},
		"long title": {`,"title":"` + strings.Repeat("é", 101) + `"`,
			`,"title":"` + strings.Repeat("é", 99) + `…"`, "/title"},
		"latest":            {pkg(`,"version":"latest"`), pkg(""), "/packages/0/version"},
		"blank hash":        {pkg(`,"fileSha256":""`), pkg(""), "/packages/0/fileSha256"},
		"would unpin":       {pkg(`,"version":2`), none, "/packages/0"},
		"would lose a hash": {pkg(`,"x":1,"fileSha256":"ABC"`), none, "/packages/0"},
		"would move":        {pkg(`,"registryBaseUrl":"mirror.example"`), none, "/packages/0"},
		"would lose a flag": {args(`{"type":"","name":"--read-only"}`), none, "/packages/0"},
		"empty argument":    {args(`{"type":"positional"}`), none, "/packages/0"},
		"only one reading": {args(`{"type":"","value":"mcp"}`), args(`{"value":"mcp","type":"positional"}`),
			"/packages/0/packageArguments/0/type"},
		"spelling": {
			pkg(`,"environmentVariables":[{"name":"P","default":80,"isSecret":"true"}]`),
			pkg(`,"environmentVariables":[{"name":"P","default":"80","isSecret":true}]`),
			"/packages/0/environmentVariables/0/default /packages/0/environmentVariables/0/isSecret",
		},
		"another case": {pkg(`,"Identifier":"y"`), pkg(""), "/packages/0/Identifier"},
		"remotes": {`,"remotes":[{"type":"sse","url":""},{"type":"stdio"},7]`, `,"remotes":[]`,
			"/remotes/0 /remotes/1 /remotes/2"},
		"posing": {`,"status":"active","_Meta":{},"_meta":{"io.github.assay-mcp/provenance":{}}`, `,"_meta":{}`,
			"/status /_Meta /_meta/io.github.assay-mcp~1provenance"},
		"deep": {`,"_meta":{` + provided + `:{"a":` + strings.Repeat("[", 200) + strings.Repeat("]",
			200) + `}}`, `,"_meta":{}`, "/_meta/io.modelcontextprotocol.registry~1publisher-provided"},
	} {
		got, mended, err := Fit([]byte(head+c.from+"}"), manifest.Ref{Name: "a/b", Version: "1"})
		if err != nil || string(got) != head+c.want+"}" || strings.Join(mended, " ") != c.mended {
			t.Errorf("%s: got %s, %q, %v", name, got, mended, err)
		}
	}
}
