package gateway

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

// The tools have a member that no revision knows and a number that a float would round.
const tools = `[
{"name":"echo","x-unknown":9007199254740993,
"inputSchema":{"type":"object","properties":{"message":{"type":"string","x-mcp-header":"Message"}}}},
{"name":"send","description":"Sends mail.","inputSchema":{"type":"object","properties":{"to":{"type":"string"}}}},
{"name":"ask","inputSchema":{"type":"object"}},{"name":"slow","inputSchema":{"type":"object"}},
{"name":"link","inputSchema":{"type":"object"}},{"name":"shout","inputSchema":{"type":"object"}}]`

const who = `"method":"elicitation/create","params":{"message":"Who?","requestedSchema":{"type":"object",` +
	`"properties":{"name":{"type":"string"}}}}`

// An upstream is a server of exactly one era, which keeps what it is sent.
type upstream struct {
	modern bool
	url    string
	close  func()

	mu    sync.Mutex
	tools string
	// hangs makes it answer nothing, and ignoresDiscover only server/discover.
	hangs, ignoresDiscover bool
	got                    []received
	forgetsCapabilities    bool
	// gate, if set, makes the requests with that method wait until it is closed.
	gate map[string]chan struct{}
	// reply, if set, may answer a call with the members of a response.
	reply func(params mcp.Members) string
	// expired is a session that it no longer knows.
	expired string
	// streams has a channel for each session's GET and each subscription, and answers one for each question.
	streams   map[string]chan string
	answers   map[string]chan string
	cancelled int
}

type received struct {
	mcp.Members
	httpMethod string
	header     http.Header
}

func newUpstream(t testing.TB, modern bool) *upstream {
	u := &upstream{modern: modern, tools: tools, streams: map[string]chan string{}, answers: map[string]chan string{}}
	server := httptest.NewServer(u)
	t.Cleanup(server.Close)
	u.url, u.close = server.URL, server.Close
	return u
}

func (u *upstream) change(do func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	do()
}

// stall makes requests with these methods wait until resume is called.
func (u *upstream) stall(methods ...string) (resume func()) {
	gate := make(chan struct{})
	u.change(func() {
		u.gate = map[string]chan struct{}{}
		for _, method := range methods {
			u.gate[method] = gate
		}
	})
	return func() { close(gate) }
}

func (u *upstream) received(method string) (all []received) {
	u.change(func() {
		for _, r := range u.got {
			if r.Text("method") == method {
				all = append(all, r)
			}
		}
	})
	return all
}

func (u *upstream) channel(table map[string]chan string, key string) (c chan string) {
	u.change(func() {
		if table[key] == nil {
			table[key] = make(chan string, 100)
		}
		c = table[key]
	})
	return c
}

// announce sends a notification on every stream. META stands for what a subscription adds.
func (u *upstream) announce(notification string) {
	u.change(func() {
		for _, stream := range u.streams {
			stream <- notification
		}
	})
}

func emit(w http.ResponseWriter, format string, args ...any) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, `data: {"jsonrpc":"2.0",%s}`+"\n\n", strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", ""))
	w.(http.Flusher).Flush()
}

func (u *upstream) stream(w http.ResponseWriter, req *http.Request, key, meta string) {
	for stream := u.channel(u.streams, key); ; {
		select {
		case m := <-stream:
			emit(w, "%s", strings.ReplaceAll(m, "META", meta))
		case <-req.Context().Done():
			return
		}
	}
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	m := mcp.Parse(body)
	method, params := m.Text("method"), m.At("params")
	var list string
	var silent, expired bool
	var gate chan struct{}
	var reply string
	u.change(func() {
		if gate = u.gate[method]; u.reply != nil && method == "tools/call" {
			reply = u.reply(params)
		}
		u.got, list, silent = append(u.got, received{m, req.Method, req.Header}), u.tools, u.hangs ||
			u.ignoresDiscover && method == "server/discover"
		expired = u.expired != "" && u.expired == req.Header.Get(mcp.SessionHeader)
	})
	if gate != nil {
		select {
		case <-gate:
		case <-req.Context().Done():
		}
	}
	switch {
	case reply != "":
		emit(w, `"id":%s,%s`, m.Get("id"), reply)
	case expired:
		w.WriteHeader(http.StatusNotFound)
	case silent:
		<-req.Context().Done()
	case req.Method == http.MethodGet:
		w.Header().Set("Content-Type", "text/event-stream")
		u.stream(w, req, req.Header.Get(mcp.SessionHeader), "")
	case method == "" || !m.Has("id"):
		if m.Has("id") {
			u.channel(u.answers, m.Text("id")) <- m.At("result").At("content").Text("name")
		}
		w.WriteHeader(http.StatusAccepted)
	case u.modern && !params.At("_meta").Has(mcp.MetaVersion):
		emit(w, `"id":%s,"error":{"code":-32022,"message":"no","data":{"supported":["2026-07-28"]}}`, m.Get("id"))
	case !u.modern && params.At("_meta").Has(mcp.MetaVersion):
		emit(w, `"id":%s,"error":{"code":-32601,"message":"no"}`, m.Get("id"))
	default:
		result := mcp.Parse(jsontext.Value("{" + u.answer(w, req, m, list) + "}"))
		if u.modern && !result.Has("resultType") {
			result = result.WithText("resultType", "complete")
		}
		emit(w, `"id":%s,"result":%s`, m.Get("id"), result.JSON())
	}
}

