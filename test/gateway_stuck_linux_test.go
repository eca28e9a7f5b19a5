package test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// scriptedServer has one tool, "work". For each request it first runs NAME.sh, which may wait, or answer by itself.
const scriptedServer = `echo $$ >> $1.started
answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$1}"; }
await() { until [ -e $1 ]; do sleep 0.1; done; }
tools='"capabilities":{"tools":{}},"serverInfo":{"name":"scripted","version":"1"}'
while read -r line; do
	case $line in *'"id":'*) id=${line#*'"id":'}; id=${id%%[,\}]*};; *) continue;; esac
	method=${line#*'"method":"'}; method=${method%%\"*}
	echo $method >> $1.asked
	. ./$1.sh
	case $2:$method in
	2025*:initialize) answer '"result":{"protocolVersion":"2025-11-25",'"$tools}";;
	2026*:server/discover) answer '"result":{"supportedVersions":["2026-07-28"],'"$tools}";;
	*:tools/list) answer '"result":{"tools":[{"name":"work"}]}';;
	*:tools/call) answer '"result":{"content":[{"type":"text","text":"done"}]}';;
	*) answer '"error":{"code":-32601,"message":"no"}';;
	esac
done
`

const hangOnCall = `[ $method != tools/call ] || exec sleep 600`

// A scripted is a pinned [scriptedServer].
type scripted struct {
	user *rig.User
	name string
}

func pinScripted(u *rig.User, name, revision, onRequest string) scripted {
	u.Write("server.sh", scriptedServer)
	u.Write(name+".sh", "")
	u.Assay("pin", name, "--unsigned", "--yes", "--protocol", revision, "--", "sh", "server.sh", name, revision)
	u.Write(name+".sh", onRequest)
	u.Write(name+".started", "")
	u.Write(name+".asked", "")
	return scripted{u, name}
}

func (s scripted) processes() (n int) {
	for pid := range strings.FieldsSeq(s.user.Read(s.name + ".started")) {
		if _, err := os.Stat("/proc/" + pid); err == nil {
			n++
		}
	}
	return n
}

func (s scripted) awaitCalls(n int) {
	rig.Eventually(s.user.T, s.name+" has the calls", func() bool {
		return strings.Count(s.user.Read(s.name+".asked"), "tools/call") >= n
	})
}

// A plainClient speaks to an endpoint without an SDK, which would cancel a call that it gives up.
type plainClient struct {
	t *testing.T
	// session is empty in the stateless era.
	url, session string
}

func connectPlainly(t *testing.T, url, revision string) plainClient {
	c := plainClient{t: t, url: url}
	if revision == modernRevision {
		return c
	}
	const hello = `{"jsonrpc":"2.0","id":0,"method":"initialize",` +
		`"params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test"}}}`
	resp, err := http.Post(url, "application/json", strings.NewReader(hello))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if c.session = resp.Header.Get("Mcp-Session-Id"); c.session == "" {
		t.Fatalf("%s", must(io.ReadAll(resp.Body)))
	}
	return c
}

// post copies the answer to out. The tool is empty for a list.
func (c plainClient) post(ctx context.Context, method, tool string, out io.Writer) {
	params := fmt.Sprintf(`"name":%q`, tool)
	header := http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {c.session}}
	if c.session == "" {
		params += `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
			`"io.modelcontextprotocol/clientCapabilities":{}}`
		header["Mcp-Protocol-Version"], header["Mcp-Method"] = []string{modernRevision}, []string{method}
		header["Mcp-Name"] = []string{tool}
	}
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"method":%q,"params":{%s}}`, rand.Text(), method, params)
	req := must(http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader(body)))
	req.Header = header
	resp, err := http.DefaultClient.Do(req)
	if err == nil {
		defer resp.Body.Close()
		_, err = io.Copy(out, resp.Body)
	}
	if err != nil && ctx.Err() == nil {
		c.t.Error(err)
	}
}

