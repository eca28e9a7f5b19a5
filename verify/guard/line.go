package guard

import (
	"bytes"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxTemplates bounds the lines that are kept.
const maxTemplates = 256

// A lineMaker encodes events. Calls to one tool mostly differ in their time alone, and encoding
// the rest anew would take as long as checking them. The zero value is ready.
type lineMaker struct {
	mu sync.Mutex
	// sent has, for each name, the last call that went out, and what follows the time in its line.
	sent map[string]*template
}

type template struct {
	Event
	rest []byte
}

func (m *lineMaker) line(e Event) ([]byte, error) {
	const start = `{"time":"`
	if e.Sent == nil || !*e.Sent || e.Destinations != nil {
		return json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.sent[e.Name]; t != nil && t.repeats(&e) {
		// With room for the line end.
		line := append(make([]byte, 0, len(start)+len(time.RFC3339Nano)+len(t.rest)+1), start...)
		return append(e.Time.AppendFormat(line, time.RFC3339Nano), t.rest...), nil
	}
	line, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	if m.sent == nil || len(m.sent) >= maxTemplates {
		m.sent = map[string]*template{}
	}
	m.sent[e.Name] = &template{e, bytes.Clone(line[len(start)+bytes.IndexByte(line[len(start):], '"'):])}
	return line, nil
}

// repeats compares the members that [lineMaker.line] has not.
func (e *Event) repeats(o *Event) bool {
	return e.Event == o.Event && e.Server == o.Server && e.Version == o.Version && e.Release == o.Release && e.Lockfile == o.Lockfile && e.PID == o.PID &&
		e.Method == o.Method && e.Kind == o.Kind && e.Definition == o.Definition && e.Code == o.Code && e.Reason == o.Reason &&
		e.Principal == o.Principal && e.Action == o.Action && e.Observed == o.Observed && e.Rule == o.Rule && e.Policy == o.Policy && e.Confirmation == o.Confirmation
}
