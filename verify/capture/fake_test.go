package capture

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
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
	case r.Method == methodInitialize:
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
