// Package verify decides whether an MCP server may be used.
//
// Most callers need only [Verifier.Check], and then [Release.Compare] on what the server lists.
// Success means that the registry had approved these exact bytes, and not withdrawn them, as of
// [Release.AsOf]. It does not mean that the server is safe.
package verify

import (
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
	// or else "assay" in the user's configuration folder.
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
		o.Home = os.Getenv("ASSAY_HOME")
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

// Home returns the folder that holds this user's trust and state.
func (v *Verifier) Home() string { return v.options.Home }

// Check makes every check that comes before a server is started or contacted: the publisher's
// signature, the registry's approval and status, the manifest and the launch. It returns a nil
// Release with any error, which is a [*Problem] unless the trust file is unreadable.
//
// It starts nothing. A caller who goes on to use the pin's launch gets it from [Verifier.Target].
func (v *Verifier) Check(ctx context.Context, pin lock.Pin) (*Release, error) {
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	d := v.decide(ctx, t, []lock.Pin{pin})[0]
	if d.problem != nil {
		return nil, d.problem
	}
	return d.release, nil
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
				signed[pin.Registry] = append(signed[pin.Registry], c.follower.held...)
			}
		} else if pin.Signer != nil {
			signed[pin.Registry] = append(signed[pin.Registry], c.Release)
		}
	}
	views := map[ledger.Origin]*view{}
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
			r, err = claims[i].follower.settle(ctx, v, t, views[pin.Registry])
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
