package guard

import (
	"cmp"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// This file checks the requests that are not calls, such as subscriptions and completions.

// checkOther checks a request that is not a call.
func (p *pipeline) checkOther() error {
	r := p.request
	switch {
	case r.Method == mcp.MethodSubscribe, r.Method == mcp.MethodUnsubscribe:
		// The stateless era lacks these methods, which matters more to a client than a missing URI.
		if r.stateless() && r.params["uri"] == nil {
			return failf(mcp.CodeMethodNotFound, "method not found")
		}
		return p.checkMention(manifest.KindResource, r.params["uri"], nil)
	case r.Method == mcp.MethodComplete:
		return p.checkCompletion()
	case r.Method == mcp.MethodListen:
		return p.filterSubscriptions()
	case isDiscovery(r.Method), emptyMethods[r.Method], contentMethods[r.Method],
		p.session.state.allowsMethod(r.Method):
		return nil
	}
	const reason = "the client called a method that the guard does not know"
	p.guard.events.Record(telemetry.Event{Event: telemetry.EventRefused, Method: r.Method, Reason: reason})
	advice := "`" + telemetry.Command("pin", p.guard.state.pin) + " --allow-method METHOD` lets it pass unchecked"
	return failf(mcp.CodeMethodNotFound, "method not found: the guard cannot check it").withAdvice(advice)
}

// checkMention checks a request that names a prompt or a resource without using it.
func (p *pipeline) checkMention(kind manifest.Kind, name, arguments jsontext.Value) error {
	if err := p.lookUp(kind, name, arguments); err != nil {
		return err
	}
	return p.guard.allowMention(p.request.Method, p.call)
}

// allowMention lets a subscription or a completion pass only if the rules allow the use itself,
// because it too carries the client's text to the server. The user is never asked to confirm one.
func (g *Guard) allowMention(method string, call policy.Call) error {
	d := g.Policies().Decide(call)
	if d.Action == policy.Confirm {
		d.Action, d.Reason = policy.Deny, d.Reason+", and a subscription or a completion cannot be confirmed"
	}
	// A client asks for a completion with every keystroke, so only what is not allowed is logged.
	if cmp.Or(d.Observed, d.Action) != policy.Allow {
		g.events.Record(telemetry.DecisionEvent(method, call, d))
	}
	if d.Action != policy.Allow {
		return denial(d, false)
	}
	return nil
}

// checkCompletion judges a completion as the use of its prompt or template with the values typed so far.
func (p *pipeline) checkCompletion() error {
	given, err := mcp.Fields(p.request.Params, "ref", "argument", "context")
	ref, refErr := mcp.Fields(given["ref"], "type", "name", "uri")
	arguments, argumentsErr := completionArguments(given["argument"], given["context"])
	kind := mcp.String(ref["type"])
	if cmp.Or(err, refErr, argumentsErr) != nil || kind != "ref/prompt" && kind != "ref/resource" {
		return failf(mcp.CodeInvalidParams, "a completion must refer to one prompt or one resource")
	}
	if kind == "ref/prompt" {
		return p.checkMention(manifest.KindPrompt, ref["name"], arguments)
	}
	if err := p.checkMention(manifest.KindResource, ref["uri"], arguments); err != nil {
		return err
	}
	var replacements []string
	members, _ := strictjson.Members(arguments)
	for _, m := range members {
		value := mcp.String(m.Value)
		if len(value)*strings.Count(p.call.Name, "{") > maxFilledBytes {
			return failf(mcp.CodeInvalidParams, "a completion's value is too long for its template")
		}
		replacements = append(replacements, "{"+m.Key+"}", value, "{+"+m.Key+"}", value, "{"+m.Key+"*}", value)
		replacements = append(replacements, "{/"+m.Key+"}", "/"+value, "{/"+m.Key+"*}", "/"+value)
	}
	if filled := strings.NewReplacer(replacements...).Replace(p.call.Name); filled != p.call.Name {
		return p.checkMention(manifest.KindResource, mcp.Quote(filled), arguments)
	}
	return nil
}

// maxFilledBytes bounds what a completion's values add to its template.
const maxFilledBytes = 1 << 20

// completionArguments joins the argument that is being typed with those that are already filled in.
func completionArguments(argument, filledIn jsontext.Value) (all jsontext.Value, err error) {
	var fields map[string]jsontext.Value
	if mcp.IsSet(filledIn) {
		if fields, err = mcp.Fields(filledIn, "arguments"); err != nil {
			return nil, err
		}
		all = fields["arguments"]
	}
	if mcp.IsSet(argument) {
		fields, err = mcp.Fields(argument, "name", "value")
		all = mcp.With(all, fields["value"], mcp.String(fields["name"]))
	}
	return all, err
}

// filterSubscriptions removes the resources that may not be watched from a subscriptions/listen.
// The server's acknowledgement then tells the client which ones it has.
func (p *pipeline) filterSubscriptions() error {
	const keyFilter, keyResources = "notifications", "resourceSubscriptions"
	r := p.request
	if !mcp.IsSet(r.params[keyFilter]) {
		return nil
	}
	filter, err := mcp.Fields(r.params[keyFilter], keyResources)
	if err == nil && !mcp.IsSet(filter[keyResources]) {
		return nil
	}
	var asked, kept []jsontext.Value
	if err != nil || json.Unmarshal(filter[keyResources], &asked) != nil || len(asked) > maxInFlight {
		return failf(mcp.CodeInvalidParams, "%s must be one list of at most %d URIs", keyResources, maxInFlight)
	}
	for _, uri := range asked {
		if p.checkMention(manifest.KindResource, uri, nil) == nil {
			kept = append(kept, uri)
		}
	}
	if len(kept) < len(asked) {
		r.Params = mcp.With(r.Params, mcp.Array(kept), keyFilter, keyResources)
	}
	return nil
}
