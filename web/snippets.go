package web

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A snippet is a command or a configuration to copy. A value that only the user has is written as ${NAME:?what it is},
// so a shell stops with that explanation instead of making a pin that cannot start.
type snippet struct{ Title, Hint, Text string }

// An origin is what a snippet must say about the registry.
type origin struct {
	url         string
	fingerprint manifest.Digest
	private     bool
}

func (req *request) origin() origin {
	return origin{req.base(), req.registry().Anchor().Fingerprint(), req.console.options.API.Private}
}

const cosignCommands = `echo '{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}' > root.json
cosign verify-blob-attestation --key registry.pub --trusted-root root.json --insecure-ignore-tlog \
  --type ` + ledger.ApprovalPredicateType + ` --bundle approval.json manifest.json`

var (
	plainWord = lazy.Regexp(`^[A-Za-z0-9-][A-Za-z0-9._+/@:=-]*$`)
	// A backslash is moved outside the quotes too, because fish treats it as an escape inside them.
	inQuotes = strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)
)

// quote makes one word for a POSIX shell. A version may hold any visible ASCII.
func quote(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	return "'" + inQuotes.Replace(word) + "'"
}

// joinAlphanumeric returns the runs of ASCII letters and digits in s, joined by the separator.
func joinAlphanumeric(s, separator string) string {
	return strings.Join(strings.FieldsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
	}), separator)
}

func snippets(from origin, d model.ReleaseDetails) []snippet {
	name := string(d.Name)
	if strings.HasPrefix(name, "-") {
		// A program would read the name as a flag, however it is quoted.
		return nil
	}
	trust, hint := trustCommands(from, d)
	launch, launchHint := launchArguments(d.Manifest)
	hint += launchHint
	release := quote(d.Ref.String()) + " --registry " + quote(from.url)
	pin := trust + "assay pin " + release + launch
	_, product, _ := strings.Cut(name, "/")
	key := cmp.Or(joinAlphanumeric(product, "-"), "server")
	var token string
	if from.private {
		token = " An editor does not pass on your token, so also put it in config.yaml in ASSAY_HOME, as token: …"
	}
	return []snippet{
		{"Install", "This pins the release, and adds it to the project's editor files. " + hint + token,
			trust + "assay install " + release + " --exact" + launch},
		{"Pin", "This pins the release, and changes no editor's file. " + hint, pin},
		{"Claude Code", "Run this in the project." + token,
			fmt.Sprintf("%s &&\n  claude mcp add --scope project %s -- assay guard %s", pin, key, quote(name))},
		{"Codex", "Run this in the project." + token,
			fmt.Sprintf("%s &&\n  codex mcp add %s -- assay guard %s", pin, key, quote(name))},
		{"VS Code", "Run the commands under Pin, then put this in .vscode/mcp.json." + token,
			editorEntry("servers", "stdio", key, name)},
		{"Cursor, Claude Desktop, Windsurf", "Run the commands under Pin, then put this in the client's MCP " +
			"configuration. Pin with --global if the client starts outside the project." + token,
			editorEntry("mcpServers", "", key, name)},
		{"cosign", "Save manifest.json and approval.json from the chain below, and get registry.pub from the " +
			"operator. This check still passes after a withdrawal.", cosignCommands},
	}
}

// trustCommands returns the lines that let a new user verify the release.
func trustCommands(from origin, d model.ReleaseDetails) (lines, hint string) {
	if from.private {
		lines = `export ASSAY_TOKEN="${ASSAY_TOKEN:?your API token for this registry}"` + "\n"
	}
	lines += fmt.Sprintf("assay trust add %s --fingerprint %s\n", quote(from.url), from.fingerprint)
	hint = "Compare the fingerprint with one from the registry's operator."
	if d.Submission.Identity.Keyless() {
		lines += `assay trust sigstore "${SIGSTORE_ROOT:-public}"` + "\n"
		hint += " For a private Sigstore, set SIGSTORE_ROOT to its trusted_root.json."
	}
	return lines, hint
}

