package guard

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// An outline is enough of a malformed message to tell who is waiting for it. Nothing is ever
// passed on from one.
type outline struct {
	ID     jsontext.Value `json:"id"`
	Method jsontext.Value `json:"method"`
	Result jsontext.Value `json:"result"`
	Error  jsontext.Value `json:"error"`
}

func (o outline) isResponse() bool { return o.Method == nil && (o.Result != nil || o.Error != nil) }

// outlines returns one for a message, several for a batch, and none for what is not JSON.
func outlines(data []byte) []outline {
	var batch []outline
	if json.Unmarshal(data, &batch, lenient) == nil {
		return batch
	}
	var one outline
	if json.Unmarshal(data, &one, lenient) == nil {
		return []outline{one}
	}
	return nil
}
