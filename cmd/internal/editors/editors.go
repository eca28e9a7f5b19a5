// Package editors reads and changes the files in which MCP clients keep their servers.
//
// [InProject] and [OfUser] find the files, and [Read] lists the servers of one; [List] does both.
// A change touches only the entries that it is about, and [Backups.Revert] takes it back.
// The files hold secrets, so no exported field and no error holds a value from one, apart from
// names. docs/editors.md lists the files and the rules.
package editors

import (
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

// An Editor is an MCP client.
type Editor string

// The editors.
const (
	ClaudeCode    Editor = "claude-code"
	ClaudeDesktop Editor = "claude-desktop"
	Cursor        Editor = "cursor"
	VSCode        Editor = "vscode"
	Copilot       Editor = "copilot"
	Gemini        Editor = "gemini"
	AmazonQ       Editor = "amazon-q"
)

// Names lists the editors, for help and errors.
const Names = "claude-code, claude-desktop, cursor, vscode, copilot, gemini, amazon-q"

// ParseEditor accepts one of [Names], also as its product is spelled, such as "VS Code" or "gemini-cli".
func ParseEditor(s string) (Editor, error) {
	letters := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	given := strings.TrimSuffix(letters(strings.ToLower(s)), "cli")
	for name := range strings.SplitSeq(Names, ", ") {
		if letters(name) == given || given == "claude" && Editor(name) == ClaudeCode {
			return Editor(name), nil
		}
	}
	return "", fmt.Errorf("%.40q is not an editor: want one of %s", s, Names)
}

const program = "assay"

// Argv returns the one command that stands for a server in every file and allowlist.
func Argv(name manifest.Name) ([]string, error) {
	if strings.HasPrefix(string(name), "-") {
		return nil, fmt.Errorf("%s cannot be guarded in an editor: a command line would read its name as a flag", name)
	}
	return []string{program, "guard", string(name)}, nil
}

// List returns the servers in the files of dir's repository and of this user,
// and an error for each file that cannot be read. home is ASSAY_HOME.
func List(dir, home string) (servers []*Server, errs []error) {
	places, err := InProject(dir, home)
	if err != nil {
		errs = append(errs, err)
	}
	for _, place := range append(places, OfUser()...) {
		f, err := Read(place)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		servers = append(servers, f.Servers...)
	}
	return servers, errs
}
