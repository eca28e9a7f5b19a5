package gateway

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// A peer is a client of the scene's era.
type peer struct {
	*scene
	bearer, session, capabilities string
	// action is its answer to every question, and asked has the questions.
	action string
	asked  []string
	lastID int
	// greeting is the result of initialize or server/discover.
	greeting string
}

func (s *scene) connect(token string) *peer { return s.connectWith(token, `{"elicitation":{}}`) }

func (s *scene) connectWith(token, capabilities string) *peer {
	p := &peer{scene: s, bearer: token, capabilities: capabilities, action: "accept"}
	if s.stateless {
		p.greeting = p.do("server/discover", `{}`)
		return p
	}
	r := p.post("initialize", fmt.Sprintf(`{"protocolVersion":"2025-11-25","capabilities":%s,"clientInfo":{"name":"admin"}}`, capabilities))
	p.session, p.greeting = r.header.Get(sessionHeader), r.next()
	p.send(http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return p
}

// A reply is what comes back for one HTTP request, message by message.
type reply struct {
	*scene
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
	case <-time.After(patience):
		r.Fatal("no message comes")
		return ""
	}
}

func (r *reply) String() string { return fmt.Sprint(r.status, " ", r.next()) }

// send takes headers as pairs, where an empty value removes one.
func (p *peer) send(method, body string, headers ...string) *reply {
	ctx, hangUp := context.WithCancel(p.Context())
	req := must(http.NewRequestWithContext(ctx, method, p.base+"/mcp", strings.NewReader(body)))
	headers = append([]string{"Content-Type", "application/json", sessionHeader, p.session, "Authorization", "Bearer " + p.bearer}, headers...)
	for i := 0; i < len(headers); i += 2 {
		if req.Header.Del(headers[i]); headers[i+1] != "" {
			req.Header.Set(headers[i], headers[i+1])
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // The reader closes it.
	r := &reply{p.scene, resp.StatusCode, resp.Header, make(chan string, 100), hangUp}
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

func (p *peer) post(method, text string, headers ...string) *reply {
	params := parse([]byte(text))
	if p.stateless {
		if !params.at("_meta").has(metaVersion) {
			params = params.withMeta(metaVersion, quote(modernVersion))
		}
		params = params.withMeta(metaCapabilities, []byte(p.capabilities))
		headers = append([]string{
			versionHeader, modernVersion, "Mcp-Method", method, "Mcp-Name", params.text("name") + params.text("uri"),
			"Mcp-Param-Message", params.at("arguments").text("message"),
		}, headers...)
	}
	p.lastID++
	return p.send(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, p.lastID, method, params.json()), headers...)
}

func (p *peer) answer(question object) string {
	p.asked = append(p.asked, question.at("params").text("message"))
	return fmt.Sprintf(`{"action":%q,"content":{"name":"Ada"}}`, p.action)
}

// do answers questions in either era, and returns the notifications and the response of the last round.
func (p *peer) do(method, params string) string {
	p.Helper()
	var all []string
	for r := p.post(method, params); ; {
		line := r.next()
		m := parse([]byte(line))
		result := m.at("result")
		switch {
		case m.has("method") && m.has("id"):
			p.send(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, m.get("id"), p.answer(m)))
		case m.has("method"):
			all = append(all, line)
		case result.text("resultType") == inputRequired:
			responses := result.at("inputRequests")
			for i := range responses {
				responses[i].Value = []byte(p.answer(parse(responses[i].Value)))
			}
			r = p.post(method, string(parse([]byte(params)).with("requestState", result.get("requestState")).with("inputResponses", responses.json()).json()))
		default:
			return strings.Join(append(all, line), "\n")
		}
	}
}

func (p *peer) call(tool, arguments string) string {
	p.Helper()
	return p.do("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments))
}

// listen opens the stream for what belongs to no request.
func (p *peer) listen(uris ...string) *reply {
	if p.stateless {
		r := p.post(methodListen, fmt.Sprintf(`{"notifications":{"toolsListChanged":true,"resourceSubscriptions":%s}}`, array(uris)))
		p.has(r.next(), append(uris, methodAcknowledged, fmt.Sprintf(`subscriptionId":%d`, p.lastID))...)
		return r
	}
	for _, uri := range uris {
		p.has(p.do("resources/subscribe", fmt.Sprintf(`{"uri":%q}`, uri)), `"result":{}`)
	}
	return p.send(http.MethodGet, "")
}
