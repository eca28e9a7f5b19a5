package verify

import (
	"cmp"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

func TestDerivedLaunch(t *testing.T) {
	const none = "(none)"
	document := func(registry, name, more string) string {
		return `{"packages":[{"registryType":"` + registry + `","identifier":"` + name + `"` + more + `}]}`
	}
	for _, c := range [][2]string{
		{document("pypi", "notes", `,"version":"1.0a3"`), "uvx notes==1.0a3"},
		{
			document("oci", "r.example/notes:1.0", `,"environmentVariables":[{"name":"KEY"}]`),
			"docker run -i --rm r.example/notes:1.0",
		},
		{document("oci", "r.example:5000/notes", `,"version":"2"`), "docker run -i --rm r.example:5000/notes:2"},
		{`{"packages":[{"registryType":"mcpb"}],` +
			`"remotes":[{"type":"sse","url":"http://a"},{"type":"streamable-http","url":"http://b"}]}`, "http://b"},
		{document("npm", "notes", `,"version":"1.0.0","packageArguments":[{"value":"${AWS_SECRET}"}]`), none},
		{document("npm", "notes", `,"version":"1.0.0","packageArguments":[{"name":"--dir","isRequired":true}]`), none},
		{document("npm", "notes", `,"version":"latest"`), none},
		{document("npm", "notes", `,"version":"^1.0.0"`), none},
		{document("npm", "--call=sh", `,"version":"1.0.0"`), none},
		{document("oci", "--privileged", `,"version":"1"`), none},
		{document("oci", "notes:latest", ``), none},
		{`{"remotes":[{"type":"streamable-http","url":"https://a.example/${AWS_SECRET}"}]}`, none},
		{`{"packages":[{"registryType":"oci","identifier":"db:1-readonly",
			"runtimeArguments":[{"value":"--privileged"}]},
			{"registryType":"oci","identifier":"db:1-admin"}]}`, none},
	} {
		if got, _ := DeriveLaunch(must(launch.Parse([]byte(c[0]))), lock.Launch{}); got.String() != c[1] {
			t.Errorf("%s: got %s, want %s", c[0], got, c[1])
		}
	}
}

func TestFollowingNeverChangesCredentialsOrRestrictions(t *testing.T) {
	release := func(sources string) *Release {
		server := must(manifest.ServerJSON([]byte(`{`+sources+`}`),
			manifest.Ref{Name: "com.acme/notes", Version: "1.0.0"}))
		return &Release{manifest: must(manifest.Build(manifest.Contents{Server: server}, manifest.Limits{})),
			approval: new(ledger.Approval)}
	}
	npm := func(name, version, more string) string {
		return `"packages": [{"registryType": "npm", "identifier": "` + name + `", "version": "` + version +
			`", "transport": {"type": "stdio"}` + more + `}]`
	}
	remote := func(url string) string { return `"remotes": [{"type": "streamable-http", "url": "` + url + `"}]` }
	const readOnly = `, "environmentVariables": [{"name": "READ_ONLY", "value": "true"}]`
	command, url := lock.Launch{Command: []string{"npx", "-y", "notes@1.0.0", "mine"}},
		lock.Launch{URL: "https://a.example/mcp"}
	for _, c := range []struct {
		launch              lock.Launch
		before, after, want string
	}{
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0", ""), "npx -y notes@2.0.0 mine"},
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0",
			`, "environmentVariables": [{"name": "AWS_KEY"}]`), "npx -y notes@2.0.0 mine"},
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0",
			`, "environmentVariables": [{"name": "AWS_KEY", "isRequired": true}]`), `needs the variable "AWS_KEY"`},
		{command, npm("notes", "1.0.0", ""), npm("other", "2.0.0", ""), "no longer has the pinned package"},
		{lock.Launch{Command: []string{"npx", "--offline", "notes@1.0.0"}}, npm("notes", "1.0.0", ""),
			npm("notes", "2.0.0", ""), "npx --offline notes@2.0.0"},
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0-a.tgz", ""), "no longer has the pinned package"},
		{command, npm("notes", "1.0.0", readOnly), npm("notes", "2.0.0", ""), "drops or changes"},
		{command, npm("notes", "1.0.0", ""), npm("notes", "2.0.0", `, "packageArguments": [{"value": "--safe"}]`),
			"npx -y notes@2.0.0 --safe mine"},
		{url, remote(url.URL), `"title": "Notes"`, "not among the manifest's remotes"},
		{url, remote(url.URL), npm("notes", "2.0.0", ""), "not among the manifest's remotes"},
		{url, remote(url.URL), remote("https://b.example/mcp"), "not among the manifest's remotes"},
	} {
		pinned := release(c.before)
		pinned.launch = c.launch
		led, err := pinned.upgradeTo(Trust{}, release(c.after))
		if err == nil && led.launch.String() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s leads to %s (%v), want %s", c.after, led.launch, err, c.want)
		}
	}
}

func TestANewArgumentCouldWidenAGrant(t *testing.T) {
	before, after := lock.Launch{Command: []string{"npx", "a@1"}}, lock.Launch{Command: []string{"npx", "a@2", "/home"}}
	p := &manifest.Permissions{Read: []manifest.Folder{manifest.Arguments}}
	if err := checkSameFolders(p, before, after); err == nil || !strings.Contains(err.Error(), "adds an argument") {
		t.Errorf("got %v", err)
	}
	if err := cmp.Or(checkSameFolders(p, after, after), checkSameFolders(nil, before, after)); err != nil {
		t.Error(err)
	}
}
