package telemetry

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestLineIsWhatMarshalWouldGive(t *testing.T) {
	full := Event{Time: time.Unix(1, 500).UTC(), PID: 7, Sent: new(false), Destinations: []string{"a", "b"}}
	for field, value := range reflect.ValueOf(&full).Elem().Fields() {
		if value.Kind() == reflect.String {
			value.SetString(field.Name + " \"é\n\xff<")
		} else if _, ok := value.Interface().(manifest.Digest); ok {
			value.Set(reflect.ValueOf(manifest.Sum([]byte(field.Name))))
		}
		if value.IsZero() {
			t.Errorf("this test gives %s no value", field.Name)
		}
	}
	for _, e := range []Event{{}, full} {
		if got, want := e.line(), must(json.Marshal(e, jsontext.AllowInvalidUTF8(true))); !bytes.Equal(got, want) {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
