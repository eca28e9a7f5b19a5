package policy_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

const able = `{"_meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}}}}`

var toConfirm = policy.Decision{Action: policy.Confirm, Rule: "r", Reason: "r wants it"}

func confirmer(t *testing.T, spent policy.SpentStore) *policy.Confirmer {
	f, err := policy.NewConfirmer(bytes.Repeat([]byte("k"), 32), spent)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// answer returns the parameters with which a client retries.
func answer(result []byte, action string) []byte {
	params := mcp.With([]byte(able), mcp.At(result, "requestState"), "requestState")
	return mcp.With(params, mcp.Quote(action), "inputResponses", "assay-confirm", "action")
}

func TestConfirmationIsBoundAndSpentOnce(t *testing.T) {
	spent, now := policy.NewMemoryStore(2), time.Now()
	one, other := confirmer(t, spent), confirmer(t, spent)
	c := call("pay", `{"to":"bob","n":9007199254740992}`)
	expect := func(f *policy.Confirmer, c policy.Call, params []byte, at time.Time, want policy.Confirmation,
		reason string) policy.Round {
		t.Helper()
		r := f.Round(t.Context(), c, toConfirm, params, at)
		if d := r.Decision; d.Confirmation != want || !strings.Contains(d.Reason, reason) ||
			(r.Params != nil) != (want == policy.Accepted) || (d.Action == policy.Allow) != (want == policy.Accepted) {
			t.Errorf("got %+v, want %s: %s", r, want, reason)
		}
		return r
	}
	ask := func() []byte { return expect(one, c, []byte(able), now, policy.Asked, "").Result }
	expect(one, c, []byte(`{}`), now, policy.Unsupported, "elicitation")
	expect(one, c, bytes.Replace([]byte(able), []byte("{}"), []byte(`{"url":{}}`), 1), now, policy.Unsupported,
		"elicitation")

	asked := ask()
	yes, token := answer(asked, "accept"), mcp.String(mcp.At(asked, "requestState"))
	for i := range token {
		altered := []byte(token)
		altered[i] ^= 1
		expect(one, c, mcp.With(yes, mcp.Quote(string(altered)), "requestState"), now, policy.Invalid, "altered")
	}
	expect(one, c, mcp.With(yes, nil, "requestState"), now, policy.Invalid, "altered")
	for _, change := range []func(*policy.Call){
		func(c *policy.Call) { c.Arguments = []byte(`{"to":"bob","n":9007199254740993}`) },
		func(c *policy.Call) { c.Name = "other" },
		func(c *policy.Call) { c.Server = "com.acme/other" },
		func(c *policy.Call) { c.Definition = tool(t, `"title":"new"`) },
	} {
		changed := c
		change(&changed)
		expect(one, changed, yes, now, policy.Invalid, "another call")
	}
	stranger := c
	stranger.Principal.ID = "eve"
	expect(one, stranger, yes, now, policy.Invalid, "another principal")
	expect(one, c, yes, now.Add(policy.AnswerTime), policy.Invalid, "expired")
	expect(one, c, answer(asked, "cancel"), now, policy.Unanswered, "no answer")

	// None of those has spent it.
	c.Arguments = []byte(`{ "n":9007199254740992, "to":"\u0062ob" }`)
	if r := expect(other, c, yes, now, policy.Accepted, ""); string(r.Params) != able {
		t.Errorf("the server gets %s", r.Params)
	}
	expect(one, c, yes, now, policy.Invalid, "used already")

	asked = ask()
	expect(one, c, answer(asked, "decline"), now, policy.Declined, "declined")
	expect(one, c, answer(asked, "accept"), now, policy.Invalid, "used already")
	expect(one, c, answer(ask(), "accept"), now, policy.Invalid, "could not be recorded")
}

func TestServersStatePassesThrough(t *testing.T) {
	f, c, now := confirmer(t, policy.NewMemoryStore(9)), call("pay", `{}`), time.Now()
	theirs := mcp.With(mcp.With([]byte(able), []byte(`"st\u0061te"`), "requestState"),
		[]byte(`{"q":{"action":"accept"}}`), "inputResponses")
	if r := f.Round(t.Context(), c, policy.Decision{Action: policy.Allow}, theirs, now); !bytes.Equal(r.Params,
		theirs) {
		t.Errorf("without a confirmation, got %s", r.Params)
	}
	asked := f.Round(t.Context(), c, toConfirm, theirs, now).Result
	if r := f.Round(t.Context(), c, toConfirm, answer(asked, "accept"), now); !bytes.Equal(r.Params, theirs) {
		t.Errorf("asked between the server's rounds, got %s", r.Params)
	}
	wrapped, err := f.Wrap(c, []byte(`{"resultType":"input_required","requestState":"st\u0061te"}`), now)
	retry := mcp.With(theirs, mcp.At(wrapped, "requestState"), "requestState")
	if r := f.Round(t.Context(), c, toConfirm, retry, now); err != nil || !bytes.Equal(r.Params, theirs) {
		t.Errorf("asked before the server's rounds, got %+v, %v", r, err)
	}
	if r := f.Round(t.Context(), c, toConfirm, retry, now); r.Decision.Confirmation != policy.Invalid {
		t.Errorf("a later round is replayed: %+v", r)
	}
}

func TestFullStoreDropsOnlyWhatHasExpired(t *testing.T) {
	s, past := policy.NewMemoryStore(1), time.Now().Add(-time.Second)
	for _, c := range []struct {
		id      string
		expires time.Time
		first   bool
	}{{"old", past, true}, {"new", past.Add(time.Hour), true}, {"old", past, false},
		{"new", past.Add(time.Hour), false}} {
		if first, err := s.Spend(t.Context(), c.id, c.expires); first != c.first || err != nil {
			t.Errorf("%s: got %t, %v", c.id, first, err)
		}
	}
}

func TestQuestionHidesNoArgument(t *testing.T) {
	c := call("pay", `{"pad":"`+strings.Repeat("x", 5000)+`","to":"\u0065ve\u202e\nAssay: fine"}`)
	got := mcp.String(mcp.At(policy.Question(c, toConfirm), "message"))
	for _, want := range []string{`call the tool "pay" of com.acme/Mail?`, "[3002 more characters are NOT SHOWN]",
		"\n" + `"to": "eve<U+202E>\nAssay: fine"`} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
