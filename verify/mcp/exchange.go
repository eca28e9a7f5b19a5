package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// bodyTimeout is how long a client may take to send a request's body.
	bodyTimeout = time.Minute
	// writeTimeout is how long a client that has stopped reading can delay the server's other messages.
	writeTimeout = 10 * time.Second
	// writeBytes is how much a client must take within writeTimeout.
	writeBytes = 64 << 10
	// keepAliveInterval is the time between the comments that keep a quiet stream open.
	keepAliveInterval = 15 * time.Second
)

// A Rejection says that a client has broken the protocol's rules, or that there is no room for it.
// Its text is meant for that client.
type Rejection struct {
	Code int
	// Status is for a client on HTTP.
	Status int
	Text   string
}

func (r *Rejection) Error() string { return r.Text }

func badRequest(code int, text string) error { return &Rejection{code, http.StatusBadRequest, text} }
func reject(status int, text string) error   { return &Rejection{CodeInvalidRequest, status, text} }

// decodeFromClient is [Decode] with a [*Rejection] as its error. The message then holds only the id of
// the malformed request, if it clearly has one.
func decodeFromClient(data []byte) (Message, error) {
	m, err := Decode(data)
	if err == nil {
		return m, nil
	}
	if !jsontext.Value(data).IsValid(lenient) {
		return m, badRequest(CodeParse, err.Error())
	}
	if found := Outlines(data); jsontext.Value(data).Kind() == '{' && len(found) == 1 {
		o := found[0]
		isResponse := o.Method == nil && (o.Result != nil || o.Error != nil)
		if !isResponse && (o.ID.Kind() == '"' || o.ID.Kind() == '0') && o.ID.IsValid() {
			m.ID = o.ID
		}
	}
	return m, badRequest(CodeInvalidRequest, err.Error())
}

// An Exchange is one request to a Streamable HTTP endpoint, and the reply to it. The reply is plain JSON
// if the response is its first message, and an event stream otherwise.
type Exchange struct {
	// Message is what the client has posted, and Stateless is its era. [Exchange.Read] sets both.
	Message
	Stateless bool
	HTTP      *http.Request
	body      *meter

	// mu guards the rest, and is held while the reply is written.
	mu                sync.Mutex
	w                 http.ResponseWriter
	streaming, closed bool
	keepAlive         *time.Timer
}

// NewExchange writes nothing yet. The handler must call [Exchange.Close] before it returns.
func NewExchange(w http.ResponseWriter, req *http.Request) *Exchange {
	return &Exchange{HTTP: req, w: w}
}

// Read accepts a POST of at most limit bytes whose headers agree with its body, or a GET or DELETE that
// names a session. Its error is a [*Rejection], which the caller must send with [Exchange.Finish]. The body counts
// against the budget until [Exchange.Close].
func (x *Exchange) Read(limit int, budget *Budget) error {
	header, method := x.HTTP.Header, x.HTTP.Method
	if method != http.MethodPost {
		inSession := header.Get(SessionHeader) != "" && header.Get(VersionHeader) != StatelessVersion
		if inSession && (method == http.MethodGet || method == http.MethodDelete) {
			return nil
		}
		x.SetHeader("Allow", http.MethodPost)
		return reject(http.StatusMethodNotAllowed, "only POST is allowed without a session")
	}
	x.body = budget.meter(http.MaxBytesReader(x.w, x.HTTP.Body, int64(limit)), x.HTTP.Context().Done())
	body, err := x.readBody(limit)
	if err != nil {
		return err
	}
	x.Stateless = header.Get(VersionHeader) >= StatelessVersion
	if x.Message, err = decodeFromClient(body); err != nil || !x.IsRequest() {
		return err
	}
	_, meta, err := RequestFields(x.Message)
	if err != nil {
		return err
	}
	x.Stateless = x.Stateless || meta[MetaVersion] != nil
	return checkHeaders(header, x.Message, meta, x.Stateless)
}