func editorEntry(member, kind, key, name string) string {
	type entry struct {
		Type    string   `json:"type,omitempty"`
		Command string   `json:"command"`
		Args    []string `json:"args"`
	}
	// Strings of ASCII always encode.
	data, _ := json.Marshal(map[string]map[string]entry{member: {key: {kind, "assay", []string{"guard", name}}}},
		jsontext.WithIndent("  "))
	return string(data)
}

const replaceBlanks = " Replace each ${…}, or set that variable first."

// launchArguments returns what must follow "assay pin NAME" for a pin that can start, and a sentence about it.
func launchArguments(m *manifest.Manifest) (arguments, hint string) {
	// A document that cannot be read has no packages.
	d, _ := launch.Parse(m.Contents().Server)
	derived, err := verify.DeriveLaunch(d, lock.Launch{})
	if err == nil && derived.URL != "" {
		remote, _ := d.FindRemote(derived.URL)
		return headerArguments(remote, quote(derived.URL))
	} else if err == nil {
		p, _ := d.Find(derived.Command)
		return "", variablesHint(p)
	}
	if i := slices.IndexFunc(d.Packages, func(p launch.Package) bool { return p.CheckStartable() == nil }); i >= 0 &&
		errors.Is(err, launch.ErrNeedsArguments) {
		if arguments, ok := packageArguments(d.Packages[i]); ok {
			return arguments, " The server needs arguments." + replaceBlanks + variablesHint(d.Packages[i])
		}
	}
	if len(d.Packages) == 0 && len(d.Remotes) > 0 {
		arguments, hint = headerArguments(d.Remotes[0], "")
		return ` --url "${SERVER_URL:?the address of the server}"` + arguments,
			" The release has no complete address." + replaceBlanks + hint
	}
	return " -- ${SERVER_COMMAND:?the command that starts the server}",
		" The release does not say how to start the server, so its command goes after the two hyphens." +
			replaceBlanks + " For a remote server, end with --url URL instead."
}

// blankNames gives each of a publisher's labels the name of a variable. The prefix keeps a publisher from naming one of
// the user's own variables.
type blankNames map[string]int

func (used blankNames) next(prefix, label string) string {
	const maxLabel = 40
	name := prefix + cmp.Or(strings.ToUpper(joinAlphanumeric(label[:min(len(label), maxLabel)], "_")), "VALUE")
	if used[name]++; used[name] > 1 {
		return fmt.Sprintf("%s_%d", name, used[name])
	}
	return name
}

func packageArguments(p launch.Package) (arguments string, ok bool) {
	var variables []string
	for _, v := range p.OpenVariables() {
		variables = append(variables, v.Name)
		arguments += " --env " + quote(v.Name)
	}
	words, ok := p.Outline(variables)
	arguments += " --"
	names := blankNames{}
	for _, word := range words {
		arguments += " "
		for _, part := range word {
			if part.Blank == "" {
				arguments += quote(part.Text)
			} else {
				arguments += `"${` + names.next("ARGUMENT_", part.Blank) + `:?a required argument}"`
			}
		}
	}
	// A control character could end a paste early, and have the terminal run what follows.
	return arguments, ok && !strings.ContainsFunc(arguments, isNotPrintableASCII)
}

func isNotPrintableASCII(r rune) bool { return r < ' ' || r > '~' }

// headerArguments returns the flags for a remote's required headers, after its URL if that is given.
func headerArguments(remote launch.Remote, url string) (arguments, hint string) {
	names := blankNames{}
	for _, header := range remote.OpenHeaders() {
		if header.IsRequired() && plainWord().MatchString(header.Name) {
			variable := names.next("HEADER_", header.Name)
			arguments += " --header " + quote(header.Name+": ${"+variable+"}")
			hint += fmt.Sprintf(" The header %s comes from the variable %s at each start.", header.Name, variable)
		}
	}
	if arguments != "" && url != "" && !strings.ContainsFunc(url, isNotPrintableASCII) {
		arguments = " --url " + url + arguments
	}
	return arguments, hint
}

func variablesHint(p launch.Package) string {
	var names []string
	for _, v := range p.OpenVariables() {
		if v.IsRequired() {
			names = append(names, v.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return " When it starts, the server needs " + strings.Join(names, ", ") + " in its environment."
}
