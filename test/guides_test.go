package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// shellBlocks returns the commands that a page of the manual shows.
func shellBlocks(t *testing.T, page string) (blocks []string) {
	text, err := os.ReadFile(filepath.Join(rig.Root(), page))
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// filesystemStandIn returns an npm registry with a small server under the name that the manual imports.
func filesystemStandIn(t *testing.T) *rig.NPMRegistry {
	npm := rig.NewNPMRegistry(t)
	files := map[string]string{"index.js": rig.NodeServer(`'files'`)}
	npm.Publish(rig.NPMPackage{Name: "@modelcontextprotocol/server-filesystem", Version: "2026.8.31", Files: files})
	return npm
}

// TestGuides has three people follow their guides against one registry. Their npx starts the installed package.
func TestGuides(t *testing.T) {
	t.Parallel()
	bash, server := rig.Tool(t, "bash"), rig.NPM(t, "mcp-server-filesystem")
	r := rig.NewRegistry(t)
	npm := filesystemStandIn(t)
	admin := rig.NewUser(t)
	admin.Use(r)
	newcomer := func() *rig.User {
		u := rig.NewUser(t)
		u.Write("npx.sh", "#!/bin/sh\nshift 2\nexec '"+server+"' \"$@\"\n")
		u.Write("notes.sh", "#!/bin/sh\nexec fakeserver tools.json\n")
		u.Write("tools.json", `{"tools": [{"name": "search", "description": "Search the notes."}]}`)
		u.Exits(0, bash, "-ec", "mkdir .git bin; install npx.sh bin/npx; install notes.sh notes-server")
		own := t.TempDir()
		u.Env = append(u.Env, npm.Env()...)
		u.Env = append(
			u.Env,
			"HOME="+own,
			"XDG_CONFIG_HOME="+own,
			"FINGERPRINT="+r.Fingerprint,
			"ASSAY_KEY_PASSWORD=a password",
			"PATH="+filepath.Join(u.Dir, "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"),
		)
		return u
	}
	// After a block that has one of the words, the admin does their part.
	follow := func(u *rig.User, guide string, adminsPart map[string]string) (printed string) {
		var exports string
		for _, block := range shellBlocks(t, "docs/guides/"+guide+".md") {
			block = strings.ReplaceAll(block, "https://mcp.acme.example", r.URL)
			printed += u.Exits(0, bash, "-ec", exports+block).Stdout
			exports += regexp.MustCompile(`(?m)^export .*\n`).FindString(block)
			for words, command := range adminsPart {
				if strings.Contains(block, words) {
					admin.Assay(strings.Fields(command)...)
				}
			}
		}
		return printed
	}

	curator := newcomer()
	curator.Env = append(curator.Env, "ASSAY_TOKEN="+r.Token)
	follow(curator, "curator", nil)
	contains(t, curator.Read("managed-settings.json"), "io.modelcontextprotocol/filesystem")
	contains(t, curator.Read("client-trust.json"), `"bound_launches": true`)

	printed := follow(
		newcomer(),
		"publisher",
		map[string]string{
			"publisher request": "publisher approve acme",
			"assay scan":        "review approve com.acme/notes@1.0.0",
		},
	)
	contains(t, printed, "): approved", "would be approved")

	developer := newcomer()
	const before = `{"mcpServers": {"files": {"command": "npx", ` +
		`"args": ["-y", "@modelcontextprotocol/server-filesystem", "."]}}}`
	developer.Write(".mcp.json", before)
	contains(t, follow(developer, "developer", nil), "ok   io.modelcontextprotocol/filesystem: 2026.8.31 starts",
		"ok   com.acme/notes: 1.0.0 starts")
	if after := developer.Read(".mcp.json"); after != before {
		t.Errorf("the editor's file ends as %s", after)
	}
}
