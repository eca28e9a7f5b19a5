// Package results hides credentials in what a server sends, marks its text, and collects its destinations.
// docs/results.md is the manual. The package is not supported API.
//
// Make a [Filter] for one message, and call [Filter.Apply] and [Filter.Remember].
// The filter does not judge what a text means.
package results

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/assay-mcp/assay/verify/secret"
	"github.com/assay-mcp/assay/verify/secret/formats"
)

// A SecretAction says what to do with a credential in a well-known format. A greater one is stricter.
type SecretAction int

// Observe only reports the credential.
const (
	Allow SecretAction = iota
	Observe
	Redact
	Deny
)

// OwnSecret stands among the names of formats for a value of the pin's own.
const OwnSecret = "pin"

// A Treatment is what the policies want done with a result. The zero value wants nothing.
type Treatment struct {
	Secrets         SecretAction
	Untrusted, Mark bool
	// ByOrg says that an organisation's policy is among those that call the result untrusted.
	ByOrg bool
}

// And returns the treatment that does all that t and other do.
func (t Treatment) And(other Treatment) Treatment {
	return Treatment{
		max(t.Secrets, other.Secrets), t.Untrusted || other.Untrusted, t.Mark || other.Mark, t.ByOrg || other.ByOrg,
	}
}

// A Filter treats one message from a server.
type Filter struct {
	Treatment
	// Own has the pin's own secrets, which are hidden under any treatment.
	Own secret.Set
	// OutputSchemas returns the schema that structured content has to fit, or all those that it may have to fit.
	// It may be nil.
	OutputSchemas func() []*schema.Schema
	// HideState replaces a requestState that holds a credential, and that the server must get back unchanged.
	// If it is nil, the credential is hidden like any other.
	HideState func(string) string

	// Found names the formats of the credentials that Apply has found.
	Found []string

	method  string
	isError bool
	// tag names the delimiters. It is chosen after the message has arrived, so the message cannot hold it.
	tag          string
	own          ownSecrets
	structured   structuredContent
	destinations destination.Collector
}

// Denies reports whether the message must be withheld for what [Filter.Apply] has found.
func (f *Filter) Denies() bool { return f.Secrets == Deny && len(f.Found) > 0 }

// Apply returns the message as the client may see it, unless [Filter.Denies] is true afterwards.
func (f *Filter) Apply(m mcp.Message) (_ mcp.Message, err error) {
	f.method, f.isError = m.Method, m.Error != nil
	switch {
	case f.isError:
		var body jsontext.Value
		body, err = f.editBody(mcp.Members{}.WithText("message", m.Error.Message).With("data", m.Error.Data).JSON())
		m.Error = &mcp.Error{Code: m.Error.Code, Message: mcp.Parse(body).Text("message"), Data: mcp.At(body, "data")}
	case m.Params != nil:
		m.Params, err = f.editBody(m.Params)
	default:
		m.Result, err = f.editBody(m.Result)
	}
	return m, err
}

func (f *Filter) editBody(body jsontext.Value) (jsontext.Value, error) {
	if possible, err := f.findOwn(body); err != nil || !possible && f.Treatment == (Treatment{}) {
		return body, err
	}
	edited, err := mcp.EditStrings(body, f.edit)
	if err != nil || !f.structured.hasHidden {
		return edited, err
	}
	return f.keepValid(body, edited), nil
}

// Remember stores the destinations that [Filter.Apply] has found in an untrusted message. sent has the arguments of the
// call that the message answers.
func (f *Filter) Remember(
	ctx context.Context, store destination.Store, subject string, from destination.Source, sent []byte,
) error {
	record := destination.Record{Source: from, Time: time.Now(), ByOrg: f.ByOrg}
	return f.destinations.Save(ctx, store, subject, record, sent)
}

func (f *Filter) edit(at mcp.Place, text string) string {
	switch {
	case f.isState(at):
		if f.Own.FoundIn(text) || f.Secrets >= Redact && formats.Find(text) != nil {
			return f.HideState(text)
		}
		return text
	case f.isBase64(at):
		return f.editBase64(at, text)
	}
	text = f.editText(at, f.hideOwn(at, text, f.own.next(at, text)))
	if f.Mark && !at.IsNumber {
		text = f.mark(at, text)
	}
	return text
}

