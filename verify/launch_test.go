package verify

import (
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify/lock"
)

func TestDerivedLaunch(t *testing.T) {
	const none = "(none)"
	for document, want := range map[string]string{
		`{"packages":[{"registryType":"pypi","identifier":"notes","version":"1.0a3"}]}`:                                                        "uvx notes==1.0a3",
		`{"packages":[{"registryType":"oci","identifier":"r.example/notes:1.0","environmentVariables":[{"name":"KEY"}]}]}`:                     "docker run -i --rm -e KEY r.example/notes:1.0 (with KEY)",
		`{"packages":[{"registryType":"oci","identifier":"r.example:5000/notes","version":"2"}]}`:                                              "docker run -i --rm r.example:5000/notes:2",
		`{"packages":[{"registryType":"mcpb"}],"remotes":[{"type":"sse","url":"http://a"},{"type":"streamable-http","url":"http://b"}]}`:       "http://b",
		`{"packages":[{"registryType":"npm","identifier":"notes","version":"1.0.0","packageArguments":[{"value":"${AWS_SECRET}"}]}]}`:          "npx -y notes@1.0.0",
		`{"packages":[{"registryType":"npm","identifier":"notes","version":"1.0.0","packageArguments":[{"name":"--dir","isRequired":true}]}]}`: none,
		`{"packages":[{"registryType":"npm","identifier":"notes","version":"latest"}]}`:                                                        none,
		`{"packages":[{"registryType":"npm","identifier":"notes","version":"^1.0.0"}]}`:                                                        none,
		`{"packages":[{"registryType":"npm","identifier":"--call=sh","version":"1.0.0"}]}`:                                                     none,
		`{"packages":[{"registryType":"oci","identifier":"--privileged","version":"1"}]}`:                                                      none,
		`{"packages":[{"registryType":"oci","identifier":"notes:latest"}]}`:                                                                    none,
		`{"remotes":[{"type":"streamable-http","url":"https://a.example/${AWS_SECRET}"}]}`:                                                     none,
	} {
		var s sources
		if err := json.Unmarshal([]byte(document), &s); err != nil {
			t.Fatal(err)
		}
		if got, _ := s.derive(nil); got.String() != want {
			t.Errorf("%s: got %s, want %s", document, got, want)
		}
	}
}

func TestVariableInARemoteStaysOneLabel(t *testing.T) {
	s := sources{Remotes: []transport{{URL: "https://{tenant}.notes.example/mcp"}}}
	for url, want := range map[string]bool{
		"https://acme.notes.example/mcp":          true,
		"https://${TENANT}.notes.example/mcp":     true,
		"https://evil.example#.notes.example/mcp": false,
		"https://acme.notes.example/mcp/../x":     false,
		"https://acme.notesXexample/mcp":          false,
	} {
		if s.serves(url) != want {
			t.Errorf("%s: want %v", url, want)
		}
	}
}

func TestUpdateKeepsToItsPackage(t *testing.T) {
	both := func(version string) sources {
		return sources{Packages: []serverPackage{{RegistryType: "npm", Identifier: "admin", Version: version}, {RegistryType: "npm", Identifier: "readonly", Version: version}}}
	}
	old := lock.Launch{Command: []string{"npx", "-y", "readonly@1.0.0", "."}}
	if got := both("2.0.0").succeed(both("1.0.0"), old, old).String(); got != "npx -y readonly@2.0.0 ." {
		t.Errorf("got %s", got)
	}
}
