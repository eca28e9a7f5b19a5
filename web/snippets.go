package web

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// A snippet is a command or a configuration to copy.
type snippet struct{ Title, Hint, Text string }

const cosignCommands = `echo '{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}' > root.json
cosign verify-blob-attestation --key registry.pub --trusted-root root.json --insecure-ignore-tlog \
  --type ` + ledger.ApprovalPredicateType + ` --bundle approval.json manifest.json`

var (
	plainWord = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+/@:-]*$`)
	// A backslash leaves the quotes too, since fish reads it as an escape inside them.
	inQuotes = strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)
	notInKey = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// quote makes one word for a POSIX shell. A version may hold any visible ASCII.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + inQuotes.Replace(word) + "'"
}

func snippets(base string, anchor ledger.Anchor, d model.ReleaseDetails) []snippet {
	name := string(d.Name)
	if strings.HasPrefix(name, "-") {
		// No quoting keeps a program from reading it as a flag.
		return nil
	}
	_, product, _ := strings.Cut(name, "/")
	key := strings.Trim(notInKey.ReplaceAllString(product, "-"), "-")
	if key == "" {
		key = "server"
	}
	config := func(member, kind string) string {
		type launch struct {
			Type    string   `json:"type,omitempty"`
			Command string   `json:"command"`
			Args    []string `json:"args"`
		}
		// Strings of ASCII always encode.
		data, _ := json.Marshal(map[string]map[string]launch{member: {key: {kind, "assay", []string{"guard", name}}}}, jsontext.WithIndent("  "))
		return string(data)
	}
	trust := fmt.Sprintf("assay trust add %s --fingerprint %s\n", quote(base), anchor.Fingerprint())
	hint := "Compare the fingerprint with one from the registry's operator. If the release names no package or remote, add -- and its command."
	if d.Submission.Identity.Issuer != "" {
		trust, hint = trust+"assay trust sigstore public\n", hint+" For a private Sigstore, give its trusted_root.json in place of public."
	}
	return []snippet{
		{"Pin", hint, trust + "assay pin " + quote(d.Ref.String())},
		{"cosign", "Save manifest.json and approval.json from the chain above, and get registry.pub from the operator. This passes also after a withdrawal.",
			cosignCommands},
		{"Install", "After trust add, this pins it and writes the editors' files of a project. With --global, your own.", "assay install " + quote(name)},
		{"Claude Code", "Run it in the project, after pinning.", fmt.Sprintf("claude mcp add --scope project %s -- assay guard %s", key, quote(name))},
		{"VS Code", "In .vscode/mcp.json", config("servers", "stdio")},
		{"Cursor, Claude Desktop, Windsurf", "In the client's MCP configuration. Pin with --global if it starts outside the project.", config("mcpServers", "")},
		{"Codex", "Run it after pinning.", fmt.Sprintf("codex mcp add %s -- assay guard %s", key, quote(name))},
	}
}
