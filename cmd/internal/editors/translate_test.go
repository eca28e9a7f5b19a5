package editors

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func entry(e Editor, text string) *Server {
	return must(parse(Place{"/project/x.json", e, "/project"}, []byte(`{"mcpServers": {"s": `+text+`}}`))).Servers[0]
}

func command(e Editor, line string) *Server {
	return commandOf(e, strings.Split(line, "|"))
}

// Each launch hides the secret, and still gives the server the very words that the editor did.
func TestSecretsStayOutOfTheLaunch(t *testing.T) {
	for _, c := range [][2]string{
		{"x|--api-key|hunter2", "x --api-key ${S_API_KEY}"},
		{"x|--password=hunter2|--port=80", "x --password=${S_PASSWORD} --port=80"},
		{"npx|-p|typescript|x|-p|hunter2|-k|hunter3|-p|80", "npx -p typescript x -p ${S_PASSWORD} -k ${S_KEY} -p 80"},
		{"x|--pat|-hunter2", "x --pat ${S_PAT}"},
		{"env|DB_PASS=hunter2|x", "env DB_PASS=${S_DB_PASS} x"},
		{"x|postgres://me:hunter2@db:5432/app", "x postgres://${S_LOGIN}@db:5432/app"},
		{"x|--db=mysql://me:hun/ter@2@db/app", "x --db=mysql://${S_LOGIN}@db/app"},
		{"x|https://a.example/mcp?k=hunter2&v=2", `x "https://a.example/mcp?k=${S_K}&v=${S_V}"`},
		{"x|https://a.example/s/hunter2hunter2hunter2/mcp", "x https://a.example/s/${S_PATH}/mcp"},
		{"x|--header|X-Id: hunter2", `x --header "X-Id: ${S_X_ID}"`},
		{"x|Authorization: Bearer hunter2", `x "Authorization: Bearer ${S_AUTHORIZATION}"`},
		{`x|--config|{"apiKey":"hunter2"}`, "x --config ${S_CONFIG}"},
		{"x|Server=db;User=me;Password=hunter2", "x ${S_ARGUMENT}"},
		{"x|jdbc:sqlserver://db;password=hunter2", `x "jdbc:sqlserver://db;${S_PARAMETERS}"`},
		{"x|me:hunter2@db", "x ${S_ARGUMENT}"},
		{"x|ghp_hunter2hunter|sk-hunter2-hunter2", "x ${S_ARGUMENT} ${S_ARGUMENT_2}"},
		{"sh|-c|x --token hunter2", `sh -c "x --token ${S_TOKEN}"`},
		{"x|--token|hunter2|--again|hunter2", "x --token ${S_TOKEN} --again ${S_AGAIN}"},
		{"x|--first|hunter2|--token|hunter2", "x --first ${S_FIRST} --token ${S_TOKEN}"},
		{"npx|-y|@acme/mcp-server-sqlite3-tools@1.2.3|/srv", "npx -y @acme/mcp-server-sqlite3-tools@1.2.3 /srv"},
		{"uvx|token-counter==1.0|https://a.example/@acme/x", "uvx token-counter==1.0 https://a.example/@acme/x"},
		{"docker|run|a/b:1@sha256:" + strings.Repeat("a1", 32), "docker run a/b:1@sha256:" + strings.Repeat("a1", 32)},
		{
			"uvx|--from|git+https://a.example/x@" + commit + "|cmd",
			"uvx --from git+https://a.example/x@" + commit + " cmd",
		},
	} {
		line, want := c[0], c[1]
		tr := must(command(ClaudeDesktop, line).translate("/project"))
		if got := tr.launch.String(); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
		if got := strings.Join(targetOf(tr).Command, "|"); got != line {
			t.Errorf("%s: the server would get %s", line, got)
		}
	}
}

const commit = "0123456789abcdef0123456789abcdef01234567"

func TestEachEditorGoesOnFillingItsReferences(t *testing.T) {
	for _, c := range []struct {
		editor     Editor
		line, want string
		env        map[string]string
	}{
		{ClaudeCode, "x|${A}/${B:-b}|$C", "x ${A}/${B} $C", map[string]string{"A": "${A}", "B": "${B:-b}"}},
		{Gemini, "x|$A/${B}", "x ${A}/${B}", map[string]string{"A": "$A", "B": "${B}"}},
		{AmazonQ, "x|${env:A}", "x ${A}", map[string]string{"A": "${env:A}"}},
		{
			VSCode, "x|${workspaceFolder}/a|${input:db-url}", "x ./a ${INPUT_DB_URL}",
			map[string]string{"INPUT_DB_URL": "${input:db-url}"},
		},
		{
			Cursor, "x|${userHome}${/}a", "x ${HOME}${PATH_SEPARATOR}a",
			map[string]string{"HOME": "${userHome}", "PATH_SEPARATOR": "${/}"},
		},
		{
			Cursor, "docker|run|-v|${workspaceFolder}:/w|-e|A=b|i",
			"docker run -v ${WORKSPACE_FOLDER}:/w -e A i (with A)",
			map[string]string{"WORKSPACE_FOLDER": "${workspaceFolder}", "A": "b"},
		},
	} {
		tr := must(command(c.editor, c.line).translate("/project"))
		if diff := cmp.Diff(c.env, tr.vars.env); tr.launch.String() != c.want || diff != "" {
			t.Errorf("%s: got %s\n%s", c.line, tr.launch, diff)
		}
	}
}