func (u *upstream) answer(w http.ResponseWriter, req *http.Request, m mcp.Members, tools string) string {
	greeting := `"instructions":"Be brief.","capabilities":{"tools":{"listChanged":true},"prompts":{},` +
		`"resources":{"subscribe":true},"completions":{},"logging":{}}`
	u.change(func() {
		if u.forgetsCapabilities {
			greeting = `"instructions":"Be brief.","capabilities":{}`
		}
	})
	switch params := m.At("params"); m.Text("method") {
	case "initialize":
		w.Header().Set(mcp.SessionHeader, rand.Text())
		return greeting + `,"protocolVersion":"2025-11-25","serverInfo":{"name":"up","version":"1"}`
	case "server/discover":
		return greeting + `,"supportedVersions":["2026-07-28"]`
	case "tools/list":
		return `"tools":` + tools
	case "prompts/list":
		return `"prompts":[{"name":"greet"}]`
	case "resources/list":
		if params.Has("cursor") {
			return `"resources":[{"uri":"note://2","name":"two"}]`
		}
		return `"resources":[{"uri":"note://1","name":"one"}],"nextCursor":"theirs"`
	case "resources/templates/list":
		return `"resourceTemplates":[{"uriTemplate":"note://{id}","name":"any"}]`
	case "prompts/get":
		return `"messages":[{"role":"user","content":{"type":"resource","resource":{"uri":"note://1","text":"hello"}}}]`
	case "resources/read":
		return fmt.Sprintf(`"contents":[{"uri":%s,"text":"the-note"}],"ttlMs":5000,"cacheScope":"public"`,
			params.Get("uri"))
	case "completion/complete":
		return fmt.Sprintf(`"completion":{"values":[%s]}`, params.At("ref").Get("uri"))
	case mcp.MethodListen:
		meta := fmt.Sprintf(`"_meta":{%q:%s},`, mcp.MetaSubscription, m.Get("id"))
		emit(w, `"method":%q,"params":{%s"notifications":%s}`, mcp.MethodAcknowledged, meta,
			params.Get("notifications"))
		u.stream(w, req, rand.Text(), meta)
	case "tools/call":
		return u.call(w, req, params)
	}
	return ""
}

func (u *upstream) call(w http.ResponseWriter, req *http.Request, params mcp.Members) string {
	text := func(s string) string { return fmt.Sprintf(`"content":[{"type":"text","text":%q}]`, s) }
	switch params.Text("name") {
	case "ask":
		if !u.modern {
			id := rand.Text()
			emit(w, `"id":%q,%s`, id, who)
			select {
			case name := <-u.channel(u.answers, id):
				return text("Hello, " + name)
			case <-req.Context().Done():
			}
		}
		if params.Text("requestState") != "the-state" {
			return `"resultType":"input_required","requestState":"the-state","inputRequests":{"who":{` + who + `}}`
		}
		return text("Hello, " + params.At("inputResponses").At("who").At("content").Text("name"))
	case "slow":
		emit(w, `"method":"notifications/progress","params":{"progressToken":%s,"progress":1}`,
			params.At("_meta").Get(mcp.KeyProgress))
		<-req.Context().Done()
		u.change(func() { u.cancelled++ })
	case "link":
		return `"content":[{"type":"resource_link","uri":"note://1","name":"a"},{"type":"resource_link",` +
			`"uri":"https://web.example/","name":"b"}]`
	case "shout":
		for _, level := range []string{"debug", "error"} {
			log := fmt.Sprintf(`"method":"notifications/message","params":{"level":%q,"data":%s}`, level,
				params.Get("arguments"))
			if params.At("arguments").Bool("later") {
				u.channel(u.streams, req.Header.Get(mcp.SessionHeader)) <- log
			} else {
				emit(w, "%s", log)
			}
		}
	}
	return text("Echo: " + params.At("arguments").Text("message"))
}
