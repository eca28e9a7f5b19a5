package mcp

import (
	"cmp"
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
// names a session. Its error is a [*Rejection], which the caller must send with [Exchange.Finish].
func (x *Exchange) Read(limit int) error {
	header, method := x.HTTP.Header, x.HTTP.Method
	if method != http.MethodPost {
		inSession := header.Get(SessionHeader) != "" && header.Get(VersionHeader) != StatelessVersion
		if inSession && (method == http.MethodGet || method == http.MethodDelete) {
			return nil
		}
		x.SetHeader("Allow", http.MethodPost)
		return reject(http.StatusMethodNotAllowed, "only POST is allowed without a session")
	}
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
	body, err := io.ReadAll(http.MaxBytesReader(x.w, x.HTTP.Body, int64(limit)))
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
	return x.stream(nil)
}

// Send sends a message ahead of the response, and reports whether the client is still there.
func (x *Exchange) Send(m Message) bool {
	data, err := Encode(m)
	x.mu.Lock()
	defer x.mu.Unlock()
	return err == nil && x.stream(messageEvent(data))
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
	data, err := Encode(m)
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case err != nil || x.closed:
	case x.streaming:
		x.stream(messageEvent(data))
	default:
		x.w.Header().Set("Content-Type", "application/json")
		x.w.WriteHeader(cmp.Or(status, http.StatusOK))
		_, _ = x.w.Write(data)
	}
	x.closed = true
}

// Close ends the reply. Whatever the server says about the request afterwards is dropped.
func (x *Exchange) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed = true
	if x.keepAlive != nil {
		x.keepAlive.Stop()
	}
}

func messageEvent(data []byte) []byte {
	return slices.Concat([]byte("event: message\ndata: "), data, []byte("\n\n"))
}

// stream writes to the event stream. The caller holds x.mu.
func (x *Exchange) stream(data []byte) bool {
	if x.closed {
		return false
	}
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", eventStream)
		x.w.Header().Set("Cache-Control", "no-cache")
		x.w.Header().Set("X-Accel-Buffering", "no")
	}
	control := http.NewResponseController(x.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, err := x.w.Write(data)
	x.closed = err != nil || control.Flush() != nil
	_ = control.SetWriteDeadline(time.Time{})
	return !x.closed
}
