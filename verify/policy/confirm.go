package policy

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// keyQuestion names the question among a result's inputRequests.
const keyQuestion = "assay-confirm"

// A Confirmer asks for confirmation through multi round-trip requests, for clients of the stateless era. Instances that
// share a key and a [SpentStore] accept each other's states.
type Confirmer struct {
	aead  cipher.AEAD
	spent SpentStore
}

// A Round is the outcome of one request.
type Round struct {
	// Decision is [Allow], [Deny], or [Confirm] if the user has yet to answer.
	Decision Decision
	// Params are sent to the server if the call is allowed. They contain the server's own state, if it has any.
	Params []byte
	// Result goes to the client if the call is still to be confirmed.
	Result []byte
}

// Round handles a stateless request for which the policy has decided d. Call it for every request: if no confirmation
// is needed, it returns d and params unchanged. A state can be used once, and is recorded as spent before Round
// returns. If the decision is [Accepted], pass the server's result to [Confirmer.Wrap].
func (f *Confirmer) Round(ctx context.Context, c Call, d Decision, params []byte, now time.Time) Round {
	if d.Action != Allow && d.Action != Confirm {
		return Round{Decision: d}
	}
	given, err := mcp.Fields(params, mcp.KeyState, mcp.KeyResponses)
	if err != nil {
		return Round{Decision: d.refused(Invalid, "the request's state is ambiguous")}
	}
	token, answer := mcp.String(given[mcp.KeyState]), mcp.At(given[mcp.KeyResponses], keyQuestion)
	s, ours := f.open(token)
	switch {
	case ours:
	case d.Action == Allow:
		return Round{Decision: d, Params: params}
	case answer != nil || strings.HasPrefix(token, statePrefix):
		return Round{Decision: d.refused(Invalid, "the confirmation is altered, or was not issued here")}
	default:
		// The server may have asked questions of its own. Its state and their answers are kept in our state until the
		// user confirms.
		return f.ask(c, d, params, state{Server: given[mcp.KeyState], Responses: given[mcp.KeyResponses]}, now)
	}
	if why := s.mismatch(c, now); why != "" {
		return Round{Decision: d.refused(Invalid, why)}
	}
	if s.Accepted {
		answer, s.Responses = jsontext.Value(`{"action":"accept"}`), given[mcp.KeyResponses]
	}
	settled := d.Answered(answer)
	if settled.Confirmation == Unanswered {
		return Round{Decision: settled}
	}
	if first, err := f.spent.Spend(ctx, s.ID, s.Expires); err != nil {
		return Round{Decision: d.refused(Invalid, "the confirmation could not be recorded; try again later")}
	} else if !first {
		return Round{Decision: d.refused(Invalid, "the confirmation has been used already")}
	}
	if settled.Action != Allow {
		return Round{Decision: settled}
	}
	params = mcp.With(mcp.With(params, s.Server, mcp.KeyState), s.Responses, mcp.KeyResponses)
	return Round{Decision: settled, Params: params}
}

func (f *Confirmer) ask(c Call, d Decision, params []byte, s state, now time.Time) Round {
	d = d.Ask(mcp.At(params, "_meta", mcp.MetaCapabilities))
	if d.Action != Confirm {
		return Round{Decision: d}
	}
	token, err := f.seal(s, c, now)
	if err != nil {
		return Round{Decision: d.refused(Invalid, "the request cannot be sealed")}
	}
	question := mcp.Object(
		mcp.Member{Key: "method", Value: mcp.Quote(mcp.MethodElicit)},
		mcp.Member{Key: "params", Value: mcp.With(Question(c, d), mcp.Quote("form"), "mode")})
	return Round{Decision: d, Result: mcp.Object(
		mcp.Member{Key: "resultType", Value: mcp.Quote("input_required")},
		mcp.Member{Key: "inputRequests", Value: mcp.With(nil, question, keyQuestion)},
		mcp.Member{Key: mcp.KeyState, Value: token})}
}

// Wrap prepares the server's result of a confirmed call for the client. If the server asks for another round, Wrap
// seals the server's state inside one that lets the same call be sent once more without a question. [Confirmer.Round]
// later restores the server's state byte for byte. Any other result is returned unchanged.
func (f *Confirmer) Wrap(c Call, result []byte, now time.Time) ([]byte, error) {
	if mcp.String(mcp.At(result, "resultType")) != "input_required" {
		return result, nil
	}
	token, err := f.seal(state{Accepted: true, Server: mcp.At(result, mcp.KeyState)}, c, now)
	if err != nil {
		return nil, err
	}
	return mcp.With(result, token, mcp.KeyState), nil
}

const (
	statePrefix, hiddenPrefix = "assay1.", "assay-hidden."
	minKeyBytes               = 32
)

