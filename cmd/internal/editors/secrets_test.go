package editors

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

func commandOf(e Editor, words []string) *Server {
	return entry(e, string(must(json.Marshal(map[string]any{"command": words[0], "args": words[1:]}))))
}

// targetOf returns what the guard would start or reach, given the wrapped entry's variables.
func targetOf(tr *translation) capture.Target {
	var env lock.Environment
	return must(tr.launch.TargetIn(env.With(must(tr.vars.values(env))), ""))
}

// randomSecret returns a secret of several pieces, joined by characters that have a meaning somewhere.
func randomSecret(random *rand.Rand, joints string) (value string, pieces []string) {
	pick := func(from string) string { return string([]rune(from)[random.IntN(len([]rune(from)))]) }
	for i := range 1 + random.IntN(3) {
		piece := pick("abcxyz") + pick("QRSTUV") + pick("0123456789") + pick("klmnop") + pick("ABCD5678") + pick("efgh")
		if i > 0 || random.IntN(4) == 0 {
			value += pick(joints)
		}
		value, pieces = value+piece, append(pieces, piece)
	}
	return value, pieces
}

func TestNoPieceOfASecretReachesAPin(t *testing.T) {
	if testing.Short() {
		t.Skip("it tries many combinations")
	}
	const anyJoint, unquotedJoint = `/#?;&=:@+-_.,%$!{}"'\ é密`, `/#?=:@+-_.,%!é密`
	random := rand.New(rand.NewPCG(13, 4))
	for _, line := range []string{
		"x|§", "x|--anything|§", "x|--anything=§", "x|--config|§", "x|-z|§", "x|-p§", "x|--token|§", "x|--host|me:§",
		"x|-eNAME=§", "x|-Dname=§", "x|--env=NAME=§", "x|--header=X-T:§", "x|-H|X-T: §", "x|-HX-T:§", "x|NAME=§",
		"x|postgres://me:§@db/app", "x|https://me:§@a.example/mcp", "x|--db=redis://:§@db:6379", "x|me:§@db",
		"x|https://a.example/mcp?k=§;v=1", "x|https://a.example/§/mcp", "x|https://a.example/#§", "x|amqp://§@mq",
		"x|sqlserver://me:§@db;database=app", "x|jdbc:sqlserver://db;user=me;pwd=§", "x|Server=db;Key=§",
		`x|{"db": "postgres://me:§@db/app"}`, "x|--set|name=§", "env|NAME=§|x", "npx|-y|notes@1.0.0|§",
		"docker|run|-eNAME=§|img", "docker|run|--env|NAME=§|img", "docker|run|--label|§|img|§",
		"uvx|--index-url|https://me:§@a.example/simple|notes", "uvx|--from|git+https://me:§@a.example/x|notes",
		"sh|-c|NAME=¶ x --anything ¶ && y '¶'", "node|-e|require('./x').start('¶')", "x --anything ¶|a",
	} {
		for range 40 {
			joints := anyJoint
			if strings.Contains(line, "¶") {
				joints = unquotedJoint
			}
			value, pieces := randomSecret(random, joints)
			words := strings.Split(line, "|")
			for i := range words {
				words[i] = strings.NewReplacer("§", value, "¶", value).Replace(words[i])
			}
			tr, err := commandOf(ClaudeDesktop, words).translate("/project")
			if err != nil {
				t.Errorf("%q: %v", words, err)
				continue
			}
			pin := strings.ToLower(tr.launch.String())
			inPin := func(piece string) bool { return strings.Contains(pin, strings.ToLower(piece)) }
			if slices.ContainsFunc(pieces, inPin) {
				t.Errorf("%q: the pin has %s", words, tr.launch)
			}
			// Docker reads this value from its environment.
			if slices.Contains(tr.launch.Env, "NAME") && tr.vars.env["NAME"] == value {
				words[3] = "NAME"
			}
			// A program and its arguments in one string are split.
			words = append(strings.Fields(words[0]), words[1:]...)
			if got := targetOf(tr).Command; !slices.Equal(got, words) {
				t.Errorf("%q: the server would get %q", words, got)
			}
		}
	}
}

func TestAWeakSecretIsKnownByItsPlace(t *testing.T) {
	for line, value := range map[string]string{
		"x|--code|49381":                            "49381",
		"x|--profile|swordfish":                     "swordfish",
		"x|--name=correct-horse-battery":            "horse",
		"x|--host|swordfish":                        "swordfish",
		"x|--config|open.sesame":                    "sesame",
		"x|--set|db=swordfish":                      "swordfish",
		"npx|-y|x|--project|SwordFish":              "SwordFish",
		"docker|run|img|--network|swordfish":        "swordfish",
		"sh|-c|x --workspace swordfish":             "swordfish",
		"x|--db|admin:12345":                        "12345",
		"x|--database=root:test":                    "test",
		"x|https://a.example/token/swordfish/mcp":   "swordfish",
		"x|https://a.example/api-key/swordfish/sse": "swordfish",
	} {
		tr, err := command(ClaudeCode, line).translate("/project")
		if err != nil || strings.Contains(tr.launch.String(), value) {
			t.Errorf("%s: got %+v, %v", line, tr, err)
		}
	}
}

