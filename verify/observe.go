package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

// maxNamedFields bounds the message about a server whose answers differ.
const maxNamedFields = 20

// Observe lists a server twice, and returns all that it says in any era. Its error is a [*Problem].
// With the code [Changed], which names the fields that differ between the two listings and so would
// be drift for ever, the first listing is returned as well.
func Observe(ctx context.Context, target capture.Target, o capture.Options) (manifest.Listing, error) {
	var all manifest.Listing
	first, again, err := capture.ListTwice(ctx, target, o)
	if err != nil {
		return all, listingProblem(err)
	}
	var fields []string
	for i, listing := range first {
		all.Greetings = append(all.Greetings, listing.Greetings...)
		all.Definitions = append(all.Definitions, listing.Definitions...)
		fields = append(fields, unstableFields(listing, again[i])...)
	}
	if len(fields) == 0 {
		return all, nil
	}
	slices.Sort(fields)
	if fields = slices.Compact(fields); len(fields) > maxNamedFields {
		fields = append(fields[:maxNamedFields], fmt.Sprintf("and %d more", len(fields)-maxNamedFields))
	}
	return all, problemf(Changed, "the server answered differently when asked twice, so these would be drift for ever: %s", strings.Join(fields, "; "))
}

func listingProblem(err error) *Problem {
	var twice *capture.DuplicateError
	if errors.As(err, &twice) {
		return duplicateProblem(twice.Kind, twice.Name)
	}
	return problemf(Unreachable, "%v", err)
}

func unstableFields(first, again manifest.Listing) (fields []string) {
	for _, c := range diff.Listings(first, again) {
		if c.Op != diff.Changed {
			fields = append(fields, describe(c.Kind, c.Name)+", which comes and goes")
			continue
		}
		for _, f := range c.Fields {
			fields = append(fields, fmt.Sprintf("%.200s of %s", f.Pointer, describe(c.Kind, c.Name)))
		}
	}
	return fields
}

// listUnsigned makes the manifest of an unsigned pin from the live server, and returns the launch that it used.
func (v *Verifier) listUnsigned(ctx context.Context, o PinOptions, old *lock.Pin, before *manifest.Manifest) (*Release, lock.Launch, error) {
	t, err := v.Trust()
	if err != nil {
		return nil, o.Launch, err
	}
	if err := t.checkUnsigned(o.Ref.Name); err != nil {
		return nil, o.Launch, err
	}
	launch, err := v.chooseLaunch(o.Launch, old, nil, nil)
	if err == nil && launch.IsZero() {
		err = errors.New("an unsigned pin is made from the live server: give -- COMMAND or --url URL")
	}
	if err := cmp.Or(err, launch.Check(), launch.RefuseSecrets()); err != nil {
		return nil, launch, err
	}
	target, err := v.placeOf(t, o.File, launch).target(launch)
	if err != nil {
		return nil, launch, err
	}
	if before != nil {
		o.Ref.Version = cmp.Or(o.Ref.Version, before.Ref().Version)
		if o.Capture.Dynamic == nil {
			o.Capture.Dynamic = before.Contents().Dynamic
		}
	}
	o.Ref.Version, o.Capture.Limits = cmp.Or(o.Ref.Version, "0.0.0"), v.options.Limits
	o.Capture.Logins = v.Logins()
	listing, err := Observe(ctx, target, o.Capture)
	if err != nil {
		return nil, launch, asProblem(o.Ref.Name, err)
	}
	server, err := manifest.ServerJSON(nil, o.Ref)
	if err != nil {
		return nil, launch, err
	}
	m, err := manifest.Build(manifest.Contents{Server: server, Listing: listing, Dynamic: o.Capture.Dynamic}, v.options.Limits)
	if err != nil {
		return nil, launch, err
	}
	return &Release{manifest: m, evidence: ledger.Evidence{Manifest: m.Bytes()}}, launch, launch.RefuseSecretsIn(m, v.options.Env)
}
