package test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// An oversizedAnswer writes an answer that is past a limit. The id is that of the request, if it has one.
type oversizedAnswer func(w http.ResponseWriter, id string)

// writeForever repeats a piece until the reader hangs up.
func writeForever(w io.Writer, piece string) {
	for chunk := []byte(strings.Repeat(piece, 1<<16)); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func endless(contentType, piece string) oversizedAnswer {
	return func(w http.ResponseWriter, _ string) {
		w.Header().Set("Content-Type", contentType)
		writeForever(w, piece)
	}
}

// gzipBomb inflates a thousandfold, and without end: a gzip stream may have many members.
func gzipBomb(w http.ResponseWriter, _ string) {
	var member strings.Builder
	z := gzip.NewWriter(&member)
	_, _ = z.Write([]byte(strings.Repeat(" ", 1<<20)))
	_ = z.Close()
	w.Header().Set("Content-Encoding", "gzip")
	for err := error(nil); err == nil; {
		_, err = io.WriteString(w, member.String())
	}
}

// answers gives the result whose text the function returns.
func answers(result func() string) oversizedAnswer {
	return func(w http.ResponseWriter, id string) {
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, id, result())
	}
}

// numbered joins n items, in each of which %d is its number.
func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format+",", i)
	}
	return strings.TrimSuffix(b.String(), ",")
}

func toolWith(schema string) string { return `{"tools":[{"name":"a","inputSchema":` + schema + `}]}` }

// listingServer is an MCP server whose tools/list is answered by whatever the pointer holds.
func listingServer(t testing.TB, list *atomic.Pointer[oversizedAnswer]) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m struct {
			ID     json.RawMessage `json:"id"`
			Method string          `json:"method"`
		}
		w.Header().Set("Content-Type", "application/json")
		switch err := json.NewDecoder(r.Body).Decode(&m); {
		case err != nil:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case m.ID == nil:
			w.WriteHeader(http.StatusAccepted)
		case m.Method == "initialize":
			fmt.Fprintf(w,
				`{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}}`, m.ID)
		case m.Method == "tools/list":
			(*list.Load())(w, string(m.ID))
		default:
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no such method"}}`, m.ID)
		}
	}))
	t.Cleanup(s.Close)
	return s.URL
}

// listingSession is what a client writes to list the tools. It then waits for the answer, as a real one does.
const listingSession = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25",` +
	`"capabilities":{},"clientInfo":{"name":"t","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}
`

// listThrough writes that session to a guard, and returns the answer to the listing.
func listThrough(in io.WriteCloser, out io.Reader) string {
	defer in.Close()
	go func() { _, _ = io.WriteString(in, listingSession) }()
	for dec := json.NewDecoder(out); ; {
		var answer json.RawMessage
		if err := dec.Decode(&answer); err != nil || strings.HasPrefix(string(answer), `{"jsonrpc":"2.0","id":2,`) {
			return string(answer)
		}
	}
}
