package mcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestBrokenReplyIsResumed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		w.Header().Set(SessionHeader, "s")
		switch {
		case r.Method == http.MethodPost:
			// The second event is unfinished, so its id does not count.
			fmt.Fprint(w, "id: 1\ndata:\n\nid: 2\n")
		case r.Header.Get("Last-Event-ID") == "1" && r.Header.Get(SessionHeader) == "s":
			fmt.Fprint(w, `data: {"jsonrpc":"2.0","id":7,"result":{}}`+"\n\n")
		default:
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	h, err := Dial(Endpoint{URL: server.URL, MaxMessageBytes: 1024})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	var got Message
	if err := h.Exchange(t.Context(), Message{ID: []byte("7"), Method: "initialize"}, nil,
		func(m Message) { got = m }); err != nil || string(got.Result) != "{}" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestHeaderValuesSurvive(t *testing.T) {
	for value, wrapped := range map[string]bool{"plain": false, "": false, "é": true, " a": true, "a\r\nb": true,
		"=?base64?YQ==?=": true} {
		text := EncodeHeader(value)
		if back, ok := decodeHeader(text); !ok || back != value || wrapped == (text == value) {
			t.Errorf("%q became %q, and then %q", value, text, back)
		}
	}
}
