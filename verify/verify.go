// Package verify decides whether an MCP server may be used.
//
// Most callers need only [Verifier.Check], [Verifier.Target], [capture.List] and [Release.Compare], as in the example.
// Together they make the same decision as "assay verify".
//
// Success means that the registry had approved these exact bytes, and not withdrawn them, as of [Release.AsOf]. It does
// not mean that the server is safe.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

// Options configure a [Verifier]. The zero value uses the user's own trust.
type Options struct {
	// Home holds trust, status and allowed pins. The default is $ASSAY_HOME,
	// or else "assay" in the user's configuration folder. If it is empty, Registry, Token and
	// MaxAge also default to $ASSAY_REGISTRY, $ASSAY_TOKEN and $ASSAY_MAX_AGE.
	Home string
	// Registry replaces the URL in the trust file. It is a URL, or "file:" and the path of a file that
	// [Verifier.Export] wrote.
	Registry string
	// Token is an API token, for a private registry.
	Token string
	// Offline uses the stored status instead of asking for a fresh one. Under a machine-wide trust file or an
	// organisation's policy the registry is still asked, and the stored status is used only if it does not answer.
	Offline bool
	// MaxAge shortens the trust's max_age. It cannot lengthen it.
	MaxAge Age
	// Timeout bounds one call to a registry.
	Timeout time.Duration
	Limits  manifest.Limits
	// Env has the variables that fill in a pin's launch, and that its server gets.
	// The zero value is this process's environment.
	Env lock.Environment
	// Progress receives messages for a person while locked code is installed, and when Sigstore's root cannot be
	// refreshed. It may be nil.
	Progress func(string)
}

// readEnvironment fills in the settings that the command also takes from the environment.
func (o *Options) readEnvironment() error {
	o.Home = os.Getenv("ASSAY_HOME")
	// The user's token is not sent to a registry that the caller has chosen.
	if o.Registry == "" {
		o.Registry, o.Token = os.Getenv("ASSAY_REGISTRY"), cmp.Or(o.Token, os.Getenv("ASSAY_TOKEN"))
	}
	if age := os.Getenv("ASSAY_MAX_AGE"); age != "" && o.MaxAge == 0 {
		if err := o.MaxAge.UnmarshalText([]byte(age)); err != nil {
			return fmt.Errorf("ASSAY_MAX_AGE: %w", err)
		}
	}
	return nil
}

// DefaultHome returns the folder for the client's state if ASSAY_HOME is not set.
func DefaultHome() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("no folder for the client's state (%w); set ASSAY_HOME", err)
	}
	return filepath.Join(dir, "assay"), nil
}

// A Verifier checks pins. It reads the trust and the status again for each decision, so it may be kept for a long time,
// and used from several goroutines.
type Verifier struct {
	options      Options
	machineTrust string
	// neverAsks is set by [Verifier.WithoutNetwork].
	neverAsks bool
	now       func() time.Time
	statuses  *statusStores
}

// New returns a Verifier.
func New(o Options) (*Verifier, error) {
	if o.Home == "" {
		if err := o.readEnvironment(); err != nil {
			return nil, err
		}
	}
	if o.Home == "" {
		var err error
		if o.Home, err = DefaultHome(); err != nil {
			return nil, err
		}
	}
	if o.Registry != "" && !isSnapshot(o.Registry) {
		if err := endpoint.CheckURL(o.Registry); err != nil {
			return nil, err
		}
	}
	machineTrust, err := machineTrustPath()
	if err != nil {
		return nil, err
	}
	statuses := &statusStores{byOrigin: map[ledger.Origin]*statusStore{}}
	return &Verifier{options: o, machineTrust: machineTrust, now: time.Now, statuses: statuses}, nil
}

// Env returns the variables from which launches are filled.
func (v *Verifier) Env() lock.Environment { return v.options.Env }

// WithVariables returns a Verifier that also gives these variables to launches. They do not change its settings.
func (v *Verifier) WithVariables(values map[string]string) *Verifier {
	with := *v
	with.options.Env = v.options.Env.With(values)
	return &with
}

