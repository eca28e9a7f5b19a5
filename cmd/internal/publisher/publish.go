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

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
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

// Commands returns the commands for people who publish their own servers.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{keygenCommand(a), captureCommand(a), scanCommand(a), diffCommand(a), publishCommand(a)}
}

func keygenCommand(a *cli.App) *cobra.Command {
	type generated struct {
		PrivateKey  string          `json:"privateKey"`
		PublicKey   string          `json:"publicKey"`
		Fingerprint manifest.Digest `json:"fingerprint"`
	}
	var prefix string
	cmd := &cobra.Command{
		Use:   "keygen --out PREFIX",
		Short: "Make a publisher's key pair, in cosign's format",
		Args:  cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if prefix == "" {
				return cli.UsageError(cmd, "--out PREFIX is required")
			}
			g := generated{PrivateKey: prefix + ".key", PublicKey: prefix + ".pub"}
			for _, path := range []string{g.PrivateKey, g.PublicKey} {
				if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
					return cmp.Or(err, fmt.Errorf("%s exists, and a key is never overwritten; choose another prefix", path))
				}
			}
			password, err := signer.NewPassword(cmd.Context(), a)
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
			if err := atomicwriter.WriteFile(g.PrivateKey, encrypted, 0o600); err != nil {
				return fmt.Errorf("cannot write %s: %w", g.PrivateKey, err)
			}
			if err := atomicwriter.WriteFile(g.PublicKey, key.Identity().PEM(), 0o644); err != nil {
				return errors.Join(fmt.Errorf("cannot write %s: %w", g.PublicKey, err), os.Remove(g.PrivateKey))
			}
			if password == "" {
				cli.Warn("the key has an empty password; ASSAY_KEY_PASSWORD gives a new key one")
			}
			g.Fingerprint = key.Identity().Fingerprint()
			return cli.Print(a.Out, g, func() { a.Out.Line("wrote %s and %s: %s", g.PrivateKey, g.PublicKey, key.Identity()) })
		},
	}
	cmd.Flags().StringVar(&prefix, "out", "", "write `PREFIX`.key and PREFIX.pub")
	signer.PasswordFlag(a, cmd.Flags())
	return cmd
}

const (
	defaultWait = verify.Age(30 * time.Minute)
	waitPoll    = time.Second
)

func publishCommand(a *cli.App) *cobra.Command {
	var bundleFile string
	var dryRun bool
	var k signer.KeylessFlags
	var wait verify.Age
	cmd := &cobra.Command{
		Use:   "publish FILE (--key KEY | --keyless | --bundle FILE)",
		Short: "Sign a manifest and push it to the registry",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if other := bundleFile != "" || k.On; a.KeyFile == "" && !other || other && cmd.Flags().Changed("key") || bundleFile != "" && k.On {
				return cli.UsageError(cmd, "give either --key KEY or --bundle FILE or --keyless")
			}
			if dryRun && wait != 0 {
				return cli.UsageError(cmd, "--dry-run pushes nothing to wait for")
			}
			m, err := cli.ParseDefinitions(args[0], a.Limits, manifest.Parse)
			if err != nil {
				return err
			}
			c, unnamed := a.Client()
			// A keyless signature is logged for good, so none is made without a registry to take it.
			if k.On && unnamed != nil {
				return unnamed
			}
			if k.On && dryRun {
				return previewKeyless(cmd.Context(), a, c, k, m)
			}
			bundle, err := signatureBundle(cmd.Context(), a, bundleFile, k, m)
			if err := cmp.Or(err, unnamed); err != nil {
				return err
			}
			receipt, err := c.Publish(cmd.Context(), model.Push{Manifest: m.Bytes(), Bundle: bundle, DryRun: dryRun})
			if refusal, ok := errors.AsType[*endpoint.Error](err); ok && refusal.Code == string(model.Conflict) {
				known, _ := c.Lookup(cmd.Context(), m.Ref())
				return cmp.Or(explainLineEnds(m, known.Digest, "published"), err)
			}
			if err != nil {
				return err
			}
			var outcome error
			if wait != 0 {
				if wait == defaultWait && cmd.Flags().Changed("timeout") {
					wait = a.Timeout
				}
				outcome = awaitDecision(cmd.Context(), c, &receipt.Release, wait)
			}
			return cmp.Or(cli.Print(a.Out, receipt, func() { showReceipt(a.Out, receipt, dryRun) }), outcome)
		},
	}
	f := cmd.Flags()
	f.StringVar(&bundleFile, "bundle", "", "a Sigstore bundle `file` over the manifest, as \"cosign sign-blob\" writes one")
	f.BoolVar(&dryRun, "dry-run", false, "show what would happen, and store nothing")
	f.Var(cli.TextFlag("duration", &wait), "wait", "wait for the review, at most this long or --timeout; exit 0 only on approval")
	f.Lookup("wait").NoOptDefVal = defaultWait.String()
	signer.SigningFlags(a, f)
	k.Define(f)
	a.LimitFlags(f)
	return cmd
}

