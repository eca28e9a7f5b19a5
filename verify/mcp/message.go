package mcp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// maxDepth is the nesting that the official SDK for Go accepts.
const maxDepth = 1000

// A Message is a request (Method and ID), a notification (Method alone) or a response.
type Message struct {
	ID     jsontext.Value
	Method string
	Params jsontext.Value
	Result jsontext.Value
	Error  *Error

	// body is the Params or the Result as [Decode] found it, and arguments is its member of that name.
	body, arguments splitObject
	// flaw is why [Decode] refused the message, if it came from a server and its text had to be repaired.
	flaw error
	// lease is set if the message counts against a [Budget].
	lease *lease
}

// A splitObject is a JSON object whose members are known.
type splitObject struct {
	text    jsontext.Value
	members []Member
}

// Members splits an object. It does not parse the message's body or arguments again if [Decode] has done so.
func (m Message) Members(object jsontext.Value) ([]Member, error) {
	for _, known := range [...]*splitObject{&m.body, &m.arguments} {
		if object.Kind() == '{' && bytes.Equal(object, known.text) {
			return known.members, nil
		}
	}
	return strictjson.Members(object)
}

// Body returns a message's parameters, or else its result.
func (m Message) Body() jsontext.Value {
	if m.Params != nil {
		return m.Params
	}
	return m.Result
}

// Fields is [Fields] for [Message.Body]. It does not parse again what [Decode] has parsed.
func (m Message) Fields(keys ...string) (map[string]jsontext.Value, error) {
	members, err := m.Members(m.Body())
	if err != nil {
		return nil, err
	}
	return pick(members, keys...)
}