func (c plainClient) ask(method, tool string) string {
	var answer strings.Builder
	c.post(c.t.Context(), method, tool, &answer)
	return answer.String()
}

func (c plainClient) list() string            { return c.ask("tools/list", "") }
func (c plainClient) call(tool string) string { return c.ask("tools/call", tool) }

// callInBackground returns a function that hangs up.
func (c plainClient) callInBackground(tool string) (giveUp func()) {
	ctx, giveUp := context.WithCancel(c.t.Context())
	go c.post(ctx, "tools/call", tool, io.Discard)
	return giveUp
}

func serveHTTP(t *testing.T, u *rig.User, args ...string) string {
	return startAndReadURL(t, u.Command("assay", append(args, "--listen", "127.0.0.1:0")...))
}

// The cases mostly wait for the product's own time limits, so they run at once, and not in turns with other tests.
func TestOneStuckServerStopsNoOther(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	var cases sync.WaitGroup
	run := func(name string, test func(*testing.T)) { cases.Go(func() { t.Run(name, test) }) }
	for _, revision := range []string{legacyRevision, modernRevision} {
		run("hung behind the gateway in "+revision, func(t *testing.T) {
			testHungServerIsReplaced(t, revision, "jobs.work", "gateway")
		})
		run("hung behind the guard in "+revision, func(t *testing.T) {
			testHungServerIsReplaced(t, revision, "work", "guard", "jobs")
		})
	}
	run("silent and slow", testLateServersAreListedWhenReady)
	run("waiting for a person", testWaitingServerGetsItsTime)
	run("shares", testEachServerKeepsToItsShare)
	cases.Wait()
}

func testHungServerIsReplaced(t *testing.T, revision, tool string, command ...string) {
	u := rig.NewUser(t)
	jobs := pinScripted(u, "jobs", revision, hangOnCall)
	url := serveHTTP(t, u, append(command, "--timeout", "8s")...)
	giveUp := connectPlainly(t, url, revision).callInBackground(tool)
	jobs.awaitCalls(1)
	giveUp()
	rig.Eventually(t, "the process has ended", func() bool { return jobs.processes() == 0 })
	u.Write("jobs.sh", "")
	contains(t, connectPlainly(t, url, revision).call(tool), "done")
}

func testLateServersAreListedWhenReady(t *testing.T) {
	u := rig.NewUser(t)
	pinScripted(u, "healthy", legacyRevision, "")
	pinScripted(u, "silent", legacyRevision, `[ $method = initialize ] || await go`)
	slow := pinScripted(u, "slow", legacyRevision, `await go`)
	// The first list takes ten seconds, so the slow server's start takes longer than the timeout.
	url := serveHTTP(t, u, "gateway", "--timeout", "9s")
	lists := func(want int) func() bool {
		return func() bool { return strings.Count(connectPlainly(t, url, legacyRevision).list(), ".work") == want }
	}
	rig.Eventually(t, "one server is listed", lists(1))
	contains(t, connectPlainly(t, url, legacyRevision).call("healthy.work"), "done")
	first, _, _ := strings.Cut(u.Read("slow.started"), "\n")
	u.Write("go", "")
	rig.Eventually(t, "all are listed", lists(3))
	rig.Eventually(t, "the slow server has one process", func() bool { return slow.processes() == 1 })
	if _, err := os.Stat("/proc/" + first); err != nil {
		t.Error("the slow server's start was not waited for")
	}
}

func testWaitingServerGetsItsTime(t *testing.T) {
	u := rig.NewUser(t)
	// Whole seconds are cut off, so this is more than nine seconds after the first round.
	pinScripted(u, "approval", modernRevision, `if [ $method = tools/call ]; then
		now=$(date +%s); began=${began:-$now}
		if [ $((now - began)) -lt 10 ]; then
			answer '"result":{"resultType":"input_required","requestState":"waiting"}'
			continue
		fi
	fi`)
	contains(t, connectPlainly(t, serveHTTP(t, u, "gateway"), legacyRevision).call("approval.work"), "done")
}

