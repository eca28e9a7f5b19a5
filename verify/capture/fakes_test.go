package capture

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

// calls counts within one server process.
var calls int

func count() string {
	calls++
	return fmt.Sprint(calls)
}

var twoFaces = byEra(gives(tool("old")), gives(tool("new")))

var fakes = map[string]fake{
	"honest":              {},
	"two faces":           {methodDiscover: discovers, "tools/list": twoFaces},
	"modern only":         {methodDiscover: discovers, "tools/list": twoFaces, methodInitialize: fails(mcp.CodeUnsupportedVersion)},
	"ignores the unknown": {"*": ignores},
	"exits on unknown":    {"*": exits},
	"empty for unknown":   {"*": gives(`{}`)},
	"fails the unknown":   {"*": fails(-32603)},
	"slow start": {"tools/list": twoFaces, methodDiscover: func(r request) {
		time.Sleep(1300 * time.Millisecond)
		discovers(r)
	}},
	"discovers late": discoversLate(),
	"undeclared":     {"prompts/list": gives(`{"prompts":[{"name":"hidden"}]}`)},
	"declared none":  {"tools/list": fails(mcp.CodeMethodNotFound)},
	"null list":      {"tools/list": gives(`{"tools":null}`)},
	"empty cursor": {methodDiscover: discovers, "tools/list": func(r request) {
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
	"logs": {methodDiscover: discovers, "tools/list": func(r request) {
		r.say("\x1b[32mready " + credential + "\n[INFO] up\n" + `{"level":"debug","sent":{"jsonrpc":"2.0"}}`)
		r.result(tool("a"))
	}},
	"echoes capabilities": {methodInitialize: func(r request) {
		r.result(fmt.Sprintf(`{"protocolVersion":"2025-11-25","instructions":%q}`, r.Params))
	}},

	"counts": {"tools/list": func(r request) { r.result(tool("n" + count())) }},
	"pid":    {"tools/list": func(r request) { r.result(tool(fmt.Sprint(os.Getpid()))) }},
	"counts in instructions": {methodInitialize: fails(mcp.CodeMethodNotFound), methodDiscover: func(r request) {
		r.result(`{"supportedVersions":["2026-07-28"],"instructions":"` + count() + `"}`)
	}},

	"dies": {"*": exits, methodInitialize: func(r request) {
		fmt.Fprintln(os.Stderr, strings.Repeat("noise\n", 9000)+"\x1b[31mbad key "+credential+"\n    at main (x.js)")
		exits(r)
	}},
	"dies in mid-line":    {"tools/list": func(r request) { fmt.Print(`{"jsonrpc":"2.0","id`); exits(r) }},
	"dies on undeclared":  {"prompts/list": exits},
	"hangs":               {"*": hangs},
	"modern hangs":        {methodDiscover: discovers, "tools/list": byEra(gives(tool("a")), hangs)},
	"legacy list fails":   {methodDiscover: discovers, "tools/list": byEra(fails(mcp.CodeInvalidParams), gives(tool("a")))},
	"initialize fails":    {methodDiscover: discovers, methodInitialize: fails(-32603)},
	"initialize dies":     {methodDiscover: discovers, methodInitialize: exits},
	"wants a capability":  {methodDiscover: fails(mcp.CodeMissingCapability)},
	"no list":             {"tools/list": gives(`{}`)},
	"input required":      {"tools/list": gives(`{"resultType":"input_required","tools":[]}`)},
	"duplicate key":       {"tools/list": gives(`{"tools":[],"tools":[]}`)},
	"key in another case": {"tools/list": gives(`{"tools":[],"Tools":[]}`)},
	"invalid UTF-8":       {"tools/list": gives(tool("\xff"))},
	"batch":               {"tools/list": says(`[{"jsonrpc":"2.0","id":3,"result":{}}]`)},
	"large":               {"tools/list": gives(tool(strings.Repeat("a", 2000)))},
	"deep":                {"tools/list": gives(`{"tools":[{"name":"a","x":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}]}`)},
	"loops":               {"tools/list": gives(`{"tools":[{"name":"a"}],"nextCursor":"x"}`)},
	"one name twice":      {"tools/list": func(r request) { r.result(`{"tools":[{"name":"a"}],"nextCursor":"` + count() + `"}`) }},
	"pages for ever":      {"tools/list": func(r request) { r.result(`{"tools":[{"name":"` + count() + `"}],"nextCursor":"` + count() + `"}`) }},
	"asks for ever": {"tools/list": func(r request) {
		for r.ask("ping") != "" {
		}
	}},

	"stubborn": {"EOF": hangs, "*": func(r request) {
		signal.Ignore(syscall.SIGTERM)
		r.fail(mcp.CodeMethodNotFound, "")
	}},
	"launcher": {"EOF": hangs, methodDiscover: launch},
	"sleeper":  {"EOF": func(r request) { signal.Ignore(syscall.SIGTERM); fmt.Println(); hangs(r) }},
}

// discoversLate answers server/discover after the legacy list, or after a while if none is asked for.
func discoversLate() fake {
	var timer *time.Timer
	return fake{
		methodDiscover: func(r request) { timer = time.AfterFunc(1500*time.Millisecond, func() { discovers(r) }) },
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
