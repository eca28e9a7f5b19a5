package test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestEachPersonHasTheirOwnDataFolder(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	u := rig.NewUser(t)
	u.Env = append(u.Env, "MEMORY_FILE_PATH=/run/assay/home/memory.jsonl")
	script := must(filepath.EvalSymlinks(rig.NPM(t, "mcp-server-memory")))
	modules, _, _ := strings.Cut(script, "/@modelcontextprotocol/")
	u.Assay(
		"pin",
		"memory",
		"--unsigned",
		"--yes",
		"--read",
		modules,
		"--env",
		"MEMORY_FILE_PATH",
		"--",
		"node",
		script,
	)
	issuer := newGatewayIssuer(t)
	url := issuer.start(t, u)
	entities := map[string]any{
		"entities": []any{map[string]any{"name": "Private", "entityType": "x", "observations": []string{}}},
	}
	contains(t, callText(t, issuer.connect(t, url, "ada", ""), "memory.create_entities", entities), "Private")
	graphOf := func(person string) string {
		return callText(t, issuer.connect(t, issuer.start(t, u), person, ""), "memory.read_graph", struct{}{})
	}
	contains(t, graphOf("ada"), "Private")
	if got := graphOf("bob"); strings.Contains(got, "Private") || !strings.Contains(got, "entities") {
		t.Errorf("Bob reads %s", got)
	}
}

// A legacySession speaks to an endpoint without an SDK, which would cancel a call that it gives up.
type legacySession struct{ url, id string }

func openLegacySession(t *testing.T, url string) (legacySession, error) {
	s := legacySession{url: url}
	resp, err := s.post(
		t.Context(),
		"initialize",
		`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test"}}`,
	)
	if err != nil {
		return s, err
	}
	defer resp.Body.Close()
	if s.id = resp.Header.Get("Mcp-Session-Id"); s.id == "" {
		return s, fmt.Errorf("%s", must(io.ReadAll(resp.Body)))
	}
	return s, nil
}

func (s legacySession) post(ctx context.Context, method, params string) (*http.Response, error) {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	req := must(http.NewRequestWithContext(ctx, http.MethodPost, s.url, strings.NewReader(body)))
	req.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {s.id}}
	return http.DefaultClient.Do(req)
}

// scriptedServer answers a greeting and a list, and runs the script's own argument for a call.
const scriptedServer = `echo $$ >> started
while read -r line; do
	case $line in *'"id":'*) id=${line#*'"id":'}; id=${id%%[,\}]*};; *) continue;; esac
	case $line in
	*'"initialize"'*) body='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
	*'"tools/list"'*) body='"result":{"tools":[{"name":"work"}]}';;
	*'"tools/call"'*) . ./call.sh; continue;;
	*) body='"error":{"code":-32601,"message":"no"}';;
	esac
	echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$body}"
done
`

func pinScriptedServer(t *testing.T, onCall string) *rig.User {
	u := rig.NewUser(t)
	u.Write("server.sh", scriptedServer)
	u.Write("call.sh", onCall)
	u.Assay("pin", "jobs", "--unsigned", "--yes", "--protocol", legacyRevision, "--", "sh", "server.sh")
	u.Write("started", "")
	return u
}

func runningServers(u *rig.User) (n int) {
	for pid := range strings.FieldsSeq(u.Read("started")) {
		if _, err := os.Stat("/proc/" + pid); err == nil {
			n++
		}
	}
	return n
}

func TestManyLargeResultsOfSmallItemsFitIn512MB(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	const item, clients = `{"type":"text","text":"a"},`, 6
	u := pinScriptedServer(t, `printf '{"jsonrpc":"2.0","id":%s,' $id; cat result`)
	result := `"result":{"content":[` + strings.Repeat(
		item,
		30<<20/len(item),
	) + `{"type":"resource_link","uri":"a:b"}]}}` + "\n"
	u.Write("result", result)
	url := startAndReadURL(t, u.Command("sh", "-c", capped+"unset GOGC; exec assay gateway --listen 127.0.0.1:0"))
	var calls sync.WaitGroup
	for range clients {
		calls.Go(func() {
			resp, err := must(openLegacySession(t, url)).post(t.Context(), "tools/call", `{"name":"jobs.work"}`)
			if err != nil {
				t.Error(err)
				return
			}
			defer resp.Body.Close()
			_, err = io.CopyN(io.Discard, resp.Body, int64(len(result)-100))
			if end, _ := io.ReadAll(resp.Body); err != nil || !strings.Contains(string(end), "assay://jobs/a:b") {
				t.Errorf("%v, and the result ends in %s", err, end)
			}
		})
	}
	calls.Wait()
}

func TestProcessesOfAHungServerEndWhenTheirClientsGiveUp(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	for tool, command := range map[string][]string{"jobs.work": {"gateway"}, "work": {"guard", "jobs"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			u := pinScriptedServer(t, "echo > called; exec sleep 600")
			u.Write("called", "")
			url := startAndReadURL(
				t,
				u.Command("assay", append(command, "--listen", "127.0.0.1:0", "--timeout", "5s")...),
			)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			session := must(openLegacySession(t, url))
			go func() {
				if resp, err := session.post(ctx, "tools/call", `{"name":"`+tool+`"}`); err == nil {
					_, _ = io.Copy(io.Discard, resp.Body)
					_ = resp.Body.Close()
				}
			}()
			rig.Eventually(t, "the server has the call", func() bool { return u.Read("called") != "" })
			giveUp()
			rig.Eventually(t, "its process has ended", func() bool { return runningServers(u) == 0 })
		})
	}
}

func TestAClosedSessionFreesItsProcess(t *testing.T) {
	t.Parallel()
	u := pinScriptedServer(t, `echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":{}}"`)
	session := must(openLegacySession(t, startAndReadURL(t, u.Command("assay", "gateway", "--listen", "127.0.0.1:0"))))
	must(session.post(t.Context(), "tools/call", `{"name":"jobs.work"}`)).Body.Close() //nolint:bodyclose // It is closed.
	if n := runningServers(u); n != 1 {
		t.Fatalf("%d processes run", n)
	}
	req := must(http.NewRequestWithContext(t.Context(), http.MethodDelete, session.url, nil))
	req.Header.Set("Mcp-Session-Id", session.id)
	must(http.DefaultClient.Do(req)).Body.Close() //nolint:bodyclose // It is closed.
	rig.Eventually(t, "the process has ended", func() bool { return runningServers(u) == 0 })
}