// IsRequest reports whether m asks for a response.
func (m Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// An Error is the error member of a response.
type Error struct {
	Code    int
	Message string
	Data    jsontext.Value
}

func (e *Error) Error() string { return fmt.Sprintf("the server answered with error %d", e.Code) }

// Encode returns m on one line, without a line end. Its values must be valid JSON, as those from
// [Decode] are: they are copied, not read again.
func Encode(m Message) ([]byte, error) { return encode(nil, m) }

// An Encoder encodes one message after another into the same memory.
type Encoder struct{ kept []byte }

// maxKept bounds the buffer that an Encoder keeps, so that the memory of one huge message is freed.
const maxKept = 256 << 10

// Line is [Encode] with a line end. The result is valid until the next call.
func (e *Encoder) Line(m Message) ([]byte, error) {
	line, err := encode(e.kept, m)
	line = append(line, '\n')
	if cap(line) <= maxKept {
		e.kept = line
	}
	return line, err
}

func encode(buffer []byte, m Message) ([]byte, error) {
	line := slices.Grow(buffer[:0], len(m.ID)+len(m.Method)+len(m.Params)+len(m.Result)+64)
	line = append(line, `{"jsonrpc":"2.0"`...)
	add := func(key string, value []byte) {
		if value != nil {
			line = append(append(line, key...), value...)
		}
	}
	add(`,"id":`, m.ID)
	if m.Method != "" {
		add(`,"method":`, Quote(m.Method))
	}
	add(`,"params":`, m.Params)
	add(`,"result":`, m.Result)
	if m.Error != nil {
		add(`,"error":{"code":`, strconv.AppendInt(nil, int64(m.Error.Code), 10))
		add(`,"message":`, Quote(m.Error.Message))
		add(`,"data":`, m.Error.Data)
		line = append(line, '}')
	}
	line = append(line, '}')
	if bytes.IndexByte(line, '\n') < 0 && bytes.IndexByte(line, '\r') < 0 {
		return line, nil
	}
	err := (*jsontext.Value)(&line).Compact()
	return line, err
}

// A MalformedError reports a message that [Decode] refuses. Its text may quote the sender.
type MalformedError struct {
	Data []byte
	err  error
}

func (e *MalformedError) Error() string { return "malformed JSON-RPC message: " + e.err.Error() }
func (e *MalformedError) Unwrap() error { return e.err }

// Limit returns the cause if the message is past a limit, and nil otherwise. Its text quotes nothing of the message.
func (e *MalformedError) Limit() error {
	if errors.Is(e.err, strictjson.ErrTooDeep) || errors.Is(e.err, strictjson.ErrTooManyKeys) {
		return e.err
	}
	return nil
}

// Decode reads one message, whose values point into data.
// Members that JSON-RPC does not define are dropped.
func Decode(data []byte) (Message, error) {
	m, err := decode(data)
	if err != nil {
		return Message{}, &MalformedError{data, err}
	}
	return m, nil
}

// decodeFromServer is [Decode], but first replaces broken characters with U+FFFD if there are any. A server that
// shortens a text often cuts a character in two. The repaired message must pass Decode like any other.
func decodeFromServer(data []byte) (Message, error) {
	m, flaw := Decode(data)
	if flaw == nil {
		return m, nil
	}
	repaired := jsontext.Value(bytes.Clone(data))
	// Decode refuses duplicate keys afterwards. Format would keep every key to find them, without a limit.
	if repaired.Format(lenient) != nil {
		return Message{}, flaw
	}
	m, err := decode(repaired)
	if err != nil {
		return Message{}, &MalformedError{data, err}
	}
	m.flaw = flaw
	return m, nil
}

func decode(data []byte) (Message, error) {
	var m Message
	outer := make([]Member, 0, 4)
	var inner, arguments []Member
	err := strictjson.Walk(data, maxDepth, "arguments", func(depth int, member Member) {
		switch depth {
		case 3:
			arguments = append(arguments, member)
		case 2:
			if member.Key == "arguments" {
				m.arguments = splitObject{member.Value, arguments}
			}
			inner, arguments = append(inner, member), nil
		default:
			if member.Key == "params" || member.Key == "result" {
				m.body = splitObject{member.Value, inner}
			}
			outer, inner = append(outer, member), nil
		}
	})
	if err != nil {
		return Message{}, err
	}
	if kind := jsontext.Value(data).Kind(); kind == '[' {
		return Message{}, errors.New("batches are refused")
	} else if kind != '{' {
		return Message{}, errors.New("not a JSON object")
	}
	f, err := pick(outer, "jsonrpc", "id", "method", "params", "result", "error")
	if err != nil {
		return Message{}, err
	}
	if String(f["jsonrpc"]) != "2.0" {
		return Message{}, errors.New(`"jsonrpc" must be "2.0"`)
	}
	m.ID, m.Method = f["id"], String(f["method"])
	// A response has a null id when the request could not be read.
	if kind := m.ID.Kind(); m.ID != nil && kind != '"' && kind != '0' && (kind != 'n' || f["method"] != nil) {
		return Message{}, errors.New(`"id" must be a string or a number`)
	}
	switch {
	case f["method"] != nil:
		if f["result"] != nil || f["error"] != nil {
			return Message{}, errors.New(`it has both "method" and "result" or "error"`)
		}
		if m.Method == "" {
			return Message{}, errors.New(`"method" must be a name`)
		}
		m.Params = f["params"]
		if IsSet(m.Params) && m.Params.Kind() != '{' && m.Params.Kind() != '[' {
			return Message{}, errors.New(`"params" must be an object or an array`)
		}
	case IsSet(f["error"]):
		if IsSet(f["result"]) {
			return Message{}, errors.New(`it has both "result" and "error"`)
		}
		m.Error, err = decodeError(f["error"])
	case f["result"] == nil:
		return Message{}, errors.New(`it has none of "method", "result" and "error"`)
	case m.ID == nil:
		return Message{}, errors.New(`it has a "result" but no "id"`)
	default:
		m.Result = f["result"]
	}
	return m, err
}

func decodeError(raw []byte) (*Error, error) {
	f, err := Fields(raw, "code", "message", "data")
	if err != nil {
		return nil, fmt.Errorf(`"error": %w`, err)
	}
	e := &Error{Data: f["data"]}
	if IsSet(f["message"]) {
		err = json.Unmarshal(f["message"], &e.Message)
	}
	if cmp.Or(err, json.Unmarshal(f["code"], &e.Code)) != nil || !IsSet(f["code"]) {
		return nil, errors.New(`"error" must have an integer "code", and its "message" must be a string`)
	}
	return e, nil
}

var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// An Outline is enough of a malformed message to tell who is waiting for it. It must never be passed on.
type Outline struct {
	ID     jsontext.Value `json:"id"`
	Method jsontext.Value `json:"method"`
	Result jsontext.Value `json:"result"`
	Error  jsontext.Value `json:"error"`
}

// Outlines returns one outline for a message, several for a batch, and none for what is not JSON.
func Outlines(data []byte) []Outline {
	var batch []Outline
	if json.Unmarshal(data, &batch, lenient) == nil {
		return batch
	}
	var one Outline
	if json.Unmarshal(data, &one, lenient) == nil {
		return []Outline{one}
	}
	return nil
}
