package guard

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

// A fakeClient is a client. It fails the test if it is ever given poison.
type fakeClient struct {
	s     *fixture
	stdin io.WriteCloser
	ended chan error
	url   string
	ctx   context.Context
	// hangUp closes every stream to the guard.
	hangUp       context.CancelFunc
	capabilities string

	mu      sync.Mutex
	lastID  int
	session string
	heard   []message
}

func (s *fixture) connect(g *Guard) *fakeClient {
	p := &fakeClient{s: s, capabilities: "{}", ended: make(chan error, 1)}
	p.ctx, p.hangUp = context.WithCancel(s.Context())
	if s.httpClient {
		server := httptest.NewServer(g)
		s.Cleanup(server.Close)
		s.Cleanup(g.Close)
		p.url = server.URL
		return p
	}
	in, stdin := io.Pipe()
	stdout, out := io.Pipe()
	p.stdin = stdin
	s.Cleanup(func() { stdin.Close() })
	go p.hear(stdout)
	go func() {
		p.ended <- g.ServeStdio(p.ctx, in, out)
		out.Close()
	}()
	return p
}

func (p *fakeClient) greeted() *fakeClient {
	if !p.s.stateless {
		p.ok(p.greeting(), `"protocolVersion":"2025-11-25","capabilities":`+p.capabilities)
		p.send(notification("notifications/initialized", "{}"))
		p.s.eventually("initialized", func() bool { return len(p.s.received("notifications/initialized")) > 0 })
	}
	if !p.s.stateless && p.s.httpClient {
		go p.do(http.MethodGet, "", http.Header{mcp.SessionHeader: {p.session}})
	}
	return p
}

func (p *fakeClient) greeting() string {
	if p.s.stateless {
		return "server/discover"
	}
	return "initialize"
}

func (p *fakeClient) hear(r io.Reader) {
	for in := bufio.NewScanner(r); in.Scan(); {
		p.s.clean(in.Text())
		if line := strings.TrimPrefix(in.Text(), "data: "); strings.HasPrefix(line, "{") {
			p.mu.Lock()
			p.heard = append(p.heard, parse(line))
			p.mu.Unlock()
		}
	}
}

func (p *fakeClient) do(method, body string, header http.Header) int {
	req := must(http.NewRequestWithContext(p.ctx, method, p.url, strings.NewReader(body)))
	req.Header = header
	req.Header.Set("Authorization", "Bearer the client's")
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	p.mu.Lock()
	if id := resp.Header.Get(mcp.SessionHeader); id != "" {
		p.session = id
	}
	p.mu.Unlock()
	p.hear(resp.Body)
	return resp.StatusCode
}

func (p *fakeClient) headers(line string) http.Header {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.s.stateless {
		return http.Header{mcp.SessionHeader: {p.session}}
	}
	m := parse(line)
	name, _ := mcp.RoutingName(mcp.Message{Method: m.Method, Params: jsontext.Value(m.Params)})
	header := http.Header{
		mcp.VersionHeader: {mcp.StatelessVersion}, mcp.MethodHeader: {m.Method}, mcp.NameHeader: {name},
	}
	if to := mcp.String(mcp.At(jsontext.Value(m.Params), "arguments", "to")); to != "" {
		header.Set("Mcp-Param-To", mcp.EncodeHeader(to))
	}
	return header
}

func (p *fakeClient) send(line string) {
	if p.s.httpClient {
		go p.do(http.MethodPost, line, p.headers(line))
	} else {
		_, _ = io.WriteString(p.stdin, line+"\n")
	}
}

// line returns a request in the peer's era, and its id.
func (p *fakeClient) line(method, members string) (line, id string) {
	p.mu.Lock()
	p.lastID++
	id = fmt.Sprintf(`"r%d"`, p.lastID)
	p.mu.Unlock()
	params := jsontext.Value("{" + members + "}")
	if p.s.stateless {
		params = mcp.With(mcp.With(params, mcp.Quote(mcp.StatelessVersion), "_meta", mcp.MetaVersion),
			[]byte(p.capabilities), "_meta", mcp.MetaCapabilities)
	}
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`, id, method, params), id
}

func (p *fakeClient) begin(method, members string) (id string) {
	line, id := p.line(method, members)
	p.send(line)
	return id
}

// await takes the first message that matches.
func (p *fakeClient) await(what string, match func(message) bool) (m message) {
	p.s.Helper()
	p.s.eventually(what, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		i := slices.IndexFunc(p.heard, match)
		if i >= 0 {
			m = p.heard[i]
			p.heard = slices.Delete(p.heard, i, i+1)
		}
		return i >= 0
	})
	return m
}

func (p *fakeClient) response(id string) message {
	p.s.Helper()
	return p.await("a response to "+id, func(m message) bool { return m.Method == "" && string(m.ID) == id })
}

func (p *fakeClient) told(method string) message {
	p.s.Helper()
	return p.await(method, func(m message) bool { return m.Method == method })
}

func (p *fakeClient) ok(method, members string) string {
	p.s.Helper()
	m := p.response(p.begin(method, members))
	if m.Error != nil {
		p.s.Fatalf("%s: %s", method, m.raw)
	}
	return string(m.Result)
}

func (p *fakeClient) refused(method, members, why string) {
	p.s.Helper()
	m := p.response(p.begin(method, members))
	if m.Error == nil || !strings.Contains(m.Error.Message, why) {
		p.s.Errorf("%s: got %s, want an error with %q", method, m.raw, why)
	}
}