// isState reports whether a value is the requestState of a result, which the client only hands back.
func (f *Filter) isState(at mcp.Place) bool {
	isString := !at.IsKey && !at.IsNumber
	return f.HideState != nil && f.method == "" && isString && len(at.Path) == 1 && at.Key() == mcp.KeyState
}

// isBase64 reports whether a value is the data of an image, a sound or a binary resource.
func (f *Filter) isBase64(at mcp.Place) bool {
	isData := at.Key() == "blob" || at.Key() == "data"
	return isData && !at.IsKey && !f.isError && slices.Contains(contentKeys, at.Path[0]) &&
		!slices.ContainsFunc(at.Path, isFreeForm)
}

// isFreeForm reports whether a member holds JSON of any shape, in which a key such as "data" has no fixed meaning.
func isFreeForm(key string) bool {
	return key == "structuredContent" || key == "_meta" || key == "input"
}

// contentKeys are the members of a message that hold content blocks.
var contentKeys = []string{"content", "contents", "messages", "result", "inputRequests"}

func (f *Filter) editBase64(at mcp.Place, text string) string {
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return f.editText(at, f.hideOwn(at, text, f.Own.Find(text)))
	}
	data := string(decoded)
	edited := f.hideOwn(at, data, f.Own.Find(data))
	if utf8.ValidString(edited) {
		edited = f.editText(at, edited)
	}
	if edited != data {
		text = base64.StdEncoding.EncodeToString([]byte(edited))
	}
	// Many secrets are valid base64 as they stand.
	return f.hideOwn(at, text, f.Own.Find(text))
}

// editText hides credentials in well-known formats, and collects destinations.
func (f *Filter) editText(at mcp.Place, text string) string {
	if f.Secrets != Allow {
		var spans []secret.Span
		for _, m := range formats.Find(text) {
			f.note(m.Format)
			spans = append(spans, m.Span)
		}
		if spans != nil && f.Secrets != Observe {
			text = f.hide(at, text, secret.Merge(spans))
		}
	}
	if f.Untrusted {
		f.destinations.Read(text)
	}
	return text
}

func (f *Filter) hideOwn(at mcp.Place, text string, spans []secret.Span) string {
	if spans == nil {
		return text
	}
	f.note(OwnSecret)
	return f.hide(at, text, spans)
}

// hide puts [secret.Hidden] in place of the spans. Where an output schema may not accept that, it puts zeros, which
// keep a text's length and fit most patterns and formats.
func (f *Filter) hide(at mcp.Place, text string, spans []secret.Span) string {
	rule, hasSchema := f.textRule(at), isStructured(at) && f.outputSchemas() != nil
	f.structured.hasHidden = f.structured.hasHidden || hasSchema
	if at.IsNumber && hasSchema {
		return "0"
	}
	return secret.Replace(text, spans, func(s secret.Span) string {
		if rule.Free && rule.MinLength <= len(secret.Hidden) || at.IsKey {
			return secret.Hidden
		}
		return strings.Repeat("0", s.End-s.Start)
	})
}

func (f *Filter) note(format string) {
	if !slices.Contains(f.Found, format) {
		f.Found = append(f.Found, format)
	}
}

// Summary names the credentials that were found. It quotes nothing from the message.
func (f *Filter) Summary() string {
	names := slices.Clone(f.Found)
	if i := slices.Index(names, OwnSecret); i >= 0 {
		names[i] = "a secret of the server's pin"
	}
	return strings.Join(names, ", ")
}

// SecretsIn names the formats of the credentials in some texts.
func SecretsIn(texts []string, own secret.Set) []string {
	f := Filter{Treatment: Treatment{Secrets: Observe}}
	for _, text := range texts {
		f.editText(mcp.Place{}, f.hideOwn(mcp.Place{}, text, own.Find(text)))
	}
	return f.Found
}