// WithoutNetwork returns a Verifier that uses only the stored status, even on a managed machine. It is for a caller
// that only reports what another process would decide, from settings that anyone may have written.
func (v *Verifier) WithoutNetwork() *Verifier {
	without := *v
	without.options.Offline, without.neverAsks = true, true
	return &without
}

// Home returns the folder that holds this user's trust and state.
func (v *Verifier) Home() string { return v.options.Home }

// GlobalLockfile returns the path of the lockfile for the servers that this user has in every folder.
func (v *Verifier) GlobalLockfile() string { return filepath.Join(v.options.Home, lock.FileName) }

// Logins returns this user's OAuth logins. The current trust limits where they may connect.
func (v *Verifier) Logins() *oauth.Store {
	return &oauth.Store{Dir: filepath.Join(v.options.Home, "logins"), Allowed: func() ([]oauth.Allowance, error) {
		t, err := v.Trust()
		return t.LoginAllow, err
	}}
}

// LoginStatus returns the state of the login for a pin's URL, without using the network.
func (v *Verifier) LoginStatus(pin lock.Pin) (oauth.Status, error) {
	target, err := lock.Launch{URL: pin.Launch.URL}.TargetIn(v.options.Env, "")
	if err != nil {
		return oauth.Status{State: oauth.None}, err
	}
	status, err := v.Logins().Status(target.URL)
	status.URL = pin.Launch.URL
	return status, err
}

// Check makes every check that comes before a server is started or contacted: the publisher's
// signature, the registry's approval and status, the manifest and the launch. It returns a nil
// Release with any error, which is a [*Problem] unless the trust file is unreadable.
//
// If the pin fails because "assay pin" has just replaced it, the new pin is checked instead.
// Check starts nothing. A caller that wants to use the pin's launch gets it from [Verifier.Target].
func (v *Verifier) Check(ctx context.Context, pin lock.Pin) (*Release, error) {
	outcome := v.CheckAll(ctx, []lock.Pin{pin})[0]
	return outcome.Release, outcome.Err
}

// CheckAll is [Verifier.Check] for each of the pins. It asks each registry for its status only once.
func (v *Verifier) CheckAll(ctx context.Context, pins []lock.Pin) []Outcome {
	c, err := v.client()
	outcomes := slices.Repeat([]Outcome{{Err: err}}, len(pins))
	if err == nil {
		v.decideEach(ctx, c, pins, func(i int, _ lock.Pin, d decision) error {
			outcomes[i] = Outcome{d.release, d.err}
			return d.err
		})
	}
	return outcomes
}

// decideEach calls use with the decision for each pin. If that fails because the pin has just been replaced, it calls
// use again with the new pin.
func (v *Verifier) decideEach(
	ctx context.Context, c *registryClient, pins []lock.Pin, use func(i int, pin lock.Pin, d decision) error,
) {
	for i, d := range v.decide(ctx, c, pins...) {
		replaced := false
		_, _ = lock.Retry(pins[i], func(pin lock.Pin) error {
			if replaced {
				d = v.decide(ctx, c, pin)[0]
			}
			replaced = true
			return use(i, pin, d)
		})
	}
}

// A decision is the state of one pin's check. When [Verifier.decide] returns, it has a release or a [*Problem].
type decision struct {
	release  *Release
	follower *follower
	// mismatch says how the pin differs from its manifest.
	err, mismatch error
}

// decide checks each pin. If a status brings another policy, it checks them again under that.
func (v *Verifier) decide(ctx context.Context, c *registryClient, pins ...lock.Pin) []decision {
	decisions, statuses := decideOnce(ctx, v, c, pins)
	for try := 0; c.applyPolicies(); try++ {
		if try == maxPolicyChanges {
			c.policyErr = problemf(Unreachable, "the organisation's policy keeps changing")
			break
		}
		decisions, statuses = decideOnce(ctx, v, c, pins)
	}
	for i, pin := range pins {
		if err := c.checkPolicies(pin, statuses); err != nil && decisions[i].err == nil {
			decisions[i] = decision{err: asProblem(pin.Name, err)}
		}
	}
	return decisions
}

