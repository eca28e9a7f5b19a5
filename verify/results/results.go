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
	// Tool is the signed definition of the tool that gave the result, if that is known.
	Tool jsontext.Value

	// Found names the formats of the credentials that Apply has found.
	Found []string

	destinations destination.Collector
	marker       marker
}

// Denies reports whether the message must be withheld for what [Filter.Apply] has found.
func (f *Filter) Denies() bool { return f.Secrets == Deny && len(f.Found) > 0 }

// Apply returns the message as the client may see it, unless [Filter.Denies] is true afterwards.
func (f *Filter) Apply(m mcp.Message) (_ mcp.Message, err error) {
	f.marker = marker{method: m.Method, tool: f.Tool}
	switch {
	case m.Error != nil:
		e := *m.Error
		f.marker.isError = true
		e.Message = f.edit(mcp.Place{}, e.Message)
		e.Data, err = mcp.EditStrings(e.Data, f.edit)
		m.Error = &e
	case m.Params != nil:
		m.Params, err = mcp.EditStrings(m.Params, f.edit)
	default:
		m.Result, err = mcp.EditStrings(m.Result, f.edit)
	}
	return m, err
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
	if f.isOpaque(at) {
		return text
	}
	if f.isBase64(at) {
		if data, err := base64.StdEncoding.DecodeString(text); err == nil {
			if edited := f.editData(string(data)); edited != string(data) {
				text = base64.StdEncoding.EncodeToString([]byte(edited))
			}
			// Many secrets are valid base64 as they stand.
			return f.hideOwn(text)
		}
	}
	text = f.editText(text)
	if f.Mark && !at.IsNumber {
		text = f.marker.mark(at, text)
	}
	return text
}

// isOpaque reports whether a value is one that the client only hands back or compares. It would not work if changed.
func (f *Filter) isOpaque(at mcp.Place) bool {
	if at.IsKey || f.marker.isError || len(at.Path) != 1 {
		return false
	}
	return at.Key() == mcp.KeyState || at.Key() == mcp.KeyProgress && f.marker.method == mcp.MethodProgress
}

// isBase64 reports whether a value is the data of an image, a sound or a binary resource.
func (f *Filter) isBase64(at mcp.Place) bool {
	isData := at.Key() == "blob" || at.Key() == "data"
	return isData && !at.IsKey && !f.marker.isError && slices.Contains(contentKeys, at.Path[0]) &&
		!slices.ContainsFunc(at.Path, isFreeForm)
}

// isFreeForm reports whether a member holds JSON of any shape, in which a key such as "data" has no fixed meaning.
func isFreeForm(key string) bool {
	return key == "structuredContent" || key == "_meta" || key == "input"
}

// contentKeys are the members of a message that hold content blocks.
var contentKeys = []string{"content", "contents", "messages", "result", "inputRequests"}

func (f *Filter) editData(data string) string {
	if utf8.ValidString(data) {
		return f.editText(data)
	}
	return f.hideOwn(data)
}

func (f *Filter) editText(text string) string {
	text = f.hideOwn(text)
	if f.Secrets != Allow {
		matches := formats.Find(text)
		for _, m := range matches {
			f.note(m.Format)
		}
		if matches != nil && f.Secrets != Observe {
			text = formats.Redact(text, matches)
		}
	}
	if f.Untrusted {
		f.destinations.Read(text)
	}
	return text
}

func (f *Filter) hideOwn(text string) string {
	if len(text) < secret.MinLength {
		return text
	}
	hidden := f.Own.Redact(text)
	if hidden != text {
		f.note(OwnSecret)
	}
	return hidden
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
	f := Filter{Treatment: Treatment{Secrets: Observe}, Own: own}
	for _, text := range texts {
		f.editText(text)
	}
	return f.Found
}