func TestAnOrdinaryEntryIsPinnedAsItIs(t *testing.T) {
	for _, line := range []string{
		"npx|-y|@modelcontextprotocol/server-filesystem|/Users/Ada/My Documents|./notes|~/src/k8s",
		"npx|-y|mcp-remote@latest|https://mcp.acme.example/v1/notes/mcp|--transport|http-only|--allow-http",
		"npx|--registry|https://npm.acme.example/|-p|@acme/x9f3k2-tools@2.0.0-rc.1|x9f3k2|serve|--port=8080",
		"npx|@playwright/mcp@0.0.41|--browser|firefox|--headless|--caps=vision,pdf",
		"uvx|--python|3.12|--from|acme-notes[all]>=2|notes2go|--local-timezone|Europe/Berlin",
		"uv|--directory|/srv/x9f3k2|run|--with|httpx|python|-m|x9f3k2.server|--log-level|DEBUG",
		"docker|run|-i|--rm|--network|none|-v|/srv/data:/data:ro|--mount|type=bind,src=/a,dst=/b|ghcr.io/a/x9f3k2:1.2",
		"podman|run|-i|-e|NOTES_TOKEN|-p|127.0.0.1:8080:80|localhost:5000/token-server|stdio|--host|db.acme.example",
		`C:\Program Files\nodejs\node.exe|--no-warnings|C:\x9f3k2\index.js|--region|eu-west-1|--no-auth|notes.db`,
		"docker|run|--name|notes|--platform|linux/amd64|--cap-drop=ALL|--network=backend|-v|notes:/data|img",
		"docker|run|--rm|-ie|NOTES_TOKEN|ghcr.io/a/x9f3k2:1.2",
		"java|-jar|x9f3k2-1.0.jar|--read-only", "cmd|/c|uvx|x9f3k2", "op|run|--|npx|-y|x9f3k2",
		"/opt/x9f3k2/bin/server",
		"bash|-lc|cd /srv/notes && exec ./x9f3k2 --stdio 2>/dev/null", "x|postgresql://localhost:5432/app",
	} {
		tr, err := command(ClaudeCode, line).translate("/project")
		if err != nil || strings.Join(tr.launch.Command, "|") != line {
			t.Errorf("%s: got %+v, %v", line, tr, err)
		}
	}
}

func TestWhatSelectsTheCodeStaysInThePin(t *testing.T) {
	for line, want := range map[string]string{
		"docker|run|-e|POSTGRES_PASSWORD=postgres|postgres": "docker run -e POSTGRES_PASSWORD postgres " +
			"(with POSTGRES_PASSWORD)",
		"npx|-y|secret-token-key|swordfish":             "npx -y secret-token-key ${S_ARGUMENT}",
		"uvx|--from|git+https://me:pw@a.example/x@v1|x": "uvx --from git+https://${S_LOGIN}@a.example/x@v1 x",
		"sh|-c|KEY='a b' npx -y notes ${UNEXPANDED}":    `sh -c "KEY=${S_KEY} npx -y notes ${S_ARGUMENT}"`,
		"npx|--odd|value|notes":                         errUnclearCode.Error(),
		"npx|ghp_k9Qw2Zr7k9Qw2Zr7":                      errSecretInCode.Error(),
	} {
		tr, err := command(ClaudeDesktop, line).translate("/project")
		if err != nil && err.Error() != want || err == nil && tr.launch.String() != want {
			t.Errorf("%s: got %+v, %v", line, tr, err)
		}
	}
}

func TestWhatTheCatalogPublishesStaysInThePin(t *testing.T) {
	const document = `{"packages": [{"registryType": "npm", "identifier": "notes", "version": "2.0.0",
		"packageArguments": [{"type": "positional", "value": "x9f3k2"}]}]}`
	tr := must(command(ClaudeCode, "npx|notes|x9f3k2|swordfish").translate("/project"))
	m, _ := tr.matchPublished([]byte(document))
	if got := m.launch.String(); got != "npx -y notes@2.0.0 x9f3k2 ${S_ARGUMENT_2}" {
		t.Errorf("got %s", got)
	}
}

func FuzzTranslate(f *testing.F) {
	f.Add("sh|-c|A='b c' npx -y x https://u:p@h/a?b=c")
	f.Add("node|-e|require('a')|${A}|\U000F0001")
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Split(strings.ToValidUTF8(line, "?"), "|")
		// The entry's variables change for docker, cmd is left out before npx, and no variable holds a null.
		if name := launch.ProgramName(words[0]); name == "docker" || name == "cmd" || strings.Contains(line, "\x00") {
			return
		}
		if tr, err := commandOf(ClaudeDesktop, words).translate("/project"); err == nil {
			if got := targetOf(tr).Command; !slices.Equal(got, words) {
				t.Errorf("%q: the server would get %q", words, got)
			}
		}
	})
}
