package guard

import (
	"bytes"
	"reflect"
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
	mu        sync.Mutex
	templates map[[2]string]template
}

// A template is an event without its time, and what follows the time in its line.
type template struct {
	event *Event
	rest  []byte
}

func (m *lineMaker) line(e Event) ([]byte, error) {
	const start = `{"time":"`
	at, key := e.Time, [2]string{e.Event, e.Name}
	e.Time = time.Time{}
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.templates[key]
	if !reflect.DeepEqual(t.event, &e) {
		line, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
		if err != nil {
			return nil, err
		}
		if m.templates == nil || len(m.templates) >= maxTemplates {
			m.templates = map[[2]string]template{}
		}
		t = template{&e, line[len(start)+bytes.IndexByte(line[len(start):], '"'):]}
		m.templates[key] = t
	}
	// With room for the line end.
	line := append(make([]byte, 0, len(start)+len(time.RFC3339Nano)+len(t.rest)+1), start...)
	return append(at.AppendFormat(line, time.RFC3339Nano), t.rest...), nil
}