// explainLineEnds explains a manifest that differs only in its line ends from the one that was signed or published.
func explainLineEnds(m *manifest.Manifest, digest manifest.Digest, since string) error {
	if err := manifest.Resaved("the manifest", m.Bytes(), digest); err != nil {
		return cli.Exit(cli.Failed, cli.WithHint(fmt.Errorf("since it was %s, %w", since, err), `mark it "-text" in .gitattributes, and restore the bytes that were `+since))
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
	for _, f := range r.Findings {
		out.Finding("", f)
	}
	out.Matches("the name", r.Matches)
}

// awaitDecision asks until the release is no longer pending, also across a registry's restart.
// It returns nil only for an approval of these very bytes.
func awaitDecision(ctx context.Context, c client.Client, release *model.Release, wait verify.Age) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(wait))
	defer cancel()
	if release.State == ledger.Pending {
		cli.Notice("%s is held for review (%s); waiting up to %s", release.Ref, release.Reason, wait)
	}
	for pause := time.Duration(0); ; pause = waitPoll {
		select {
		case <-ctx.Done():
			return cli.Exit(cli.Undecided, cli.WithHint(fmt.Errorf("%s was not decided within %s", release.Ref, wait), "it stays in the queue; the same command goes on waiting"))
		case <-time.After(pause):
		}
		now, err := c.Lookup(ctx, release.Ref)
		switch {
		case errors.Is(err, endpoint.ErrUnreachable):
			continue
		case err != nil:
			return err
		case now.Digest != release.Digest:
			return cli.Exit(cli.Failed, fmt.Errorf("the registry now has other bytes under %s", release.Ref))
		}
		if *release = now; now.State == ledger.Approved {
			return nil
		} else if now.State != ledger.Pending {
			return cli.Exit(cli.Failed, fmt.Errorf("%s was %s: %s", now.Ref, now.State, now.Reason))
		}
	}
}

func signatureBundle(ctx context.Context, a *cli.App, file string, k signer.KeylessFlags, m *manifest.Manifest) ([]byte, error) {
	if file != "" {
		return cli.ParseFile(file, signing.MaxBundleBytes, func(data []byte) ([]byte, error) {
			// No signature covers a bundle's own spelling.
			data = strictjson.Text(data)
			b, err := signing.ParseBundle(data)
			if err != nil {
				return nil, err
			}
			return data, explainLineEnds(m, b.Digest(), "signed")
		})
	}
	s, err := signer.New(ctx, a, k)
	if err != nil {
		return nil, err
	}
	return s.Sign(m.Bytes())
}

// An unsignedPreview is a receipt without a state, which the registry tells only to a signature.
type unsignedPreview struct {
	ledger.Release
	Findings []scan.Finding    `json:"findings"`
	Matches  []lookalike.Match `json:"matches"`
	// Records are the services that signing would write to.
	Records []string `json:"records"`
}

// previewKeyless is a dry run that signs nothing, since even a certificate goes into a log.
func previewKeyless(ctx context.Context, a *cli.App, c client.Client, k signer.KeylessFlags, m *manifest.Manifest) error {
	services, err := signer.ChooseServices(ctx, a, k)
	if err != nil {
		return err
	}
	answers, err := c.CheckNames(ctx, model.NameQuery{Names: []string{string(m.Ref().Name)}})
	if err != nil {
		return err
	}
	p := unsignedPreview{
		Release:  ledger.Release{Ref: m.Ref(), Digest: m.Digest()},
		Findings: scan.Definitions(m.Parts(), scan.Options{}), Records: services.Records(),
	}
	for _, answer := range answers {
		if p.Matches = answer.Matches; answer.Allowed != nil && !*answer.Allowed {
			return cli.Exit(cli.Failed, errors.New(strings.Join(answer.Reasons, "; ")))
		}
	}
	return cli.Print(a.Out, p, func() {
		a.Out.Line("nothing was signed, logged or stored; %s (%s) would be recorded through %s", p.Ref, p.Digest, strings.Join(p.Records, " and "))
		a.Out.Line(`the allowlist was not asked; "assay names check" with --issuer does that`)
		for _, f := range p.Findings {
			a.Out.Finding("", f)
		}
		a.Out.Matches("the name", p.Matches)
	})
}