// decideOnce asks each registry for its status only once.
func decideOnce(ctx context.Context, v *Verifier, c *registryClient, pins []lock.Pin) ([]decision, statusResults) {
	decisions := make([]decision, len(pins))
	signed := map[ledger.Origin][]*Release{}
	for i, pin := range pins {
		d := &decisions[i]
		if d.release, d.err = v.pinStore().open(c, pin); d.err != nil {
			continue
		}
		d.mismatch = d.release.attachPin(pin, c.trust, v.options)
		if d.mismatch == nil && pin.Follow {
			if d.follower, d.err = newFollower(c, d.release); d.err == nil {
				signed[pin.Registry] = append(signed[pin.Registry], d.follower.releases...)
			}
		} else if pin.Signer != nil {
			signed[pin.Registry] = append(signed[pin.Registry], d.release)
		}
	}
	statuses := statusResults{}
	for _, r := range c.trust.Registries {
		if len(signed[r.Origin]) > 0 {
			statuses[r.Origin] = c.status(ctx, r, signed[r.Origin])
		}
	}
	if len(pins) > 0 {
		c.askForPolicies(ctx, policyWait, statuses)
	}
	for i, pin := range pins {
		d := &decisions[i]
		switch {
		case d.err != nil || pin.Signer == nil:
		case d.follower != nil:
			d.release, d.err = d.follower.resolve(ctx, c, statuses[pin.Registry])
		default:
			d.err = c.checkApproved(statuses[pin.Registry], d.release)
		}
		// A pin that does not match its manifest is reported as such, even when there is no status.
		if d.mismatch != nil && (d.err == nil || isUndecided(d.err)) {
			d.err = d.mismatch
		}
		if d.err != nil {
			d.release, d.err = nil, asProblem(pin.Name, d.err)
		}
	}
	return decisions, statuses
}

// Target returns how to start or reach a checked release, with the placeholders filled in. It also holds what
// [capture.List] must know about the release, so that a caller can give that function empty options. It fails with
// [NotAllowed] unless this user has allowed the whole pin, in that lockfile, and with [Blocked] while a guard's block
// lasts. It installs a release's locked code if necessary, and fails with [CodeChanged] if the install was edited.
func (v *Verifier) Target(r *Release) (capture.Target, error) {
	if r == nil || r.manifest == nil {
		return capture.Target{}, problemf(Unapproved, "the release was not verified")
	}
	if problems := v.pinStore().checkMayRun(r); len(problems) > 0 {
		return capture.Target{}, &problems[0]
	}
	return v.listingTarget(context.Background(), r)
}

// listingTarget is [Verifier.Target] without the check that the pin is allowed.
func (v *Verifier) listingTarget(ctx context.Context, r *Release) (capture.Target, error) {
	// A server that has shown changed definitions once may show the signed ones now, so a listing cannot clear it.
	if r.isBlocked(v.options.Home) {
		blocked := problemf(Blocked, "a guard has blocked %s, because its definitions changed", r.pin.Name)
		return capture.Target{}, asProblem(r.pin.Name, blocked)
	}
	target, err := r.target()
	if err == nil {
		err = v.Installs().prepare(ctx, r)
	}
	if err != nil {
		return capture.Target{}, asProblem(r.pin.Name, err)
	}
	contents := r.manifest.Contents()
	target.Defaults = capture.Defaults{
		Dynamic: contents.Dynamic, Limits: v.options.Limits, Timeout: v.options.Timeout, Logins: v.Logins(),
		Signed: contents.Definitions, HasApps: r.HasApps(),
	}
	// The server of a following pin may match any of several releases, so only their common lists are required.
	accepted := []*Release{r}
	if r.candidates != nil {
		accepted = r.candidates.accepted
	}
	target.Defaults.Expected = slices.DeleteFunc(manifest.ListKinds(), func(kind manifest.Kind) bool {
		return slices.ContainsFunc(accepted, func(r *Release) bool { return !r.HasList(kind) })
	})
	return target, nil
}
