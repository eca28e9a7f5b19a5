package schema

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/internal/plainjson"
)

// A longText is a string that is still as it was spelled. Most schemas ask only for its type.
type longText []byte

const minLongText = 512

// String drops the error, since only a valid string becomes a longText.
func (t longText) String() string {
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(t)), t)
	return string(text)
}

func (t longText) MarshalJSON() ([]byte, error) { return jsontext.AppendQuote(nil, t.String()) }

// Skim is [Parse] for a value that is only to be validated, and refers to data.
func Skim(data []byte) (any, error) {
	object, ok := plainjson.Tree(data, func(spelled []byte) any {
		switch spelled[0] {
		case '"':
			if len(spelled) >= minLongText {
				return longText(spelled)
			}
			return longText(spelled).String()
		case 't', 'f':
			return spelled[0] == 't'
		case 'n':
			return nil
		}
		n, _ := number(string(spelled)) // A plain number is in range.
		return n
	})
	if !ok {
		return Parse(data)
	}
	return object, nil
}

// spelledOut returns t as a string, unless n can judge it unread.
func (r *run) spelledOut(n *node, t longText) any {
	// A character takes from one byte to the six of an escape.
	most := int64(len(t) - len(`""`))
	unread := n.pattern == nil && n.choices == nil
	for _, b := range n.bounds {
		unread = unread && (b.keyword[len("min"):] != "Length" || b.admits(most) && b.admits(most/6))
	}
	if unread {
		return t
	}
	r.charge(len(t) / bytesPerStep)
	return t.String()
}
