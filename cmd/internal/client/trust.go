package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

func trustCommand(a *cli.App) *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "Show the trust in force", Args: cli.Args(0, 0), RunE: func(*cobra.Command, []string) error {
		return showTrust(a)
	}}
	remove := &cobra.Command{Use: "remove ORIGIN", Short: "Stop trusting a registry", Args: cli.Args(1, 1), RunE: func(_ *cobra.Command, args []string) error {
		return editTrust(a, func(t *verify.Trust) error {
			i := slices.IndexFunc(t.Registries, func(r verify.Registry) bool { return string(r.Origin) == args[0] })
			if i < 0 {
				return cli.WithHint(fmt.Errorf("%q is not a trusted registry", args[0]), `"assay trust list" shows the origins`)
			}
			t.Registries = slices.Delete(t.Registries, i, i+1)
			return nil
		})
	}}
	return cli.Group("trust", "Choose which registries to believe", trustAddCommand(a), trustSigstoreCommand(a), trustSetCommand(a), list, remove)
}

func trustAddCommand(a *cli.App) *cobra.Command {
	var fingerprint string
	cmd := &cobra.Command{
		Use:   "add (FILE | URL --fingerprint FP)",
		Short: "Trust a registry, by its trust.json or by that file's SHA-256",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			remote := strings.Contains(args[0], "://")
			if remote && fingerprint == "" {
				return cli.UsageError(cmd, "a registry cannot vouch for itself: get the fingerprint from its operator, and give it with --fingerprint")
			}
			want, err := manifest.ParseDigest("sha256:" + strings.TrimPrefix(strings.ToLower(fingerprint), "sha256:"))
			if err != nil && fingerprint != "" {
				return cli.UsageError(cmd, "%q is not a fingerprint: want sha256: and 64 hex digits", fingerprint)
			}
			r := verify.Registry{URL: a.Registry}
			if remote {
				r, err = fetchRegistry(cmd.Context(), a, args[0])
			} else {
				r.Anchor, err = cli.ParseFile(args[0], cli.MaxSmallFile, ledger.ParseAnchor)
			}
			if err != nil {
				return err
			}
			// The other fingerprint is not shown, so that nobody pastes it in to make the error go away.
			if fingerprint != "" && r.Fingerprint() != want {
				return cli.Exit(cli.Failed, fmt.Errorf("%s does not have that fingerprint, so it was not trusted; check both with the registry's operator", args[0]))
			}
			return editTrust(a, func(t *verify.Trust) error { return t.Add(r) })
		},
	}
	cmd.Flags().StringVar(&fingerprint, "fingerprint", "", "the `SHA-256` of trust.json, which \"assay serve\" prints")
	return cmd
}

func fetchRegistry(ctx context.Context, a *cli.App, url string) (r verify.Registry, err error) {
	r.URL = strings.TrimSuffix(strings.TrimRight(url, "/"), "/api/v1/trust")
	r.Anchor, err = client.Client{Endpoint: endpoint.Endpoint{URL: r.URL, Timeout: time.Duration(a.Timeout)}}.Anchor(ctx)
	return r, err
}

func trustSetCommand(a *cli.App) *cobra.Command {
	var maxAge verify.Age
	var unsigned, bound bool
	var onChange lock.OnChange
	cmd := &cobra.Command{Use: "set", Short: "Set max_age, which pins pass, or what a guard does on a change", Args: cli.Args(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		setUnsigned, setBound := cmd.Flags().Changed("allow-unsigned"), cmd.Flags().Changed("bound-launches")
		if maxAge == 0 && !setUnsigned && !setBound && onChange == "" && !cmd.Flags().Changed(loginAllowFlag) {
			return cli.UsageError(cmd, "give --max-age, --allow-unsigned, --bound-launches, --on-change or --login-allow")
		}
		return editTrust(a, func(t *verify.Trust) error {
			if maxAge != 0 {
				t.MaxAge = maxAge
			}
			t.OnChange = cmp.Or(onChange, t.OnChange)
			if setUnsigned {
				t.AllowUnsigned = &unsigned
			}
			if setBound {
				t.BoundLaunches = bound
			}
			return setLoginAllow(cmd, t)
		})
	}}
	cmd.Flags().Var(cli.TextFlag("duration", &maxAge), "max-age", "how long a status is relied on without a newer one, such as 7d")
	cmd.Flags().BoolVar(&unsigned, "allow-unsigned", false, "let unsigned pins pass; --allow-unsigned=false refuses them")
	cmd.Flags().BoolVar(&bound, "bound-launches", false, "refuse launches that are not as the signed manifest declares")
	cmd.Flags().Var(cli.TextFlag("choice", &onChange), "on-change", cli.OnChangeHelp)
	cmd.Flags().StringSlice(loginAllowFlag, nil, loginAllowHelp)
	return cmd
}

