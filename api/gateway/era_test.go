package gateway

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/mcp"
)

func TestToolsPromptsAndResourcesInEveryEra(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		p := s.start().connect("")
		s.has(p.greeting, "Be brief.", `begin with \"notes.\"`)
		list := p.do("tools/list", `{}`)
		s.has(list, `{"name":"notes.echo","x-unknown":9007199254740993,"inputSchema":{"type":"object",`)
		call := p.call("notes.echo", `{"message":"hi"}`)
		s.has(call, "Echo: hi")
		s.has(p.call("notes.link", `{}`), `"assay://notes/note://1"`, `"uri":"https://web.example/"`)
		s.has(p.do("prompts/list", `{}`), `"notes.greet"`)
		s.has(p.do("prompts/get", `{"name":"notes.greet"}`), `"uri":"assay://notes/note://1","text":"hello"`)
		s.has(p.do("resources/list", `{}`), `"assay://notes/note://1"`)
		s.has(p.do("resources/templates/list", `{}`), `"assay://notes/note://{id}"`)
		s.has(p.do("completion/complete", `{"ref":{"type":"ref/resource","uri":"assay://notes/note://{id}"},`+
			`"argument":{"name":"id","value":""}}`), `["note://{id}"]`)
		read := p.do("resources/read", `{"uri":"assay://notes/note://7"}`)
		if s.has(read, `"uri":"assay://notes/note://7","text":"the-note"`); s.stateless {
			s.has(call, `"resultType":"complete"`)
			s.has(list, `"ttlMs":0`, `"cacheScope":"private"`)
			s.has(read, `"ttlMs":0`, `"cacheScope":"private"`)
		} else {
			s.lacks(call+list+read, "resultType", "ttlMs", "cacheScope")
		}
		s.has(p.call("echo", `{}`), "-32602", "unknown tool")
		s.has(p.call("notes.nothing", `{}`), "-32602", "unknown tool")
		s.has(p.call("notes.send", `{"bcc":"x"}`), "bcc")
		s.has(p.do("tools/list", `{"cursor":"notes=1"}`), "invalid cursor")
		s.calls(2)
		if got := s.received("tools/call")[0]; s.modern &&
			(got.header.Get("Mcp-Name") != "echo" || got.header.Get("Mcp-Param-Message") != "hi") {
			s.Errorf("the server got the headers %v", got.header)
		}
	})
}

func TestAServersQuestionReachesTheClientInEveryEra(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		p := s.start().connect("")
		s.has(p.call("notes.ask", `{}`), "Hello, Ada")
		if got := fmt.Sprint(p.asked); got != "[[notes] Who?]" {
			s.Errorf("the client was asked %s", got)
		}
		if !s.modern {
			s.calls(1)
		}
		if !s.stateless || !s.modern {
			mute := s.connectWith("", `{}`)
			if s.lacks(mute.call("notes.ask", `{}`), "Ada"); len(mute.asked) > 0 {
				s.Errorf("a client without elicitation was asked %s", mute.asked)
			}
		}
	})
}

func TestAWaitingCallIsTakenUpOnceAndByItsOwner(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, false)
	s.signIn()
	ada, bob := s.start().connect(s.token("ada", "")), s.connect(s.token("bob", ""))
	state := mcp.Parse([]byte(ada.post("tools/call",
		`{"name":"notes.ask","arguments":{"n":1}}`).next())).At("result").Get("requestState")
	retry := func(p *testClient, arguments string) string {
		return p.do("tools/call", fmt.Sprintf(`{"name":"notes.ask","arguments":%s,"requestState":%s,`+
			`"inputResponses":{"question":{"action":"accept","content":{"name":"Eve"}}}}`, arguments, state))
	}
	s.has(retry(bob, `{"n":1}`), "no call waits")
	s.has(retry(ada, `{"n":2}`), "no call waits")
	s.has(retry(ada, `{"n":1}`), "Hello, Eve")
	s.has(retry(ada, `{"n":1}`), "no call waits")
	state = mcp.Quote("altered")
	s.has(retry(ada, `{"n":1}`), "not issued here")
	s.calls(1)
}

func TestAServersOwnStatePassesUntouched(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	const state = `"requestState":"assay-call.\u00e9"`
	s.start().connect("").do("tools/call", `{"name":"notes.echo",`+state+`}`)
	s.has(string(s.received("tools/call")[0].JSON()), state)
}

func TestProgressAndCancellationInEveryEra(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		p := s.start().connect("")
		r := p.post("tools/call", `{"name":"notes.slow","_meta":{"progressToken":"mine"}}`)
		if s.has(r.next(), mcp.MethodProgress, `"progressToken":"mine"`); s.stateless {
			r.hangUp()
		} else {
			p.send(http.MethodPost,
				fmt.Sprintf(`{"jsonrpc":"2.0","method":%q,"params":{"requestId":%d}}`, mcp.MethodCancelled, p.lastID))
			s.lacks(r.next(), "id")
		}
		s.eventually("the server hears of it", func() (heard bool) {
			s.change(func() { heard = s.cancelled == 1 })
			return heard && (s.modern || len(s.received(mcp.MethodCancelled)) == 1)
		})
	})
}

