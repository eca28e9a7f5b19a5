package guard

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/results"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/assay-mcp/assay/verify/secret"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// This file has the details of the pipeline's stage for results.

// maxLoginTokens bounds the access tokens of one session that stay hidden after they are renewed.
const maxLoginTokens = 8

// An origin is the call that a message from the server belongs to. The call has no kind if it is not known.
type origin struct {
	call    policy.Call
	subject string
}

// A resultFilter applies the pin's secrets and the policies' "results" to all that a server sends on one session.
type resultFilter struct {
	state   *sessionState
	shared  *PolicyState
	schemas *schemaCache
	// secrets has the values from the pin's launch, and the access tokens that the server has been sent.
	secrets atomic.Pointer[secret.Set]
	// lastSubject made the latest request. Messages that belong to no request count as theirs.
	lastSubject atomic.Pointer[string]

	// mu guards tokens, and is held while secrets is replaced.
	mu     sync.Mutex
	tokens []string
}

func newResultFilter(state *sessionState, shared *PolicyState, schemas *schemaCache) *resultFilter {
	f := &resultFilter{state: state, shared: shared, schemas: schemas}
	f.secrets.Store(&state.started.secrets)
	f.lastSubject.Store(new(""))
	return f
}

// addToken takes a login's access token before it is sent to the server.
func (f *resultFilter) addToken(token string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.tokens, token) {
		f.tokens = append(f.tokens[max(0, len(f.tokens)+1-maxLoginTokens):], token)
		f.secrets.Store(new(slices.Concat(secret.NewSet(f.tokens...), f.state.started.secrets)))
	}
}

// applyOutside is [resultFilter.apply] for a request or a notification from the server. during may be nil.
func (f *resultFilter) applyOutside(m mcp.Message, during *call) (mcp.Message, error) {
	from := origin{policy.Call{Server: f.state.pin.pin.Name}, *f.lastSubject.Load()}
	if during != nil {
		from = *cmp.Or(during.origin.Load(), &from)
	}
	return f.apply(f.state.ctx, m, &from)
}

// apply returns the message as the client may see it. It stores an untrusted message's destinations first, and so
// before any call that the message could cause.
func (f *resultFilter) apply(ctx context.Context, m mcp.Message, from *origin) (mcp.Message, error) {
	treatment, own := f.state.pin.rules.current().compiled.Treatment(from.call), *f.secrets.Load()
	if len(own) == 0 && treatment == (results.Treatment{}) {
		return m, nil
	}
	filter := results.Filter{
		Treatment: treatment, Own: own,
		OutputSchemas: func() []*schema.Schema { return f.outputSchemas(from.call) },
		HideState: func(state string) string {
			return f.shared.Confirmer.HideState(from.call.Server, from.subject, state)
		},
	}
	m, err := filter.Apply(m)
	if err != nil {
		return m, withheldResult("it cannot be passed on with its credentials hidden")
	}
	if len(filter.Found) > 0 {
		f.report(m, from, &filter)
	}
	if filter.Denies() {
		return m, withheldResult("it holds a credential (" + filter.Summary() + "), and the policy denies that")
	}
	// A client may have hung up, but the message can still reach its model on another stream.
	ctx = context.WithoutCancel(ctx)
	err = filter.Remember(ctx, f.shared.Destinations, from.subject, from.call.Source(), from.call.Sent())
	if err != nil {
		return m, withheldResult(err.Error())
	}
	return m, nil
}

// outputSchemas returns the output schema of a call's tool. A message that cannot be traced to a call, such as a
// task's result, may come from any signed tool, and so gets the schemas of them all.
func (f *resultFilter) outputSchemas(c policy.Call) (all []*schema.Schema) {
	candidates := []manifest.Definition{c.Definition}
	if c.Kind == "" {
		candidates = f.state.servedRelease().Manifest().Contents().Definitions
	}
	for _, d := range candidates {
		if d.Kind != manifest.KindTool || !mcp.Parse([]byte(d.Raw)).Has(string(schema.Output)) {
			continue
		}
		// No client can check a result against a schema that cannot be read.
		if compiled, err := f.schemas.compile(d, schema.Output); err == nil {
			all = append(all, compiled)
		}
	}
	return all
}

// restoreState gives the server back a requestState that was encrypted because it held a credential. It refuses one
// that it cannot decrypt, which the server might take for the start of a new call.
func (p *pipeline) restoreState() error {
	r, confirmer := p.request, p.guard.options.PolicyState.Confirmer
	if r.params[mcp.KeyState] == nil {
		return nil
	}
	// The confirmation may have taken the server's state out of its own.
	hidden := mcp.String(mcp.At(r.Params, mcp.KeyState))
	if !policy.IsHiddenState(hidden) {
		return nil
	}
	state, ok := confirmer.RestoreState(p.guard.state.pin.Name, p.caller.Subject, hidden)
	if !ok {
		return failf(mcp.CodeInvalidParams, "the requestState is altered, or was issued to another caller, "+
			"by another instance or before a restart; begin the call again without it")
	}
	r.Params = mcp.With(r.Params, mcp.Quote(state), mcp.KeyState)
	return nil
}

