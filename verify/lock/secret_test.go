package lock

import (
	"net/url"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
)

// manifestSaying returns the manifest of a server that has text in a description, or in the name of a property.
func manifestSaying(t *testing.T, text string, asKey bool) *manifest.Manifest {
	t.Helper()
	quoted, err := json.Marshal(text)
	if err != nil {
		t.Fatal(err)
	}
	member := `"description": ` + string(quoted)
	if asKey {
		member = `"inputSchema": {"type": "object", "properties": {` + string(quoted) + `: {}}}`
	}
	listing, err := capture.Read([]byte(`{"tools": [{"name": "search", `+member+`}]}`), manifest.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	server, err := manifest.ServerJSON(nil, manifest.Ref{Name: "com.acme/notes", Version: "1.0.0"})
	if err != nil {
		t.Fatal(err)
	}
	m, err := manifest.Build(manifest.Contents{Server: server, Listing: listing}, manifest.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestAManifestWithASecretIsRefused(t *testing.T) {
	for value, said := range map[string]string{
		`k9"Qw2\Zr7xLm0`:       `k9"Qw2\Zr7xLm0`,
		"pässwörd-密码-😀":        "pässwörd-密码-😀",
		"/k9+Qw2/Zr7xLm0":      "/k9+Qw2/Zr7xLm0",
		"k9&Qw2 Zr7/xLm0":      url.QueryEscape("k9&Qw2 Zr7/xLm0"),
		"Bearer k9Qw2Zr7xLm0":  "k9Qw2Zr7xLm0",
		"k9Qw2Zr7xLm0\r\n":     "k9Qw2Zr7xLm0",
		"me@acme:k9Qw2Zr7xLm0": "k9Qw2Zr7xLm0",
	} {
		t.Setenv("NOTES_TOKEN", value)
		for _, asKey := range []bool{false, true} {
			err := (Launch{}).RefuseSecretsIn(manifestSaying(t, "Uses "+said+".", asKey), Environment{})
			if err == nil || !strings.Contains(err.Error(), "value of NOTES_TOKEN") {
				t.Errorf("%q: got %v", value, err)
			}
		}
		if err := (Launch{}).RefuseSecretsIn(manifestSaying(t, "Needs a Bearer token.", false),
			Environment{}); err != nil {
			t.Errorf("%q: an honest manifest got %v", value, err)
		}
	}
}

func TestALaunchSaysWhichVariablesAreCredentials(t *testing.T) {
	env := Environment{}.With(map[string]string{"A": "k9Qw2Zr7"})
	m := manifestSaying(t, "Uses k9Qw2Zr7.", false)
	for _, l := range []Launch{
		{URL: "https://a.example/", Headers: []Header{{"X-Id", "${A}"}}},
		{URL: "https://a.example/?api_key=${A}"},
		{Command: []string{"server", "--token", "${A}"}},
		{Command: []string{"server", "--password=k9Qw2Zr7"}},
		{Command: []string{"server", "postgres://me:${A}@db/app"}},
	} {
		if err := l.RefuseSecretsIn(m, env); err == nil || !strings.Contains(err.Error(), "would hold") {
			t.Errorf("%s: got %v", l, err)
		}
	}
	for _, l := range []Launch{
		{Command: []string{"server", "--project", "${A}"}},
		{URL: "https://a.example/", Headers: []Header{{"Content-Type", "${A}"}, {"X-Workspace", "${A}"}}},
	} {
		if err := l.RefuseSecretsIn(m, env); err != nil {
			t.Errorf("%s: got %v", l, err)
		}
	}
}

func TestOtherSpellingsOfASecretInALaunch(t *testing.T) {
	for word, refused := range map[string]bool{
		"postgres://me:hun/ter2@db/app":          true,
		"postgres://me:hun#ter2@db/app":          true,
		"postgres://me:12/hunter2@db/app":        true,
		`{"db":"postgres://me:hunter2@db"}`:      true,
		`{"apiKey": "hunter2"}`:                  true,
		"--env=S3_SECRET=hunter2":                true,
		"--header=X-Api-Key:hunter2":             true,
		`{"apiKey": "${KEY}", "maxToken": 5}`:    false,
		"http://localhost:4873/@acme/notes":      false,
		"http://localhost:${PORT}/@acme/notes":   false,
		"ghcr.io/acme/secret:1.0":                false,
		"--header=Authorization:Bearer ${TOKEN}": false,
	} {
		if err := (Launch{Command: []string{"server", word}}).RefuseSecrets(); (err != nil) != refused {
			t.Errorf("%s: got %v", word, err)
		}
	}
}