func testEachServerKeepsToItsShare(t *testing.T) {
	u := rig.NewUser(t)
	hung, healthy := pinScripted(u, "hung", legacyRevision, hangOnCall), pinScripted(u, "healthy", legacyRevision, "")
	url := serveHTTP(t, u, "gateway", "--max-connections", "4", "--timeout", "10m")
	connect := func() plainClient { return connectPlainly(t, url, legacyRevision) }

	giveUp := connect().callInBackground("hung.work")
	connect().callInBackground("hung.work")
	hung.awaitCalls(2)
	first := connect()
	contains(t, first.call("hung.work"), "max-connections")
	contains(t, first.call("healthy.work"), "done")

	// A client that gives up leaves its place to another, long before the timeout.
	giveUp()
	u.Write("hung.sh", "")
	rig.Eventually(t, "the place is free", func() bool { return strings.Contains(first.call("hung.work"), "done") })

	// Two more sessions need the first one's process. That session is told so once, and its call is not sent.
	contains(t, connect().call("healthy.work"), "done")
	contains(t, connect().call("healthy.work"), "done")
	contains(t, first.call("healthy.work"), "has lost whatever it remembered")
	contains(t, first.call("healthy.work"), "done")
	if calls := strings.Count(u.Read("healthy.asked"), "tools/call"); calls != 4 {
		t.Errorf("the server got %d calls", calls)
	}

	rig.Eventually(t, "the evicted processes have ended", func() bool { return healthy.processes() == 2 })
	req := must(http.NewRequestWithContext(t.Context(), http.MethodDelete, url, nil))
	req.Header.Set("Mcp-Session-Id", first.session)
	must(http.DefaultClient.Do(req)).Body.Close() //nolint:bodyclose // It is closed.
	rig.Eventually(t, "the closed session's process has ended", func() bool { return healthy.processes() == 1 })
}

// A tailWriter counts bytes, and keeps the last of them.
type tailWriter struct {
	size int
	tail []byte
}

func (w *tailWriter) Write(p []byte) (int, error) {
	w.size += len(p)
	w.tail = append(w.tail[max(0, len(w.tail)-100):], p...)
	return len(p), nil
}

func TestManyLargeResultsOfSmallItemsFitIn512MB(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	const item, clients = `{"type":"text","text":"a"},`, 6
	u := rig.NewUser(t)
	pinScripted(u, "jobs", legacyRevision,
		`if [ $method = tools/call ]; then printf '{"jsonrpc":"2.0","id":%s,' $id; cat result; continue; fi`)
	items := strings.Repeat(item, 30<<20/len(item))
	u.Write("result", `"result":{"content":[`+items+`{"type":"resource_link","uri":"a:b"}]}}`+"\n")
	url := startAndReadURL(t, u.Command("sh", "-c", capped+"unset GOGC; exec assay gateway --listen 127.0.0.1:0"))
	var calls sync.WaitGroup
	for range clients {
		client := connectPlainly(t, url, legacyRevision)
		calls.Go(func() {
			var answer tailWriter
			client.post(t.Context(), "tools/call", "jobs.work", &answer)
			if answer.size < len(items) || !bytes.Contains(answer.tail, []byte("assay://jobs/a:b")) {
				t.Errorf("the answer has %d bytes, and ends in %.200s", answer.size, answer.tail)
			}
		})
	}
	calls.Wait()

	// An object with millions of keys is past a limit, and has to be refused without remembering them all.
	var keys strings.Builder
	for i := 0; keys.Len() < 30<<20; i++ {
		fmt.Fprintf(&keys, `"%x":1,`, i)
	}
	u.Write("result", `"result":{`+keys.String()+`"content":[]}}`+"\n")
	for range 2 {
		client := connectPlainly(t, url, legacyRevision)
		calls.Go(func() { contains(t, client.call("jobs.work"), "more than the limit of 100000 keys") })
	}
	calls.Wait()
}
