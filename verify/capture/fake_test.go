package capture

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

// A request is one message to a fake server, and the means to answer it.
type request struct {
	mcp.Message
	out io.Writer
	in  *bufio.Scanner
}

func (r request) modern() bool { return strings.Contains(string(r.Params), mcp.MetaVersion) }

func (r request) say(line string) { fmt.Fprintln(r.out, line) }

func (r request) result(result string) {
	r.say(`{"jsonrpc":"2.0","id":` + string(r.ID) + `,"result":` + result + `}`)
}

func (r request) fail(code int, message string) {
	r.say(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"%s"}}`, r.ID, code, message))
}

// ask sends a request of the server's own, and returns the answer.
func (r request) ask(method string) string {
	r.say(`{"jsonrpc":"2.0","id":"own","method":"` + method + `"}`)
	r.in.Scan()
	return r.in.Text()
}

// A fake is an honest legacy server with one tool, but for the methods that it names.
// The key "*" stands for the methods that such a server does not know.
type fake map[string]func(request)

func (f fake) handle(r request) {
	switch {
	case !r.IsRequest():
	case f[r.Method] != nil:
		f[r.Method](r)
	case r.Method == mcp.MethodInitialize:
		r.result(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"fake"}}`)
	case r.Method == "tools/list":
		r.result(tool("a"))
	case f["*"] != nil:
		f["*"](r)
	default:
		r.fail(mcp.CodeMethodNotFound, "Method not found")
	}
}

func serveFake(name string) {
	in := bufio.NewScanner(os.Stdin)
	for in.Scan() {
		m, err := mcp.Decode(in.Bytes())
		if err != nil {
			panic(err)
		}
		fakes[name].handle(request{Message: m, out: os.Stdout, in: in})
	}
	if stay := fakes[name]["EOF"]; stay != nil {
		stay(request{})
	}
}

func tool(name string) string { return `{"tools":[{"name":"` + name + `"}]}` }

func gives(result string) func(request) { return func(r request) { r.result(result) } }

func says(line string) func(request) { return func(r request) { r.say(line) } }

func fails(code int) func(request) { return func(r request) { r.fail(code, `no\u001b[2J`) } }

func ignores(request) {}

// hangs outlasts every test, but not by much if a test does leave it behind.
func hangs(request) { time.Sleep(time.Minute) }

func exits(request) { os.Exit(3) }

func discovers(r request) {
	r.result(`{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"resultType":"complete"}`)
}

func byEra(legacy, modern func(request)) func(request) {
	return func(r request) {
		if r.modern() {
			modern(r)
		} else {
			legacy(r)
		}
	}
}

// calls counts within one server process.
var calls int

func count() string {
	calls++
	return fmt.Sprint(calls)
}

var twoFaces = byEra(gives(tool("old")), gives(tool("new")))

