// Package publisher has the commands that capture, scan, sign and submit manifests, for publishers and curators.
//
// [Commands] and [CuratorCommands] return them. They read flags, ask and print. The package curate does a curator's
// work, and the registry decides whether it accepts a release.
package publisher

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

const (
	defaultWait  = verify.Age(30 * time.Minute)
	pollInterval = time.Second
)

// Commands returns the commands for people who publish their own servers.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{
		keygenCommand(a), captureCommand(a), scanCommand(a), diffCommand(a), sbomCommand(a), publishCommand(a),
	}
}

type publishFlags struct {
	signer.Flags
	bundleFile        string
	dryRun, noArchive bool
	wait              verify.Age
}

func publishCommand(a *cli.App) *cobra.Command {
	var o publishFlags
	cmd := cli.Command("publish FILE (--key KEY | --keyless | --bundle FILE)", cli.Args(1, 1),
		"Sign a manifest and submit it to the registry")
	f := cmd.Flags()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.checkUsage(cmd); err != nil {
			return err
		}
		if o.wait == defaultWait && f.Changed("timeout") {
			o.wait = a.Timeout
		}
		m, err := readDefinitions(args[0], a.Limits, manifest.Parse)
		if err != nil {
			return err
		}
		if err := m.Ref().Version.CheckFilled(); err != nil {
			return cli.WithHint(err, "capture the manifest again with that version")
		}
		return o.publish(cmd.Context(), a, m)
	}
	f.StringVar(&o.bundleFile, "bundle", "",
		"`file` with a Sigstore bundle for the manifest, as from \"cosign sign-blob\"")
	f.BoolVar(&o.dryRun, "dry-run", false, "show what would happen, without storing anything")
	f.BoolVar(&o.noArchive, "no-archive", false, "do not send the locked package's archive and provenance for review")
	f.Var(cli.TextFlag("duration", &o.wait), "wait",
		"wait for the review, for at most this long or --timeout, and exit 0 only if it is approved")
	f.Lookup("wait").NoOptDefVal = defaultWait.String()
	o.Define(f)
	a.LimitFlags(f)
	return cmd
}

func (o publishFlags) checkUsage(cmd *cobra.Command) error {
	// ASSAY_KEY may be set for other runs, so only the flag conflicts with the other ways to sign.
	noKey := o.bundleFile != "" || o.Keyless.On
	switch {
	case !noKey && o.Key.File == "", noKey && cmd.Flags().Changed("key"), o.bundleFile != "" && o.Keyless.On:
		return cli.UsageError(cmd, "give either --key KEY or --bundle FILE or --keyless")
	case o.dryRun && o.wait != 0:
		return cli.UsageError(cmd, "--dry-run pushes nothing to wait for")
	}
	return nil
}

func (o publishFlags) publish(ctx context.Context, a *cli.App, m *manifest.Manifest) (err error) {
	c, clientErr := a.Client()
	// A keyless signature is logged permanently, so none is made unless there is a registry to take it.
	if o.Keyless.On && clientErr != nil {
		return clientErr
	}
	if o.Keyless.On && o.dryRun {
		return previewKeyless(ctx, a, c, o.Keyless, m)
	}
	push := model.Push{Manifest: m.Bytes(), DryRun: o.dryRun}
	if clientErr == nil && !o.noArchive {
		if err := attachArchive(ctx, a, &push, m.Contents().Code); err != nil {
			return cli.WithHint(cli.Exit(cli.Undecided, err),
				"--no-archive publishes without the archive and the provenance")
		}
	}
	push.Bundle, err = o.bundle(ctx, a, m)
	if err := cmp.Or(err, clientErr); err != nil {
		return err
	}
	receipt, err := c.Publish(ctx, push)
	if client.CodeOf(err) == model.Conflict {
		known, _ := c.Lookup(ctx, m.Ref())
		return cmp.Or(explainLineEnds(m, known.Digest, "published"), err)
	}
	if err != nil {
		return err
	}
	if o.wait != 0 {
		err = awaitDecision(ctx, c, &receipt.Release, o.wait)
	}
	return cmp.Or(cli.Print(a.Out, receipt, func() { showReceipt(a.Out, receipt, o.dryRun) }), err)
}