func TestLogsFollowTheClientsLevel(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		p := s.start().connect("")
		if s.stateless {
			s.lacks(p.call("notes.shout", `{}`), mcp.MethodLog)
		} else {
			s.has(p.do("logging/setLevel", `{"level":"info"}`), `"result":{}`)
		}
		got := p.do("tools/call",
			`{"name":"notes.shout","arguments":{},"_meta":{"io.modelcontextprotocol/logLevel":"info"}}`)
		s.has(got, `"level":"error"`, `"logger":"notes"`)
		s.lacks(got, "debug")
	})
}

func TestChangesAreAnnouncedInEveryEra(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		p := s.start().connect("")
		stream := p.listen("assay://notes/note://1")
		s.eventually("the gateway listens", func() (open bool) {
			s.change(func() { open = len(s.streams) >= 2 })
			return open
		})
		await := func(want string) {
			for m := stream.next(); !strings.Contains(m, want); m = stream.next() {
				if m == "" {
					s.Fatalf("the stream ends without %s", want)
				}
			}
		}
		s.announce(`"method":"notifications/resources/updated","params":{META"uri":"note://1"}`)
		await(`"uri":"assay://notes/note://1"`)
		s.announce(`"method":"notifications/tools/list_changed","params":{META"x":1}`)
		await("notifications/tools/list_changed")
	})
}

func TestAServerThatIgnoresDiscoverIsLegacy(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for time-outs")
	}
	t.Parallel()
	s := newFixture(t, true, false)
	s.change(func() { s.ignoresDiscover = true })
	s.has(s.start().connect("").call("notes.echo", `{"message":"hi"}`), "Echo: hi")
	if got := len(s.received("server/discover")); got != 1 {
		t.Errorf("the server was probed %d times", got)
	}
}

func TestServerThatForgetsItsCapabilitiesIsListed(t *testing.T) {
	inEveryEra(t, func(s *fixture) {
		s.change(func() { s.forgetsCapabilities = true })
		s.has(s.start().connect("").do("tools/list", `{}`), "notes.echo")
	})
}

func TestClientLearnsThatAServerHasEndedItsSubscription(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, true)
	listening := s.start().connect("").listen("assay://notes/note://1")
	s.eventually("every stream is open", func() bool {
		var open int
		s.change(func() { open = len(s.streams) })
		return open == len(s.received(mcp.MethodListen))
	})
	for _, r := range s.received(mcp.MethodListen) {
		if r.At("params").At("notifications").Has(keyResources) {
			s.announce(fmt.Sprintf(`"method":%q,"params":{"requestId":%s}`, mcp.MethodCancelled, r.Get("id")))
		}
	}
	s.has(listening.next(), `"result"`)
}

func TestRoundsOfWaitingDoNotCountAsQuestions(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, true)
	rounds := 0
	s.reply = func(mcp.Members) string {
		const waiting = `"result":{"resultType":"input_required","requestState":"waiting"`
		switch rounds++; {
		case rounds <= 2:
			return waiting + `}`
		case rounds <= maxRounds+1:
			return waiting + `,"inputRequests":{"who":{` + who + `}}}`
		}
		return ""
	}
	s.has(s.start().connect("").call("notes.echo", `{}`), "Echo")
}

func TestAPageThatALegacyServerRequiresBecomesAQuestion(t *testing.T) {
	t.Parallel()
	s := newFixture(t, true, false)
	visited := false
	s.reply = func(mcp.Members) string {
		if visited = !visited; !visited {
			return ""
		}
		return `"error":{"code":-32042,"message":"no","data":{"elicitations":[{"mode":"url","elicitationId":"1",` +
			`"url":"https://notes.example/connect","message":"Connect."}]}}`
	}
	p := s.start().connectWith("", `{"elicitation":{"url":{}}}`)
	s.has(p.call("notes.echo", `{}`), "Echo")
	s.has(strings.Join(p.asked, ""), "[notes] Connect.")
	p.action = "decline"
	s.has(p.call("notes.echo", `{}`), "the user declined")
	s.calls(3)
	s.change(func() { visited = false })
	s.has(s.connect("").call("notes.echo", `{}`), "-32021", `"url":{}`)
}

func TestToolsThatNeedTasksAreNotListed(t *testing.T) {
	t.Parallel()
	s := newFixture(t, false, false)
	jobs := newUpstream(t, false)
	jobs.tools = `[{"name":"must","execution":{"taskSupport":"required"}},` +
		`{"name":"may","execution":{"taskSupport":"optional"}}]`
	s.pinUpstream("local/jobs", jobs)
	list := s.start().connect("").do("tools/list", `{}`)
	s.has(list, "jobs.may")
	s.lacks(list, "jobs.must")
}
