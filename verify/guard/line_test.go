package guard

import (
	"reflect"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

// A member that is added to Event must not be taken from an earlier line.
func TestEveryMemberOfAnEventReachesItsLine(t *testing.T) {
	base := Event{Time: time.Now().UTC(), Event: eventCall, Sent: new(true)}
	for i := range reflect.TypeFor[Event]().NumField() {
		var m lineMaker
		changed := base
		switch field := reflect.ValueOf(&changed).Elem().Field(i); field.Kind() {
		case reflect.String:
			field.SetString("other")
		case reflect.Int:
			field.SetInt(1)
		case reflect.Array:
			field.Index(0).SetUint(1)
		case reflect.Slice:
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		case reflect.Pointer:
			field.Set(reflect.New(field.Type().Elem()))
		default:
			field.Set(reflect.ValueOf(base.Time.Add(time.Second)))
		}
		for _, e := range []Event{base, changed, base} {
			if got, want := string(must(m.line(e))), string(must(json.Marshal(e))); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
}