// hideInnerState encrypts a requestState once more if another guard or gateway behind this one has encrypted it.
// Otherwise [pipeline.restoreState] would refuse it.
func (p *pipeline) hideInnerState(m mcp.Message) mcp.Message {
	if !p.request.stateless() || m.Result == nil {
		return m
	}
	fields, _ := m.Fields(mcp.KeyState) // An ambiguous state stays as it is.
	if state := mcp.String(fields[mcp.KeyState]); policy.IsHiddenState(state) {
		state = p.guard.options.PolicyState.Confirmer.HideState(p.guard.state.pin.Name, p.caller.Subject, state)
		m.Result = mcp.With(m.Result, mcp.Quote(state), mcp.KeyState)
	}
	return m
}

// A redactingWriter hides the pin's secrets in the lines that a server writes to its stderr.
type redactingWriter struct {
	out     io.Writer
	secrets secret.Set
}

func (w redactingWriter) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.out, w.secrets.Redact(string(p)))
	return len(p), err
}

// withoutSecrets returns a live definition as it may be logged and stored.
func withoutSecrets(d manifest.Definition, secrets secret.Set) manifest.Definition {
	if !secrets.FoundIn(string(d.Raw)) {
		return d
	}
	d.Name = secrets.Redact(d.Name)
	raw, err := mcp.EditStrings([]byte(d.Raw), func(_ mcp.Place, text string) string { return secrets.Redact(text) })
	if d.Raw = []byte(raw); err != nil {
		d.Raw = []byte(mcp.Object())
	}
	return d
}

// withheldResult says that the server has acted, so that a model does not take it for a reason to call again.
func withheldResult(why string) *failure {
	f := failf(mcp.CodeRefused, "the server has answered, but its answer is withheld: %s", why)
	f.data = reasonData("result-withheld")
	return f
}

func (f *resultFilter) report(m mcp.Message, from *origin, filter *results.Filter) {
	e := telemetry.CallEvent(m.Method, from.call)
	e.Event, e.Sent, e.Reason = telemetry.EventSecret, nil, "hidden: "+filter.Summary()
	if filter.Denies() {
		e.Action, e.Reason = policy.Deny, "withheld: "+filter.Summary()
	} else if filter.Secrets == results.Observe {
		e.Reason = "observed: " + filter.Summary()
	}
	if e = e.ForRelease(f.state.servedRelease()); m.Method == "" {
		f.state.events.Record(e)
	} else {
		// A server can send any number of notifications.
		f.state.events.RecordOnce(e)
	}
}

// describeEarlierResults gives the call what the conditions "copied" and "secrets" need.
func (p *pipeline) describeEarlierResults() {
	p.call.Secrets = *p.session.results.secrets.Load()
	if !p.guard.Policies().ReadsCopied() {
		return
	}
	store, ctx, subject, sent := p.session.results.shared.Destinations, p.request.ctx, p.caller.Subject, p.call.Sent()
	p.call.Copied = sync.OnceValues(func() ([]destination.Copy, error) {
		return destination.Copies(ctx, store, subject, sent)
	})
}

// noteOrigin lets the filter trace the server's messages to this request.
func (p *pipeline) noteOrigin() {
	p.origin = origin{p.call, p.caller.Subject}
	if p.call.Kind == "" {
		p.origin.call = p.caller.describe(p.guard.state.pin.Name, "", "", nil)
	}
	p.request.origin.Store(&p.origin)
	if !p.caller.unknown {
		p.session.results.lastSubject.Store(new(p.caller.Subject))
	}
}

// filterResult leaves greetings and lists in their signed bytes. Only a dynamic list has the server's own text.
func (p *pipeline) filterResult(m mcp.Message) (mcp.Message, error) {
	kind := listMethods[p.request.Method]
	if isDiscovery(p.request.Method) && (kind == "" || !p.session.lists.isDynamic(kind)) {
		return m, nil
	}
	return p.session.results.apply(p.request.ctx, p.hideInnerState(m), &p.origin)
}

// shareDestinations makes a guard that serves one user share its records with that user's other guards.
func (g *Guard) shareDestinations(home string) {
	g.folder = destination.NewFolder(filepath.Join(home, "destinations"), g.events.NoticeOnce)
	g.options.PolicyState.Destinations = g.folder
}

// joinDestinations keeps the other guards' records from ending with them, if this guard's rules need them.
func (g *Guard) joinDestinations(ctx context.Context) {
	if policies := g.Policies(); g.folder != nil && (policies.ReadsCopied() || policies.HasUntrusted()) {
		_ = g.folder.Join(ctx) // The folder reports a failure, and refuses each later use.
	}
}
