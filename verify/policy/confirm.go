package policy

import (
	"context"
	"crypto/cipher"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	keyState, keyResponses = "requestState", "inputResponses"
	// keyQuestion names the question among a result's inputRequests.
	keyQuestion = "assay-confirm"
)

// A Confirmer has calls confirmed by multi round-trip requests, for clients of the stateless era.
// Instances that share a key and a [SpentStore] take each other's states.
type Confirmer struct {
	aead  cipher.AEAD
	spent SpentStore
}

// A Round is what becomes of one request.
type Round struct {
	// Decision is to [Allow], to [Deny], or still to [Confirm].
	Decision Decision
	// Params go to the server if the call is allowed. They have the server's own state, if any.
	Params []byte
	// Result goes to the client if the call is still to be confirmed.
	Result []byte
}

// Round takes the parameters of a stateless request for which the policy has decided d. It is for
// every request, whatever d: one that needs no confirmation comes back as it is. A state is spent
// before Round returns. If the decision is then [Accepted], pass the server's result to [Confirmer.Wrap].
func (f *Confirmer) Round(ctx context.Context, c Call, d Decision, params []byte, now time.Time) Round {
	if d.Action != Allow && d.Action != Confirm {
		return Round{Decision: d}
	}
	given, err := mcp.Fields(params, keyState, keyResponses)
	if err != nil {
		return Round{Decision: d.refused(Invalid, "the request's state is ambiguous")}
	}
	token, answer := mcp.String(given[keyState]), mcp.At(given[keyResponses], keyQuestion)
	s, ours := f.open(token)
	switch {
	case ours:
	case d.Action == Allow:
		return Round{Decision: d, Params: params}
	case answer != nil || strings.HasPrefix(token, statePrefix):
		return Round{Decision: d.refused(Invalid, "the confirmation is altered, or was not issued here")}
	default:
		// The server may be in the middle of rounds of its own. What it is owed waits in the state.
		return f.ask(c, d, params, state{Server: given[keyState], Responses: given[keyResponses]}, now)
	}
	if why := s.misfit(c, now); why != "" {
		return Round{Decision: d.refused(Invalid, why)}
	}
	if s.Accepted {
		answer, s.Responses = jsontext.Value(`{"action":"accept"}`), given[keyResponses]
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
	return Round{Decision: settled, Params: mcp.With(mcp.With(params, s.Server, keyState), s.Responses, keyResponses)}
}

func (f *Confirmer) ask(c Call, d Decision, params []byte, s state, now time.Time) Round {
	if d = d.Ask(mcp.At(params, "_meta", "io.modelcontextprotocol/clientCapabilities")); d.Action != Confirm {
		return Round{Decision: d}
	}
	token, err := f.seal(s, c, now)
	if err != nil {
		return Round{Decision: d.refused(Invalid, "the request cannot be sealed")}
	}
	question := mcp.Object(
		mcp.Member{Key: "method", Value: mcp.Quote("elicitation/create")},
		mcp.Member{Key: "params", Value: mcp.With(Question(c, d), mcp.Quote("form"), "mode")})
	return Round{Decision: d, Result: mcp.Object(
		mcp.Member{Key: "resultType", Value: mcp.Quote("input_required")},
		mcp.Member{Key: "inputRequests", Value: mcp.With(nil, question, keyQuestion)},
		mcp.Member{Key: keyState, Value: token})}
}

// Wrap takes the server's result of a confirmed call. If the server wants another round, its state
// is sealed inside one that lets the same call go out once more without a question, and
// [Confirmer.Round] hands it back as it was spelled. Any other result is returned as it is.
func (f *Confirmer) Wrap(c Call, result []byte, now time.Time) ([]byte, error) {
	if mcp.String(mcp.At(result, "resultType")) != "input_required" {
		return result, nil
	}
	token, err := f.seal(state{Accepted: true, Server: mcp.At(result, keyState)}, c, now)
	if err != nil {
		return nil, err
	}
	return mcp.With(result, token, keyState), nil
}