// NewConfirmer returns a Confirmer that seals its states with a secret key of at least 32 bytes.
func NewConfirmer(key []byte, spent SpentStore) (*Confirmer, error) {
	if len(key) < minKeyBytes {
		return nil, fmt.Errorf("the key for confirmations has %d bytes, and needs at least %d", len(key), minKeyBytes)
	}
	key, err := hkdf.Key(sha256.New, key, nil, "assay confirmation state 1", minKeyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return &Confirmer{aead, spent}, nil
}

// A state travels through the client, sealed with AES-GCM.
type state struct {
	ID        string          `json:"id"`
	Expires   time.Time       `json:"expires"`
	Principal manifest.Digest `json:"principal"`
	Call      manifest.Digest `json:"call"`
	// Accepted marks the later rounds of a call that a person has confirmed.
	Accepted bool `json:"accepted,omitzero"`
	// Server and Responses are the server's own requestState and inputResponses.
	Server    []byte `json:"server,omitzero"`
	Responses []byte `json:"responses,omitzero"`
}

// seal binds s to the call and its principal, encrypts it, and returns it as a JSON string.
func (f *Confirmer) seal(s state, c Call, now time.Time) (token jsontext.Value, err error) {
	s.ID, s.Expires, s.Principal = rand.Text(), now.Add(AnswerTime), manifest.Sum([]byte(c.Principal.ID))
	if s.Call, err = c.digest(); err != nil {
		return nil, err
	}
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return mcp.Quote(f.encrypt(statePrefix, plain, nil)), nil
}

func (f *Confirmer) open(token string) (s state, ok bool) {
	plain, ok := f.decrypt(statePrefix, token, nil)
	ok = ok && json.Unmarshal(plain, &s) == nil
	return s, ok
}

// HideState encrypts a server's own requestState, so that a client can hand it back but cannot read it.
func (f *Confirmer) HideState(server manifest.Name, subject, state string) string {
	return f.encrypt(hiddenPrefix, []byte(state), hiddenPurpose(server, subject))
}

// IsHiddenState reports whether a requestState has the form that [Confirmer.HideState] gives it.
func IsHiddenState(state string) bool { return strings.HasPrefix(state, hiddenPrefix) }

// RestoreState undoes [Confirmer.HideState]. It reports false for a state that was hidden with another key, or for
// another server or subject.
func (f *Confirmer) RestoreState(server manifest.Name, subject, hidden string) (state string, ok bool) {
	plain, ok := f.decrypt(hiddenPrefix, hidden, hiddenPurpose(server, subject))
	return string(plain), ok
}

func hiddenPurpose(server manifest.Name, subject string) []byte {
	return fmt.Appendf(nil, "%s %q %q", hiddenPrefix, server, subject)
}

// encrypt returns a token that decrypt opens only for the same purpose.
func (f *Confirmer) encrypt(prefix string, plain, purpose []byte) string {
	return prefix + base64.RawURLEncoding.EncodeToString(f.aead.Seal(nil, nil, plain, purpose))
}

func (f *Confirmer) decrypt(prefix, token string, purpose []byte) (plain []byte, ok bool) {
	text, ok := strings.CutPrefix(token, prefix)
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if !ok || err != nil {
		return nil, false
	}
	plain, err = f.aead.Open(nil, nil, sealed, purpose)
	return plain, err == nil
}

// mismatch explains why the state is not valid for this call at this time, or returns "" if it is valid.
func (s state) mismatch(c Call, now time.Time) string {
	switch digest, err := c.digest(); {
	case s.Principal != manifest.Sum([]byte(c.Principal.ID)):
		return "the confirmation was issued to another principal"
	case err != nil || s.Call != digest:
		return "the confirmation is for another call, definition or arguments"
	case !now.Before(s.Expires):
		return "the confirmation has expired"
	}
	return ""
}

// digest identifies a call. The order of members is ignored, because a client may change it when it retries. Numbers
// keep their spelling, because RFC 8785 would give two different large integers the same form.
func (c Call) digest() (manifest.Digest, error) {
	arguments := jsontext.Value(c.Arguments).Clone()
	if len(arguments) > 0 {
		if err := arguments.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false)); err != nil {
			return manifest.Digest{}, err
		}
	}
	return manifest.Sum(fmt.Appendf(nil, "%q %q %q %s %s", c.Server, c.Kind, c.Name, c.Definition.Digest,
		[]byte(arguments))), nil
}

// A SpentStore remembers the confirmations that have been used.
type SpentStore interface {
	// Spend records id, and reports whether this was its first use. The record must be kept until well after expires,
	// by the clock of any instance. An error refuses the call.
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}

// NewMemoryStore returns a store for one process. Spend fails while the store holds limit unexpired states, because
// forgetting one would allow it to be replayed.
func NewMemoryStore(limit int) SpentStore {
	return &memoryStore{limit: limit, spent: map[string]time.Time{}}
}

type memoryStore struct {
	limit int
	// mu guards spent and swept.
	mu    sync.Mutex
	spent map[string]time.Time
	// swept is the last time at which expired records were dropped.
	swept time.Time
}

func (m *memoryStore) Spend(_ context.Context, id string, expires time.Time) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A state that may have been dropped counts as spent, also if the clock has gone back since.
	if _, spent := m.spent[id]; spent || expires.Before(m.swept) {
		return false, nil
	}
	now := time.Now().Round(0)
	if len(m.spent) >= m.limit && now.After(m.swept) {
		m.swept = now
		maps.DeleteFunc(m.spent, func(_ string, t time.Time) bool { return t.Before(now) })
	}
	if len(m.spent) >= m.limit {
		return false, errors.New("too many confirmations are remembered")
	}
	m.spent[id] = expires
	return true, nil
}