func editTrust(a *cli.App, edit func(*verify.Trust) error) error {
	v, err := a.Verifier()
	if err != nil {
		return err
	}
	if err := v.EditTrust(edit); err != nil {
		return err
	}
	return showTrust(a)
}

func showTrust(a *cli.App) error {
	_, t, err := a.Trusted()
	if err != nil {
		return err
	}
	return cli.Print(a.Out, t, func() {
		for _, r := range t.Registries {
			a.Out.Line("trusting %s", r.Origin)
			rows := [][]string{{"  fingerprint", r.Fingerprint().String()}, {"  epoch", strconv.FormatInt(r.Epoch, 10)}}
			if r.URL != "" {
				rows = append(rows, []string{"  address", r.URL})
			}
			a.Out.Table(rows...)
		}
		if t.Sigstore != nil {
			a.Out.Line("trusting %s for keyless signatures", t.Sigstore)
		}
		unsigned := "refused"
		if *t.AllowUnsigned {
			unsigned = "allowed"
		}
		a.Out.Line("max_age is %s; unsigned pins are %s", t.MaxAge, unsigned)
		a.Out.Line("on_change is %s", t.OnChange)
		if t.BoundLaunches {
			a.Out.Line("only launches that the signature binds are allowed")
		}
		if len(t.LoginAllow) > 0 {
			a.Out.Line("a login may also go to %v", t.LoginAllow)
		}
	})
}

func trustSigstoreCommand(a *cli.App) *cobra.Command {
	var from signer.RootFlags
	var remove bool
	cmd := &cobra.Command{
		Use:   "sigstore (public | FILE | URL [--tuf-root FILE] | --remove)",
		Short: "Trust a Sigstore instance, for keyless publishers",
		Long:  "FILE is a trusted_root.json, and URL a TUF repository. It replaces the instance that was trusted.",
		Args:  cli.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case remove != (len(args) == 0) || !remove && args[0] == "" || remove && from.TUFRoot != "":
				return cli.UsageError(cmd, `give "public", a trusted_root.json, a TUF repository's URL or --remove`)
			case remove:
			case args[0] == "public" || strings.Contains(args[0], "://"):
				from.TUF = args[0]
			default:
				from.File = args[0]
			}
			source, err := from.Source()
			if err == nil && source != nil {
				// This shows a mistake now, and fills the cache for checks that are offline.
				_, err = source.Load(cmd.Context(), signer.TufOptions(a))
			}
			if err != nil {
				return signer.Explain(err)
			}
			return editTrust(a, func(t *verify.Trust) error {
				t.Sigstore = source
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&from.TUFRoot, "tuf-root", "", "a private TUF repository's root.json `file`")
	cmd.Flags().BoolVar(&remove, "remove", false, "trust none, so that keyless signatures are refused")
	return cmd
}

func setLoginAllow(cmd *cobra.Command, t *verify.Trust) error {
	texts, err := cmd.Flags().GetStringSlice(loginAllowFlag)
	if cmd.Flags().Changed(loginAllowFlag) {
		t.LoginAllow = nil
	}
	for _, text := range texts {
		var allowance oauth.Allowance
		err = cmp.Or(err, allowance.UnmarshalText([]byte(text)))
		t.LoginAllow = append(t.LoginAllow, allowance)
	}
	return err
}
