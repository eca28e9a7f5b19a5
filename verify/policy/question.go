package policy

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/mcp"
)

// A Confirmation is the state of a request for a person's approval.
type Confirmation string

// A decision that is Accepted has the action [Allow], and one that is Asked has [Confirm]. All others have [Deny].
const (
	Asked    Confirmation = "asked"
	Accepted Confirmation = "accepted"
	Declined Confirmation = "declined"
	// Unanswered means that the question was dismissed, failed or timed out.
	Unanswered Confirmation = "unanswered"
	// Unsupported means that the client cannot ask questions. A stateless client gets error -32021 with
	// [RequiredCapabilities].
	Unsupported Confirmation = "unsupported"
	// Invalid means that the request's state is altered, expired, already used, or for another call.
	Invalid Confirmation = "invalid"
)

// RequiredCapabilities is the data of error -32021.
const RequiredCapabilities = `{"requiredCapabilities":{"elicitation":{"form":{}}}}`

// AnswerTime is how long a person has to answer.
const AnswerTime = 5 * time.Minute

// Each argument in a question has its own length limit, so that a long one cannot push another out of sight.
const maxShownArguments, maxShownRunes = 64, 2000

// Ask takes a decision to [Confirm] and marks it as [Asked]. If a client with these capabilities cannot show a form,
// Ask denies the call instead.
func (d Decision) Ask(capabilities []byte) Decision {
	e := mcp.At(capabilities, "elicitation")
	if e.Kind() != '{' || mcp.IsSet(mcp.At(e, "url")) && !mcp.IsSet(mcp.At(e, "form")) {
		return d.refused(Unsupported, "this client cannot ask you: it does not support elicitation")
	}
	d.Confirmation = Asked
	return d
}

// Answered returns the final decision, given the client's result for a [Question]. The result is nil if there was no
// answer.
func (d Decision) Answered(result []byte) Decision {
	switch mcp.String(mcp.At(result, "action")) {
	case "accept":
		d.Action, d.Confirmation = Allow, Accepted
		return d
	case "decline":
		return d.refused(Declined, "the user declined it")
	}
	return d.refused(Unanswered, "the user gave no answer")
}

func (d Decision) refused(c Confirmation, why string) Decision {
	if d.Reason != "" {
		why = d.Reason + ", and " + why
	}
	d.Action, d.Confirmation, d.Reason = Deny, c, why
	return d
}

// Question returns the parameters of the elicitation/create request that asks a person about a call.
func Question(c Call, d Decision) []byte {
	verb := "call the tool"
	switch c.Kind {
	case manifest.KindPrompt:
		verb = "get the prompt"
	case manifest.KindResource:
		verb = "read the resource"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Assay: %s %s of %s?\nYou are asked because %s.", verb, displayValue(mcp.Quote(c.Name)),
		c.Server,
		diff.Visible(strings.TrimSuffix(d.Reason, ".")))
	text.WriteString(c.describeCopies())
	arguments, err := strictjson.Members(c.Arguments)
	if err != nil && mcp.IsSet(c.Arguments) {
		arguments = []strictjson.Member{{Key: "arguments", Value: c.Arguments}}
	}
	for i, a := range arguments {
		if i == 0 {
			text.WriteString("\n")
		} else if i == maxShownArguments {
			fmt.Fprintf(&text, "\n[%d more arguments are NOT SHOWN]", len(arguments)-i)
			break
		}
		fmt.Fprintf(&text, "\n%s: %s", displayValue(mcp.Quote(a.Key)), displayValue(a.Value))
	}
	return mcp.Object(
		mcp.Member{Key: "message", Value: mcp.Quote(text.String())},
		mcp.Member{Key: "requestedSchema", Value: []byte(`{"type":"object","properties":{}}`)})
}

// displayValue formats a value as one readable line, without unnecessary JSON escapes.
func displayValue(v jsontext.Value) string {
	v = v.Clone()
	_ = v.Format(jsontext.PreserveRawStrings(false))
	text := string(v)
	if n := utf8.RuneCountInString(text); n > maxShownRunes {
		text = fmt.Sprintf("%.*s [%d more characters are NOT SHOWN]", maxShownRunes, text, n-maxShownRunes)
	}
	return diff.Visible(text)
}
