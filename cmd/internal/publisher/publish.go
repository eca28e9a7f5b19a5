// Package publisher has the commands that capture, scan, sign and submit manifests, for publishers and curators.
package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

func keygenCommand(a *cli.App) *cobra.Command {
	type generated struct {
		PrivateKey  string          `json:"privateKey"`
		PublicKey   string          `json:"publicKey"`
		Fingerprint manifest.Digest `json:"fingerprint"`
	}
	var prefix string
	var k signer.KeyFlags
	cmd := cli.Command("keygen --out PREFIX", cli.Args(0, 0), "Create a key pair for a publisher, in cosign's format")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if prefix == "" {
			return cli.UsageError(cmd, "--out PREFIX is required")
		}
		g := generated{PrivateKey: prefix + ".key", PublicKey: prefix + ".pub"}
		for _, path := range []string{g.PrivateKey, g.PublicKey} {
			if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
				return cmp.Or(err, fmt.Errorf("%s exists, and a key is never overwritten; choose another prefix", path))
			}
		}
		password, err := k.NewPassword(cmd.Context())
		if err != nil {
			return err
		}
		key, err := signing.GenerateKey()
		if err != nil {
			return err
		}
		encrypted, err := key.Encrypt([]byte(password))
		if err != nil {
			return err
		}
		if err := cli.WriteFile(g.PrivateKey, encrypted, 0o600); err != nil {
			return err
		}
		if err := cli.WriteFile(g.PublicKey, key.Identity().PEM(), 0o644); err != nil {
			return errors.Join(err, os.Remove(g.PrivateKey))
		}
		if password == "" {
			cli.Warn("the key has an empty password; to give a new key one, set ASSAY_KEY_PASSWORD")
		}
		g.Fingerprint = key.Identity().Fingerprint()
		return cli.PrintLine(a.Out, g, "wrote %s and %s: %s", g.PrivateKey, g.PublicKey, key.Identity())
	}
	cmd.Flags().StringVar(&prefix, "out", "", "write the keys to `PREFIX`.key and PREFIX.pub")
	k.DefinePassword(cmd.Flags())
	return cmd
}

func publishCommand(a *cli.App) *cobra.Command {
	var bundleFile string
	var dryRun, noArchive bool
	var s signer.Flags
	var wait verify.Age
	cmd := cli.Command("publish FILE (--key KEY | --keyless | --bundle FILE)", cli.Args(1, 1),
		"Sign a manifest and push it to the registry")
	f := cmd.Flags()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// ASSAY_KEY may be set for other runs, so only the flag conflicts with the other ways to sign.
		ctx, noKey := cmd.Context(), bundleFile != "" || s.Keyless.On
		if !noKey && s.Key.File == "" || noKey && f.Changed("key") || bundleFile != "" && s.Keyless.On {
			return cli.UsageError(cmd, "give either --key KEY or --bundle FILE or --keyless")
		}
		if dryRun && wait != 0 {
			return cli.UsageError(cmd, "--dry-run pushes nothing to wait for")
		}
		m, err := readDefinitions(args[0], a.Limits, manifest.Parse)
		if err != nil {
			return err
		}
		if err := m.Ref().Version.CheckFilled(); err != nil {
			return cli.WithHint(err, "capture the manifest again with that version")
		}
		c, clientErr := a.Client()
		// A keyless signature is logged permanently, so none is made unless there is a registry to take it.
		if s.Keyless.On && clientErr != nil {
			return clientErr
		}
		if s.Keyless.On && dryRun {
			return previewKeyless(ctx, a, c, s.Keyless, m)
		}
		push := model.Push{Manifest: m.Bytes(), DryRun: dryRun}
		if clientErr == nil && !noArchive {
			if err := attachArchive(ctx, a, &push, m.Contents().Code); err != nil {
				return cli.WithHint(cli.Exit(cli.Undecided, err),
					"--no-archive publishes without the archive and the provenance")
			}
		}
		push.Bundle, err = signatureBundle(ctx, a, bundleFile, s, m)
		if err := cmp.Or(err, clientErr); err != nil {
			return err
		}
		receipt, err := c.Publish(ctx, push)
		if refusal, ok := errors.AsType[*endpoint.Error](err); ok && refusal.Code == string(model.Conflict) {
			known, _ := c.Lookup(ctx, m.Ref())
			return cmp.Or(explainLineEnds(m, known.Digest, "published"), err)
		}
		if err != nil {
			return err
		}
		if wait == defaultWait && f.Changed("timeout") {
			wait = a.Timeout
		}
		if wait != 0 {
			err = awaitDecision(ctx, c, &receipt.Release, wait)
		}
		return cmp.Or(cli.Print(a.Out, receipt, func() { showReceipt(a.Out, receipt, dryRun) }), err)
	}
	f.StringVar(&bundleFile, "bundle", "",
		"`file` with a Sigstore bundle for the manifest, as from \"cosign sign-blob\"")
	f.BoolVar(&dryRun, "dry-run", false, "show what would happen, without storing anything")
	f.BoolVar(&noArchive, "no-archive", false, "do not send the locked package's archive and provenance for review")
	f.Var(cli.TextFlag("duration", &wait), "wait",
		"wait for the review, for at most this long or --timeout, and exit 0 only if it is approved")
	f.Lookup("wait").NoOptDefVal = defaultWait.String()
	s.Define(f)
	a.LimitFlags(f)
	return cmd
}

// signatureBundle reads the bundle from a file if one is named, and otherwise signs the manifest.
func signatureBundle(
	ctx context.Context, a *cli.App, file string, f signer.Flags, m *manifest.Manifest,
) ([]byte, error) {
	if file != "" {
		return cli.ParseFile(file, signing.MaxBundleBytes, func(data []byte) ([]byte, error) {
			// No signature covers the bundle's own bytes, so its text encoding may be changed.
			data = strictjson.Text(data)
			b, err := signing.ParseBundle(data)
			if err != nil {
				return nil, err
			}
			return data, explainLineEnds(m, b.Digest(), "signed")
		})
	}
	s, err := f.Signer(ctx, a)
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
		select {
		case <-ctx.Done():
			return cli.WithHint(cli.Exitf(cli.Undecided, "%s was not decided within %s", release.Ref, wait),
				"it stays in the queue; run the same command to wait longer")
		case <-time.After(pause):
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