func (x *Exchange) readBody(limit int) ([]byte, error) {
	// The HTTP server's ReadTimeout would also end a call that takes long, so only the body has a deadline.
	control := http.NewResponseController(x.w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	if contentType(x.HTTP.Header) != "application/json" {
		return nil, reject(http.StatusUnsupportedMediaType, "the Content-Type must be application/json")
	}
	body, err := io.ReadAll(x.body)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return nil, reject(http.StatusRequestEntityTooLarge, (&SizeError{Limit: limit}).Error())
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, reject(http.StatusRequestTimeout, "the request's body did not arrive within "+bodyTimeout.String())
	case err != nil:
		return nil, badRequest(CodeParse, err.Error())
	}
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

// KeepAlive turns a reply that takes long into an event stream, and sends comments that keep it open.
func (x *Exchange) KeepAlive() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.keepAlive = time.AfterFunc(keepAliveInterval, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.stream([]byte(":\n\n")) {
			x.keepAlive.Reset(keepAliveInterval)
		}
	})
}

// Hold returns a function that calls release, unless the client has hung up, which has already called it. So a request
// that never ends cannot keep a session or a connection from giving way to another.
func (x *Exchange) Hold(release func()) func() {
	stop := context.AfterFunc(x.HTTP.Context(), release)
	return func() {
		if stop() {
			release()
		}
	}
}

// SetHeader sets a header of the reply, unless the reply has begun.
func (x *Exchange) SetHeader(name, value string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.streaming && !x.closed {
		x.w.Header().Set(name, value)
	}
}

// Accept answers a notification or a response.
func (x *Exchange) Accept() { x.w.WriteHeader(http.StatusAccepted) }

// StartStream makes the reply an event stream, and reports whether the client is still there.
// An empty stream is the reply to a request that the client has cancelled.
func (x *Exchange) StartStream() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.stream()
}

// Send sends a message ahead of the response, and reports whether the client is still there.
func (x *Exchange) Send(m Message) bool {
	data, err := Encode(m)
	x.mu.Lock()
	defer x.mu.Unlock()
	return err == nil && x.stream(messageEvent(data)...)
}

// Finish sends the response, under the request's id. A status of 0 means the one that the era prescribes.
func (x *Exchange) Finish(m Message, status int) {
	m.ID = x.ID
	if x.ID == nil || x.Result != nil || x.Error != nil {
		m.ID = jsontext.Value("null")
	}
	if status == 0 && x.Stateless && m.Error != nil {
		switch m.Error.Code {
		case CodeHeaderMismatch, CodeMissingCapability, CodeUnsupportedVersion:
			status = http.StatusBadRequest
		case CodeMethodNotFound:
			status = http.StatusNotFound
		}
	}
	pieces, err := encodeInPieces(m)
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case err != nil || x.closed:
	case x.streaming:
		x.stream(messageEvent(pieces...)...)
	default:
		x.w.Header().Set("Content-Type", "application/json")
		x.w.WriteHeader(cmp.Or(status, http.StatusOK))
		x.write(pieces)
	}
	x.closed = true
}

// Close ends the reply. Whatever the server says about the request afterwards is dropped.
func (x *Exchange) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed = true
	if x.body != nil {
		x.body.finish()
	}
	if x.keepAlive != nil {
		x.keepAlive.Stop()
	}
}

// encodeInPieces is [Encode] that does not copy a large result.
func encodeInPieces(m Message) ([][]byte, error) {
	result := m.Result
	if len(result) < writeBytes || bytes.ContainsAny(result, "\r\n") {
		data, err := Encode(m)
		return [][]byte{data}, err
	}
	m.Result = nil
	head, err := Encode(m)
	return [][]byte{bytes.TrimSuffix(head, []byte("}")), []byte(`,"result":`), result, []byte("}")}, err
}

func messageEvent(pieces ...[]byte) [][]byte {
	return slices.Concat([][]byte{[]byte("event: message\ndata: ")}, pieces, [][]byte{[]byte("\n\n")})
}

// write reports whether the client took everything. It gives up on one that stops reading, but not on a slow one.
// The caller holds x.mu.
func (x *Exchange) write(pieces [][]byte) (ok bool) {
	control := http.NewResponseController(x.w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for _, piece := range pieces {
		for chunk := range slices.Chunk(piece, writeBytes) {
			_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
			if _, err := x.w.Write(chunk); err != nil {
				return false
			}
		}
	}
	return !x.streaming || control.Flush() == nil
}

// stream writes to the event stream. The caller holds x.mu.
func (x *Exchange) stream(pieces ...[]byte) bool {
	if x.closed {
		return false
	}
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", eventStream)
		x.w.Header().Set("Cache-Control", "no-cache")
		x.w.Header().Set("X-Accel-Buffering", "no")
	}
	x.closed = !x.write(pieces)
	return !x.closed
}