var fakes = map[string]fake{
	"honest":    {},
	"two faces": {mcp.MethodDiscover: discovers, "tools/list": twoFaces},
	"modern only": {mcp.MethodDiscover: discovers, "tools/list": twoFaces,
		mcp.MethodInitialize: fails(mcp.CodeUnsupportedVersion)},
	"ignores the unknown": {"*": ignores},
	"exits on unknown":    {"*": exits},
	"empty for unknown":   {"*": gives(`{}`)},
	"fails the unknown":   {"*": fails(-32603)},
	"slow start": {"tools/list": twoFaces, mcp.MethodDiscover: func(r request) {
		time.Sleep(1300 * time.Millisecond)
		discovers(r)
	}},
	"discovers late": discoversLate(),
	"undeclared":     {"prompts/list": gives(`{"prompts":[{"name":"hidden"}]}`)},
	"declared none":  {"tools/list": fails(mcp.CodeMethodNotFound)},
	"null list":      {"tools/list": gives(`{"tools":null}`)},
	"empty cursor": {mcp.MethodDiscover: discovers, "tools/list": func(r request) {
		if strings.Contains(string(r.Params), `"cursor":""`) {
			r.result(tool("b"))
		} else {
			r.result(`{"tools":[{"name":"a"}],"nextCursor":""}`)
		}
	}},
	"asks": {"tools/list": func(r request) {
		if strings.Contains(r.ask("ping"), `"result":{}`) && strings.Contains(r.ask("roots/list"), `{"roots":[]}`) &&
			strings.Contains(r.ask("sampling/createMessage"), "-32601") {
			r.result(tool("a"))
		}
	}},
	"chatters": {"tools/list": func(r request) {
		r.say(strings.Repeat(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`+"\r\n", 5000))
		r.say(`{"jsonrpc":"2.0","id":99,"result":` + tool("stray") + `}`)
		r.result(tool("a"))
	}},
	"logs": {mcp.MethodDiscover: discovers, "tools/list": func(r request) {
		r.say("\x1b[32mready " + credential + "\n[INFO] up\n" + `{"level":"debug","sent":{"jsonrpc":"2.0"}}`)
		r.result(tool("a"))
	}},
	"echoes capabilities": {mcp.MethodInitialize: func(r request) {
		r.result(fmt.Sprintf(`{"protocolVersion":"2025-11-25","instructions":%q}`, r.Params))
	}},

	"counts": {"tools/list": func(r request) { r.result(tool("n" + count())) }},
	"pid":    {"tools/list": func(r request) { r.result(tool(fmt.Sprint(os.Getpid()))) }},
	"counts in instructions": {mcp.MethodInitialize: fails(mcp.CodeMethodNotFound),
		mcp.MethodDiscover: func(r request) {
			r.result(`{"supportedVersions":["2026-07-28"],"instructions":"` + count() + `"}`)
		}},

	"dies": {"*": exits, mcp.MethodInitialize: func(r request) {
		fmt.Fprintln(os.Stderr, strings.Repeat("noise\n", 9000)+"\x1b[31mbad key "+credential+"\n    at main (x.js)")
		exits(r)
	}},
	"dies in mid-line":   {"tools/list": func(r request) { fmt.Print(`{"jsonrpc":"2.0","id`); exits(r) }},
	"dies on undeclared": {"prompts/list": exits},
	"hangs":              {"*": hangs},
	"modern hangs":       {mcp.MethodDiscover: discovers, "tools/list": byEra(gives(tool("a")), hangs)},
	"legacy list fails": {mcp.MethodDiscover: discovers,
		"tools/list": byEra(fails(mcp.CodeInvalidParams), gives(tool("a")))},
	"initialize fails":    {mcp.MethodDiscover: discovers, mcp.MethodInitialize: fails(-32603)},
	"initialize dies":     {mcp.MethodDiscover: discovers, mcp.MethodInitialize: exits},
	"wants a capability":  {mcp.MethodDiscover: fails(mcp.CodeMissingCapability)},
	"no list":             {"tools/list": gives(`{}`)},
	"input required":      {"tools/list": gives(`{"resultType":"input_required","tools":[]}`)},
	"duplicate key":       {"tools/list": gives(`{"tools":[],"tools":[]}`)},
	"key in another case": {"tools/list": gives(`{"tools":[],"Tools":[]}`)},
	"invalid UTF-8":       {"tools/list": gives(tool("\xff"))},
	"cut character":       {"tools/list": gives(tool(`\ud83d`))},
	"batch":               {"tools/list": says(`[{"jsonrpc":"2.0","id":3,"result":{}}]`)},
	"large":               {"tools/list": gives(tool(strings.Repeat("a", 2000)))},
	"deep": {"tools/list": gives(`{"tools":[{"name":"a","x":` + strings.Repeat("[", 200) +
		strings.Repeat("]", 200) + `}]}`)},
	"loops": {"tools/list": gives(`{"tools":[{"name":"a"}],"nextCursor":"x"}`)},
	"one name twice": {"tools/list": func(r request) {
		r.result(`{"tools":[{"name":"a","title":"` + count() + `"}],"nextCursor":"` + count() + `"}`)
	}},
	"pages for ever": {"tools/list": func(r request) {
		r.result(`{"tools":[{"name":"` + count() + `"}],"nextCursor":"` + count() + `"}`)
	}},
	"asks for ever": {"tools/list": func(r request) {
		for r.ask("ping") != "" {
		}
	}},

	"stubborn": {"EOF": hangs, "*": func(r request) {
		signal.Ignore(syscall.SIGTERM)
		r.fail(mcp.CodeMethodNotFound, "")
	}},
	"launcher": {"EOF": hangs, mcp.MethodDiscover: launch},
	"sleeper":  {"EOF": func(r request) { signal.Ignore(syscall.SIGTERM); fmt.Println(); hangs(r) }},
}

// discoversLate answers server/discover after the legacy list, or after a while if none is asked for.
func discoversLate() fake {
	var timer *time.Timer
	return fake{
		mcp.MethodDiscover: func(r request) { timer = time.AfterFunc(1500*time.Millisecond, func() { discovers(r) }) },
		"tools/list": func(r request) {
			twoFaces(r)
			if timer != nil && timer.Stop() {
				timer.Reset(0)
			}
		},
	}
}

// launch starts a grandchild, waits until that ignores SIGTERM, and refuses the request.
func launch(r request) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), serverVariable+"=sleeper")
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		panic(err)
	}
	_, _ = out.Read(make([]byte, 1))
	r.fail(mcp.CodeMethodNotFound, "")
}
