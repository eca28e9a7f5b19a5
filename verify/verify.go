// Package verify decides whether an MCP server may be used.
//
// Most callers need only [Verifier.Check], [Verifier.Target], [capture.List] and [Release.Compare], as
// in the example. Together they make the decision of "assay verify".
// Success means that the registry had approved these exact bytes, and not withdrawn them, as of
// [Release.AsOf]. It does not mean that the server is safe.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
)

// Options configure a [Verifier]. The zero value uses the user's own trust.
type Options struct {
	// Home holds trust, status and allowed pins. The default is $ASSAY_HOME,
	// or else "assay" in the user's configuration folder. If it is empty, Registry, Token and
	// MaxAge also default to $ASSAY_REGISTRY, $ASSAY_TOKEN and $ASSAY_MAX_AGE.
	Home string
	// Registry is a registry's URL, in place of the one recorded with its trust;
	// or "file:" and the path of what [Verifier.Export] wrote.
	Registry string
	// Token is an API token, for a private registry.
	Token string
	// Offline relies on the last status instead of asking for a fresh one. Under a machine-wide
	// trust file the registry is asked all the same, and the last status serves if it does not answer.
	Offline bool
	// MaxAge shortens the trust's max_age. It cannot lengthen it.
	MaxAge Age
	// Timeout bounds one call to a registry.
	Timeout time.Duration
	Limits  manifest.Limits
	// Env has the variables that fill in a pin's launch, and that its server gets.
	// The zero value is this process's environment.
	Env lock.Environment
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

// A Verifier makes the decision. It reads trust and status anew for each one, so it may be kept,
// and used from several goroutines.
type Verifier struct {
	options      Options
	machineTrust string
	now          func() time.Time
	statuses     *statusStores
}

// New returns a Verifier.
func New(o Options) (*Verifier, error) {
	if o.Home == "" {
		if err := o.readEnvironment(); err != nil {
			return nil, err
		}
	}
	if o.Home == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return nil, fmt.Errorf("no folder for the client's state (%w); set ASSAY_HOME", err)
		}
		o.Home = filepath.Join(dir, "assay")
	}
	if o.Registry != "" && !isSnapshot(o.Registry) {
		if err := endpoint.CheckURL(o.Registry); err != nil {
			return nil, err
		}
	}
	return &Verifier{options: o, machineTrust: machineTrustPath(), now: time.Now, statuses: new(statusStores)}, nil
}

// Env returns the variables from which launches are filled.
func (v *Verifier) Env() lock.Environment { return v.options.Env }

// WithVariables returns a Verifier that gives launches these variables too. Its own settings stay as they are.
func (v *Verifier) WithVariables(values map[string]string) *Verifier {
	with := *v
	with.options.Env = v.options.Env.With(values)
	return &with
}

// Home returns the folder that holds this user's trust and state.
func (v *Verifier) Home() string { return v.options.Home }

// Check makes every check that comes before a server is started or contacted: the publisher's
// signature, the registry's approval and status, the manifest and the launch. It returns a nil
// Release with any error, which is a [*Problem] unless the trust file is unreadable.
//
// If the pin fails because "assay pin" has just replaced it, the new pin is checked instead.
// It starts nothing. A caller who goes on to use the pin's launch gets it from [Verifier.Target].
func (v *Verifier) Check(ctx context.Context, pin lock.Pin) (*Release, error) {
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	var d decision
	_, err = lock.Retry(pin, func(pin lock.Pin) error {
		if d = v.decide(ctx, t, []lock.Pin{pin})[0]; d.problem != nil {
			return d.problem
		}
		return nil
	})
	return d.release, err
}

// A decision has a release or a problem.
type decision struct {
	release *Release
	problem *Problem
}

// decide asks each registry once for a status, however many of the pins are its own.
func (v *Verifier) decide(ctx context.Context, t Trust, pins []lock.Pin) []decision {
	type claim struct {
		*Release
		follower      *follower
		err, mismatch error
	}
	claims := make([]claim, len(pins))
	signed := map[ledger.Origin][]*Release{}
	for i, pin := range pins {
		c := &claims[i]
		if c.Release, c.err = v.openPin(t, pin); c.err != nil {
			continue
		}
		if c.mismatch = v.matches(t, c.Release, pin); c.mismatch == nil && pin.Follow {
			if c.follower, c.err = v.newFollower(t, c.Release); c.err == nil {
				signed[pin.Registry] = append(signed[pin.Registry], c.follower.releases...)
			}
		} else if pin.Signer != nil {
			signed[pin.Registry] = append(signed[pin.Registry], c.Release)
		}
	}
	views := map[ledger.Origin]*statusResult{}
	for _, r := range t.Registries {
		if len(signed[r.Origin]) > 0 {
			views[r.Origin] = v.look(ctx, t, r, signed[r.Origin])
		}
	}
	decisions := make([]decision, len(pins))
	for i, pin := range pins {
		r, err := claims[i].Release, claims[i].err
		switch {
		case err != nil || pin.Signer == nil:
		case claims[i].follower != nil:
			r, err = claims[i].follower.resolve(ctx, v, t, views[pin.Registry])
		default:
			err = v.stands(t, views[pin.Registry], r)
		}
		// A pin that is plainly wrong is reported as that, also when there is no status.
		if mismatch := claims[i].mismatch; mismatch != nil && (err == nil || asProblem(pin.Name, err).Code.Undecided()) {
			err = mismatch
		}
		if err != nil {
			decisions[i].problem = asProblem(pin.Name, err)
		} else {
			decisions[i].release = r
		}
	}
	return decisions
}
