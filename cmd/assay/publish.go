package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	defaultWait = verify.Age(30 * time.Minute)
	waitPoll    = time.Second
)

func (a *app) publish() *cobra.Command {
	var bundleFile string
	var dryRun bool
	var k keylessFlags
	var wait verify.Age
	cmd := &cobra.Command{
		Use:   "publish FILE (--key KEY | --keyless | --bundle FILE)",
		Short: "Sign a manifest and push it to the registry",
		Args:  count(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if other := bundleFile != "" || k.on; a.keyFile == "" && !other || other && cmd.Flags().Changed("key") || bundleFile != "" && k.on {
				return usage(cmd, "give either --key KEY or --bundle FILE or --keyless")
			}
			if dryRun && wait != 0 {
				return usage(cmd, "--dry-run pushes nothing to wait for")
			}
			m, err := parseDefinitions(args[0], a.limits, manifest.Parse)
			if err != nil {
				return err
			}
			c, unnamed := a.client()
			// A keyless signature is logged for good, so none is made without a registry to take it.
			if k.on && unnamed != nil {
				return unnamed
			}
			if k.on && dryRun {
				return a.previewKeyless(cmd.Context(), c, k, m)
			}
			bundle, err := a.bundle(cmd.Context(), bundleFile, k, m)
			if err := cmp.Or(err, unnamed); err != nil {
				return err
			}
			receipt, err := c.Publish(cmd.Context(), model.Push{Manifest: m.Bytes(), Bundle: bundle, DryRun: dryRun})
			if refusal, ok := errors.AsType[*endpoint.Error](err); ok && refusal.Code == string(model.Conflict) {
				known, _ := c.Lookup(cmd.Context(), m.Ref())
				return cmp.Or(resaved(m, known.Digest, "published"), err)
			}
			if err != nil {
				return err
			}
			var outcome error
			if wait != 0 {
				if wait == defaultWait && cmd.Flags().Changed("timeout") {
					wait = a.timeout
				}
				outcome = awaitDecision(cmd.Context(), c, &receipt.Release, wait)
			}
			return cmp.Or(result(a.out, receipt, func() { a.showReceipt(receipt, dryRun) }), outcome)
		},
	}
	f := cmd.Flags()
	f.StringVar(&bundleFile, "bundle", "", "a Sigstore bundle `file` over the manifest, as \"cosign sign-blob\" writes one")
	f.BoolVar(&dryRun, "dry-run", false, "show what would happen, and store nothing")
	f.Var(textFlag("duration", &wait), "wait", "wait for the review, at most this long or --timeout; exit 0 only on approval")
	f.Lookup("wait").NoOptDefVal = defaultWait.String()
	a.signingFlags(f)
	k.define(f)
	a.limitFlags(f)
	return cmd
}

// resaved explains a manifest that differs only in its line ends from the one that was signed or published.
func resaved(m *manifest.Manifest, digest manifest.Digest, since string) error {
	if err := manifest.Resaved("the manifest", m.Bytes(), digest); err != nil {
		return exitError{failed, hinted{fmt.Errorf("since it was %s, %w", since, err), `mark it "-text" in .gitattributes, and restore the bytes that were ` + since}}
	}
	return nil
}

func (a *app) showReceipt(r model.Receipt, dryRun bool) {
	if dryRun {
		a.out.line("nothing was stored; %s (%s) would be %s", r.Ref, r.Digest, r.State)
	} else {
		a.out.line("published %s (%s): %s", r.Ref, r.Digest, r.State)
	}
	if r.State == ledger.Pending {
		a.out.line("held for review: %s", r.Reason)
	} else if r.State != ledger.Approved {
		a.out.line("%s: %s", r.State, r.Reason)
	}
	for _, f := range r.Findings {
		a.out.finding("", f)
	}
	a.out.matches("the name", r.Matches)
}

// awaitDecision asks until the release is no longer pending, also across a registry's restart.
// It returns nil only for an approval of these very bytes.
func awaitDecision(ctx context.Context, c client.Client, release *model.Release, wait verify.Age) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(wait))
	defer cancel()
	if release.State == ledger.Pending {
		notice("%s is held for review (%s); waiting up to %s", release.Ref, release.Reason, wait)
	}
	for pause := time.Duration(0); ; pause = waitPoll {
		select {
		case <-ctx.Done():
			return exitError{undecided, hinted{fmt.Errorf("%s was not decided within %s", release.Ref, wait), "it stays in the queue; the same command goes on waiting"}}
		case <-time.After(pause):
		}
		now, err := c.Lookup(ctx, release.Ref)
		switch {
		case errors.Is(err, endpoint.ErrUnreachable):
			continue
		case err != nil:
			return err
		case now.Digest != release.Digest:
			return exitError{failed, fmt.Errorf("the registry now has other bytes under %s", release.Ref)}
		}
		if *release = now; now.State == ledger.Approved {
			return nil
		} else if now.State != ledger.Pending {
			return exitError{failed, fmt.Errorf("%s was %s: %s", now.Ref, now.State, now.Reason)}
		}
	}
}

func (a *app) bundle(ctx context.Context, file string, k keylessFlags, m *manifest.Manifest) ([]byte, error) {
	if file != "" {
		return parseFile(file, signing.MaxBundleBytes, func(data []byte) ([]byte, error) {
			// No signature covers a bundle's own spelling.
			data = strictjson.Text(data)
			b, err := signing.ParseBundle(data)
			if err != nil {
				return nil, err
			}
			return data, resaved(m, b.Digest(), "signed")
		})
	}
	s, err := a.signer(ctx, k)
	if err != nil {
		return nil, err
	}
	return s.sign(m.Bytes())
}
