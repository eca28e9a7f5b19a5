package gateway

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

// A testClient is a client of the fixture's era.
type testClient struct {
	*fixture
	bearer, session, capabilities string
	// action is its answer to every question, and asked has the questions.
	action string
	asked  []string
	lastID int
	// greeting is the result of initialize or server/discover.
	greeting string
}

func (s *fixture) connect(token string) *testClient {
	return s.connectWith(token, `{"elicitation":{}}`)
}

func (s *fixture) connectWith(token, capabilities string) *testClient {
	p := &testClient{fixture: s, bearer: token, capabilities: capabilities, action: "accept"}
	if s.stateless {
		p.greeting = p.do("server/discover", `{}`)
		return p
	}
	r := p.post("initialize", fmt.Sprintf(`{"protocolVersion":"2025-11-25","capabilities":%s,"clientInfo":{"name":"admin"}}`, capabilities))
	p.session, p.greeting = r.header.Get(mcp.SessionHeader), r.next()
	p.send(http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return p
}

// A reply is what comes back for one HTTP request, message by message.
type reply struct {
	*fixture
	status   int
	header   http.Header
	messages chan string
	hangUp   func()
}

// next returns "" at the end.
func (r *reply) next() string {
	r.Helper()
	select {
	case m := <-r.messages:
		return m
	case <-time.After(testTimeout):
		r.Fatal("no message comes")
		return ""
	}
}

func (r *reply) String() string { return fmt.Sprint(r.status, " ", r.next()) }

// send takes headers as pairs, where an empty value removes one.
func (p *testClient) send(method, body string, headers ...string) *reply {
	ctx, hangUp := context.WithCancel(p.Context())
	req := must(http.NewRequestWithContext(ctx, method, p.base+"/mcp", strings.NewReader(body)))
	headers = append([]string{"Content-Type", "application/json", mcp.SessionHeader, p.session, "Authorization", "Bearer " + p.bearer}, headers...)
	for i := 0; i < len(headers); i += 2 {
		if req.Header.Del(headers[i]); headers[i+1] != "" {
			req.Header.Set(headers[i], headers[i+1])
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // The reader closes it.
	r := &reply{p.fixture, resp.StatusCode, resp.Header, make(chan string, 100), hangUp}
	go func() {
		defer resp.Body.Close()
		defer close(r.messages)
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			if line := strings.TrimPrefix(lines.Text(), "data: "); strings.HasPrefix(line, "{") {
				r.messages <- line
			}
		}
	}()
	return r
}

func (p *testClient) post(method, text string, headers ...string) *reply {
	params := mcp.Parse([]byte(text))
	if p.stateless {
		if !params.At("_meta").Has(mcp.MetaVersion) {
			params = params.WithMeta(mcp.MetaVersion, mcp.Quote(mcp.StatelessVersion))
		}
		params = params.WithMeta(mcp.MetaCapabilities, []byte(p.capabilities))
		headers = append([]string{
			mcp.VersionHeader, mcp.StatelessVersion, "Mcp-Method", method, "Mcp-Name", params.Text("name") + params.Text("uri"),
			"Mcp-Param-Message", params.At("arguments").Text("message"),
		}, headers...)
	}
	p.lastID++
	return p.send(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, p.lastID, method, params.JSON()), headers...)
}

func (p *testClient) answer(question mcp.Members) string {
	p.asked = append(p.asked, question.At("params").Text("message"))
	return fmt.Sprintf(`{"action":%q,"content":{"name":"Ada"}}`, p.action)
}

// do answers questions in either era, and returns the notifications and the response of the last round.
func (p *testClient) do(method, params string) string {
	p.Helper()
	var all []string
	for r := p.post(method, params); ; {
		line := r.next()
		m := mcp.Parse([]byte(line))
		result := m.At("result")
		switch {
		case m.Has("method") && m.Has("id"):
			p.send(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, m.Get("id"), p.answer(m)))
		case m.Has("method"):
			all = append(all, line)
		case result.Text("resultType") == inputRequired:
			responses := result.At("inputRequests")
			for i := range responses {
				responses[i].Value = []byte(p.answer(mcp.Parse(responses[i].Value)))
			}
			r = p.post(method, string(mcp.Parse([]byte(params)).With("requestState", result.Get("requestState")).With("inputResponses", responses.JSON()).JSON()))
		default:
			return strings.Join(append(all, line), "\n")
		}
	}
}

func (p *testClient) call(tool, arguments string) string {
	p.Helper()
	return p.do("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments))
}

// listen opens the stream for what belongs to no request.
func (p *testClient) listen(uris ...string) *reply {
	if p.stateless {
		r := p.post(mcp.MethodListen, fmt.Sprintf(`{"notifications":{"toolsListChanged":true,"resourceSubscriptions":%s}}`, mcp.Strings(uris...)))
		p.has(r.next(), append(uris, mcp.MethodAcknowledged, fmt.Sprintf(`subscriptionId":%d`, p.lastID))...)
		return r
	}
	for _, uri := range uris {
		p.has(p.do("resources/subscribe", fmt.Sprintf(`{"uri":%q}`, uri)), `"result":{}`)
	}
	return p.send(http.MethodGet, "")
}