// bundle reads the signature from a file if one is named, and otherwise signs the manifest.
func (o publishFlags) bundle(ctx context.Context, a *cli.App, m *manifest.Manifest) ([]byte, error) {
	if o.bundleFile != "" {
		return cli.ParseFile(o.bundleFile, signing.MaxBundleBytes, func(data []byte) ([]byte, error) {
			// No signature covers the bundle's own bytes, so its text encoding may be changed.
			data = strictjson.Text(data)
			b, err := signing.ParseBundle(data)
			if err != nil {
				return nil, err
			}
			return data, explainLineEnds(m, b.Digest(), "signed")
		})
	}
	s, err := o.Signer(ctx, a)
	if err != nil {
		return nil, err
	}
	return s.Sign(m.Bytes())
}

// explainLineEnds returns an error if the manifest differs only in its line ends from the one with that digest.
func explainLineEnds(m *manifest.Manifest, digest manifest.Digest, since string) error {
	if err := manifest.Resaved("the manifest", m.Bytes(), digest); err != nil {
		return cli.WithHint(cli.Exitf(cli.Failed, "since it was %s, %w", since, err),
			`mark it "-text" in .gitattributes, and restore the bytes that were `+since)
	}
	return nil
}

func showReceipt(out *cli.Output, r model.Receipt, dryRun bool) {
	if dryRun {
		out.Line("nothing was stored; %s (%s) would be %s", r.Ref, r.Digest, r.State)
	} else {
		out.Line("published %s (%s): %s", r.Ref, r.Digest, r.State)
	}
	if r.State == ledger.Pending {
		out.Line("held for review: %s", r.Reason)
	} else if r.State != ledger.Approved {
		out.Line("%s: %s", r.State, r.Reason)
	}
	show.Findings(out, "", r.Findings...)
	show.Matches(out, "the name", r.Matches)
}

// awaitDecision polls until the release is no longer pending, even if the registry restarts meanwhile.
// It returns nil only if exactly these bytes were approved.
func awaitDecision(ctx context.Context, c client.Client, release *model.Release, wait verify.Age) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(wait))
	defer cancel()
	if release.State == ledger.Pending {
		cli.Notice("%s is held for review (%s); waiting up to %s", release.Ref, release.Reason, wait)
	}
	for pause := time.Duration(0); ; pause = pollInterval {
		if !await.Sleep(ctx, pause) {
			return cli.WithHint(cli.Exitf(cli.Undecided, "%s was not decided within %s", release.Ref, wait),
				"it stays in the queue; run the same command to wait longer")
		}
		now, err := c.Lookup(ctx, release.Ref)
		switch {
		case errors.Is(err, endpoint.ErrUnreachable):
			continue
		case err != nil:
			return err
		case now.Digest != release.Digest:
			return cli.Exitf(cli.Failed, "the registry now has a different manifest for %s", release.Ref)
		}
		*release = now
		if now.State == ledger.Approved {
			return nil
		} else if now.State != ledger.Pending {
			return cli.Exitf(cli.Failed, "%s was %s: %s", now.Ref, now.State, now.Reason)
		}
	}
}

// previewKeyless is a dry run that signs nothing, because even getting a certificate writes to a log.
// It cannot show the release's state, since the registry gives that only for a signed manifest.
func previewKeyless(
	ctx context.Context, a *cli.App, c client.Client, k signer.KeylessFlags, m *manifest.Manifest,
) error {
	type preview struct {
		ledger.Release
		Findings []scan.Finding    `json:"findings"`
		Matches  []lookalike.Match `json:"matches"`
		// Records are the services that signing would write to.
		Records []string `json:"records"`
	}
	services, err := k.Services(ctx, a)
	if err != nil {
		return err
	}
	answers, err := c.CheckNames(ctx, model.NameQuery{Names: []string{string(m.Ref().Name)}})
	if err != nil {
		return err
	}
	p := preview{Release: ledger.Release{Ref: m.Ref(), Digest: m.Digest()}, Records: services.Records()}
	p.Findings = scan.Definitions(m.Parts(), scan.Options{})
	for _, answer := range answers {
		if answer.Allowed != nil && !*answer.Allowed {
			return cli.Exitf(cli.Failed, "%s", strings.Join(answer.Reasons, "; "))
		}
		p.Matches = answer.Matches
	}
	return cli.Print(a.Out, p, func() {
		a.Out.Line("nothing was signed, logged or stored; %s (%s) would be recorded through %s",
			p.Ref, p.Digest, strings.Join(p.Records, " and "))
		a.Out.Line(`the allowlist was not checked; "assay names check" with --issuer does that`)
		show.Findings(a.Out, "", p.Findings...)
		show.Matches(a.Out, "the name", p.Matches)
	})
}