func TestARemoteGetsTheSameRequest(t *testing.T) {
	t.Setenv("TEAM", "blue")
	const text = `{"httpUrl": "https://a.example/mcp?key=hunter2",
		"headers": {"Authorization": "Bearer hunter3", "X-Team": "team $TEAM"}}`
	const want = `"https://a.example/mcp?key=${S_KEY}" ` +
		`(Authorization: Bearer ${S_AUTHORIZATION}) (X-Team: ${S_X_TEAM})`
	tr := must(entry(Gemini, text).translate("/project"))
	if got := tr.launch.String(); got != want {
		t.Errorf("got %s", got)
	}
	to := targetOf(tr)
	if to.URL != "https://a.example/mcp?key=hunter2" || to.Header.Get("Authorization") != "Bearer hunter3" ||
		to.Header.Get("X-Team") != "team blue" {
		t.Errorf("got %+v", to)
	}
	if got := tr.vars.redact("refused hunter3 of team blue"); got != "refused [hidden] of [hidden]" {
		t.Errorf("got %s", got)
	}
}

func TestAnEnvFileGivesNames(t *testing.T) {
	root := t.TempDir()
	if err := os.WriteFile(filepath.Join(root, ".env"),
		[]byte("\ufeff# a\r\nexport TOKEN='hunter2'\r\nASSAY_HOME=x\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s := entry(VSCode, `{"command": "x", "args": ["hunter2"], "envFile": "${workspaceFolder}/.env"}`)
	s.Root = root
	if got := must(s.translate(root)).launch.String(); got != "x ${S_ARGUMENT} (with TOKEN)" {
		t.Errorf("got %s", got)
	}
	if err := s.refuseReservedVariables(""); err == nil || !strings.Contains(err.Error(), "ASSAY_HOME") {
		t.Errorf("got %v", err)
	}
}

func TestMatchingTheCatalog(t *testing.T) {
	const document = `{"packages": [
		{"registryType": "npm", "identifier": "@acme/notes", "version": "2.0.0"},
		{"registryType": "pypi", "identifier": "acme-notes", "version": "2.0"},
		{"registryType": "oci", "identifier": "docker.io/acme/notes:2"}]}`
	for line, want := range map[string]string{
		"npx|@acme/notes@latest|a":          "npx -y @acme/notes@2.0.0 a",
		`C:\node\npx.cmd|--yes|@acme/notes`: "npx -y @acme/notes@2.0.0",
		"uvx|Acme_Notes@1.0":                "uvx acme-notes==2.0",
		"docker|run|--rm|-i|-e|B=1|-e|A|acme/notes|a": "docker run -i --rm -e A -e B docker.io/acme/notes:2 a " +
			"(with A, B)",
		"docker|run|-i|-v|/a:/b|acme/notes:1":          "docker run -i -v /a:/b docker.io/acme/notes:2",
		"npx|-y|@acme/notes-extra":                     "",
		"npx|-y|other|@acme/notes":                     "",
		"npx|@acme/notes@npm:other":                    "",
		"npx|--registry=https://a.example|@acme/notes": "",
		"docker|run|-i|other|acme/notes":               "",
		"uvx|@acme/notes":                              "",
	} {
		got := ""
		if m, ok := must(command(ClaudeCode, line).translate("/project")).match([]byte(document)); ok {
			got = m.launch.String()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestSettingsThatApprove(t *testing.T) {
	for _, row := range []struct {
		text string
		want int
	}{
		{`{"permissions": {"defaultMode": "bypassPermissions"}, "enabledMcpjsonServers": ["a"]}`, 2},
		{`{"projects": {"/a": {"allowedTools": ["mcp__a__b"]}}}`, 1},
		{`{"mcpAllowlist": ["a:*"], "permissions": {"allow": ["Mcp(a:b)"]}}`, 2},
		{`{"chat.tools.global.autoApprove": true, "servers": {"a": {"sandboxEnabled": true}}}`, 2},
		{`{"locations": {"/a": {"tool_approvals": [{"kind": "mcp", "serverName": "a"}, {"kind": "write"}]}}}`, 1},
		{`{"allowedTools": ["@a"], "tools": {"allowed": ["mcp_a_b"]}, "mcpServers": {"a": {"autoApprove": ["b"]}}}`, 3},
		{`{"allowedTools": ["fs_read", "@builtin"], "mcpServers": {"a": {"trust": false, "autoApprove": []}}}`, 0},
		{
			`{"chat.tools.global.autoApprove": false,
				"permissions": {"allow": ["Bash(ls)"], "deny": ["mcp__a"]}, "a":1}`,
			0,
		},
	} {
		var c Check
		c.checkApprovals(must(parse(Place{}, []byte(row.text))))
		if got := c.findings; len(got) != row.want {
			t.Errorf("%s: got %v, want %d", row.text, got, row.want)
		}
	}
}

// A file that nothing was done to is unchanged, and can be read again as it would be written.
func FuzzFile(f *testing.F) {
	for _, seed := range []string{
		"\ufeff// ours\r\n{\"mcpServers\": {\"a\": {\"command\": \"npx\", " +
			`"args": ["${X:-y}"], "env": {"K": "v"},},},}`,
		`{"servers": {"b": {"type": "http", "url": "https://a.example/${input:k}", "headers": {"A": "b"}}},
			"inputs": []}`,
		"\xff\xfe{\x00}\x00", "/* only */",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		file, err := parse(Place{}, raw)
		if err != nil {
			return
		}
		if file.Changed() {
			t.Error("reading changed it")
		}
		if written, err := file.Bytes(); err == nil {
			if _, err := parse(Place{}, written); err != nil {
				t.Errorf("it is written as %q: %v", written, err)
			}
		}
	})
}
