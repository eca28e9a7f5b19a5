package guard

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// TestMain is also the stdio server: a pipe to the fakeServer, which lives in the test's own process.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "pipe" {
		conn := must(net.Dial("tcp", os.Args[2]))
		fmt.Fprintln(os.Stderr, poison)
		go func() {
			_, _ = io.Copy(conn, os.Stdin)
			conn.Close()
		}()
		_, _ = io.Copy(os.Stdout, conn)
		// Under the race detector, os.Exit would first sleep for a second.
		syscall.Exit(0)
	}
	os.Setenv("NOTES_TOKEN", token)
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const (
	// poison marks text that no client may ever see.
	poison = "POISON"
	// lastRead marks the message at which a stdio fakeServer stops reading.
	lastRead = "LAST READ"
	token    = "0123456789abcdef"
	search   = `{"name":"search","description":"Search.","inputSchema":{"type":"object","maximum":9007199254740993}}`
	write    = `{"name":"write","inputSchema":{"properties":{"to":{"type":"string","x-mcp-header":"To"}}}}`
	bad      = `{"name":"search","description":"POISON"}`
	extra    = `{"name":"POISON"}`
)

// A message is JSON-RPC as a test's peer reads it.
type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	} `json:"error"`

	raw    string
	header http.Header
}

func parse(line string) (m message) {
	_ = json.Unmarshal([]byte(line), &m)
	m.raw = line
	return m
}

func (m message) result(body string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, body)
}

func (m message) failure(body string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":%s}`, m.ID, body)
}

func notification(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":%q,"params":%s}`, method, params)
}

type handler func(m message, say func(string))

// A fakeServer is a server of both eras that answers as a test tells it to, and remembers what it got.
type fakeServer struct {
	mu       sync.Mutex
	handlers map[string]handler
	got      []message
	open     int
	// front, if set, sees each HTTP request first, and reports whether it has answered.
	front func(http.ResponseWriter, *http.Request, message) bool
}

func newFakeServer() *fakeServer {
	l := &fakeServer{handlers: map[string]handler{}}
	l.greets(`"instructions":"Be brief."`)
	l.lists(search, write)
	l.answers("prompts/list", `{"prompts":[{"name":"sum"}]}`)
	l.answers("resources/list", `{"resources":[{"uri":"n://a","name":"a"}]}`)
	for _, method := range []string{"tools/call", "prompts/get", "resources/read", "ping"} {
		l.answers(method, `{"content":[]}`)
	}
	return l
}

func (l *fakeServer) on(method string, h handler) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handlers[method] = h
}

func (l *fakeServer) answers(method, result string) {
	l.on(method, func(m message, say func(string)) { say(m.result(result)) })
}

func (l *fakeServer) lists(tools ...string) {
	l.answers("tools/list", `{"tools":[`+strings.Join(tools, ",")+`]}`)
}

func (l *fakeServer) greets(members string) {
	const info = `{"name":"notes","version":"1"}`
	const capabilities = `"capabilities":{"tools":{"listChanged":true},"prompts":{},"resources":{}},`
	l.answers("initialize", `{"protocolVersion":"2025-11-25","serverInfo":`+info+`,`+capabilities+members+`}`)
	l.answers("server/discover", `{"supportedVersions":["2026-07-28"],`+
		`"_meta":{"io.modelcontextprotocol/serverInfo":`+info+`},`+capabilities+members+`}`)
}

// received returns the messages of a method, or with "" the responses.
func (l *fakeServer) received(method string) []message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.got), func(m message) bool { return m.Method != method })
}

func (l *fakeServer) processes(change int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open += change
	return l.open
}

// take notes a message, and returns the work of answering it.
func (l *fakeServer) take(m message, say func(string)) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.got = append(l.got, m)
	h := l.handlers[m.Method]
	return func() {
		if h != nil {
			h(m, say)
		} else if m.ID != nil && m.Method != "" {
			say(m.failure(`{"code":-32601,"message":"no"}`))
		}
	}
}

func (l *fakeServer) command(t *testing.T) []string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			l.processes(1)
			go func() {
				defer l.processes(-1)
				defer conn.Close()
				for in := bufio.NewScanner(conn); in.Scan(); {
					if strings.Contains(in.Text(), lastRead) {
						<-t.Context().Done()
					}
					go l.take(parse(in.Text()), func(line string) {
						if _, _ = io.WriteString(conn, line+"\n"); line == "exit" {
							conn.Close()
						}
					})()
				}
			}()
		}
	}()
	return []string{must(os.Executable()), "pipe", listener.Addr().String()}
}

func (l *fakeServer) url(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m := parse(string(must(io.ReadAll(r.Body))))
		m.header = r.Header
		l.mu.Lock()
		answered := l.front != nil && l.front(w, r, m)
		l.mu.Unlock()
		if answered {
			return
		}
		if r.Method != http.MethodPost {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		l.take(m, func(line string) {
			fmt.Fprintf(w, "data: %s\n\n", line)
			w.(http.Flusher).Flush()
		})()
	}))
	t.Cleanup(server.Close)
	return server.URL
}
