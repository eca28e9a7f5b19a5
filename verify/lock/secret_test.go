package lock

import (
	"net/url"
	"slices"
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

func TestTypedCommandWithASecretIsRefused(t *testing.T) {
	const random, issued = "9f8e7d6c5b4a39281706f5e4", "ghp" + "_A1b2C3d4E5f6G7h8I9j0"
	for _, c := range []struct {
		words   []string
		refused bool
	}{
		{[]string{issued}, true},
		{[]string{random}, true},
		{[]string{"--stdio=true", random}, true},
		{[]string{"3f2504e0-4f89-41d3-9a0c-0305e82c3301", "out/3f2504e0-4f89-41d3-9a0c-0305e82c3301"}, false},
		{[]string{"-c", "git checkout " + random + random[:16] + " && server"}, false},
		{[]string{"exec", random + random + random[:16]}, false},
		{[]string{"-c", "exec server k9/Qw2+Zr7xLm0Pq4Rs8TuVw=="}, true},
		{[]string{"mcpserversqlite3tools", "/tmp/" + random, "acme/notes:" + random, "marketing"}, false},
		{[]string{"--key", random}, true},
		{[]string{"--auth=" + random}, true},
		{[]string{"--db-pass", "swordfish"}, true},
		{[]string{"--pass", "swordfish"}, true},
		{[]string{"-e", "DB_PWD=swordfish"}, true},
		{[]string{"-e", "MAPS_KEY=" + random}, true},
		{[]string{"--header", "Cookie: " + random}, true},
		{[]string{"--index-url", "https://" + random + "@pypi.example/simple"}, true},
		{[]string{"https://mcp.example/sse?key=" + random}, true},
		{[]string{"-c", "cd /srv && TOKEN=swordfish server"}, true},
		{[]string{"-c", "server --password 'swordfish'"}, true},
		{[]string{"-c", `server --password "$PASSWORD"`}, false},
		{[]string{"--key", "name", "--auth", "oauth2", "--bypass", "cache"}, false},
		{[]string{"--key", "/etc/keys/" + random + ".pem"}, false},
		{[]string{"--key", "${KEY_OF_ACCOUNT1234567890123}"}, false},
		{[]string{"-e", "PWD=/srv", "--commit", random}, false},
		{[]string{"git+ssh://git@git.example/notes@" + random}, false},
	} {
		err := Launch{Command: append([]string{"server"}, c.words...)}.RefuseSecrets()
		if (err != nil) != c.refused {
			t.Errorf("%q: got %v", c.words, err)
		}
	}
}

func TestOtherProgramsGetAnIndexWithoutItsLogin(t *testing.T) {
	for given, want := range map[string]string{
		"https://me:a/b+c@pypi.example/simple":            "https://pypi.example/simple",
		"https://me:a@b@pypi.example/@team/simple":        "https://pypi.example/@team/simple",
		"https://pypi.example:8443/@team/simple":          "https://pypi.example:8443/@team/simple",
		"https://token@a.example https://me:/x@b.example": "https://a.example https://b.example",
	} {
		env := Environment{}.With(map[string]string{"UV_INDEX": given})
		target, err := Launch{Command: []string{"server"}}.TargetIn(env, "")
		if err != nil || !slices.Contains(target.Env, "UV_INDEX="+want) {
			t.Errorf("%s: got %q, %v", given, withoutLogins(given), err)
		}
	}
}

func TestATokenThatFillsABareArgumentIsASecret(t *testing.T) {
	const random = "9f8e7d6c5b4a39281706f5e4"
	t.Setenv("NOTES_ARGUMENT", random)
	if !(Launch{Command: []string{"server", "${NOTES_ARGUMENT}"}}).Secrets(Environment{}, nil).FoundIn(random) {
		t.Error("the token would reach the model")
	}
}
