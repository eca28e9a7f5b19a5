package guard

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/assay-mcp/assay/verify/mcp"
)

func legacyRemote(w mode) bool { return w.httpServer && !w.stateless }

func (s *fixture) setFront(front func(http.ResponseWriter, *http.Request, message) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.front = front
}

// keepsSessions makes the server give out sessions. After forget, it answers the old ones with a status.
func (s *fixture) keepsSessions() (forget func(status int)) {
	count, current, refusal := 0, "", 0
	s.setFront(func(w http.ResponseWriter, r *http.Request, m message) bool {
		switch id := r.Header.Get(mcp.SessionHeader); {
		case m.Method == mcp.MethodInitialize && id == "":
			count++
			current = fmt.Sprint(count)
			w.Header().Set(mcp.SessionHeader, current)
		case id != current:
			http.Error(w, `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"POISON"}}`, refusal)
			return true
		case m.Method == "prompts/get":
			http.Error(w, m.failure(`{"code":-32602,"message":"bad argument"}`), http.StatusBadRequest)
			return true
		}
		return false
	})
	return func(status int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		current, refusal = "forgotten", status
	}
}

func (s *fixture) gotTimes(method string, want int) {
	s.Helper()
	if got := len(s.received(method)); got != want {
		s.Errorf("the server got %s %d times, want %d", method, got, want)
	}
}

func TestForgottenSessionIsSetUpAgain(t *testing.T) {
	inModes(t, legacyRemote, func(s *fixture) {
		forget := s.keepsSessions()
		s.answers(mcp.MethodSubscribe, `{}`)
		p := s.start()
		p.ok(mcp.MethodSubscribe, `"uri":"n://a"`)
		// A 400 about one request leaves the session alone.
		p.refused("prompts/get", `"name":"sum"`, "bad argument")
		s.gotTimes(mcp.MethodInitialize, 1)

		for i, status := range []int{http.StatusNotFound, http.StatusBadRequest} {
			p.ok("tools/call", callSearch)
			forget(status)
			p.refused("tools/call", callSearch, "not repeated")
			s.gotTimes("tools/call", 1+2*i)
			lists := len(s.received("tools/list"))
			p.ok("tools/call", callSearch)
			s.gotTimes("tools/list", lists+1)

			forget(status)
			for _, id := range []string{p.begin("tools/list", ""), p.begin("prompts/list", ""), p.begin("ping", "")} {
				s.has(p.response(id).raw, `"result"`)
			}
			for _, method := range []string{mcp.MethodInitialize, mcp.MethodInitialized, mcp.MethodSubscribe} {
				s.gotTimes(method, 3+2*i)
			}
		}
	})
}

func TestNewSessionIsCheckedLikeTheFirst(t *testing.T) {
	inModes(t, legacyRemote, func(s *fixture) {
		forget := s.keepsSessions()
		p := s.start()
		forget(http.StatusNotFound)
		s.on(mcp.MethodInitialize, func(m message, say func(string)) {
			say(m.failure(`{"code":1,"message":"POISON"}`))
		})
		p.refused("ping", "", "error 1")
		s.greets(`"instructions":"POISON"`)
		p.refused("tools/call", callSearch, "blocked")
		s.neverGot("tools/call")
	})
}

func TestCookieAndRedirectOfABalancer(t *testing.T) {
	inModes(t, func(w mode) bool { return w.httpServer && !w.httpClient }, func(s *fixture) {
		s.setFront(func(w http.ResponseWriter, r *http.Request, m message) bool {
			_, err := r.Cookie("node")
			switch {
			case r.URL.Path != "/mcp/":
				http.Redirect(w, r, "/mcp/", http.StatusTemporaryRedirect)
			case m.Method == mcp.MethodInitialize, m.Method == mcp.MethodDiscover:
				http.SetCookie(w, &http.Cookie{Name: "node", Value: "2", Path: "/"})
				return false
			case err != nil:
				w.WriteHeader(http.StatusBadGateway)
			default:
				return false
			}
			return true
		})
		s.repin()
		p := s.start()
		if s.stateless {
			p.ok(p.greeting(), "")
		}
		p.ok("tools/call", callSearch)
	})
}
