package client

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

func trustCommand(a *cli.App) *cobra.Command {
	list := cli.Command("list", cli.Args(0, 0), "Show the trust settings that are in force")
	list.RunE = func(*cobra.Command, []string) error { return showTrust(a) }
	remove := cli.Command("remove ORIGIN", cli.Args(1, 1), "Stop trusting a registry")
	remove.RunE = func(_ *cobra.Command, args []string) error {
		return editTrust(a, func(t *verify.Trust) error {
			i := slices.IndexFunc(t.Registries, func(r verify.Registry) bool { return string(r.Origin) == args[0] })
			if i < 0 {
				return cli.WithHint(fmt.Errorf("%q is not a trusted registry", args[0]),
					`"assay trust list" shows the origins`)
			}
			t.Registries = slices.Delete(t.Registries, i, i+1)
			return nil
		})
	}
	return cli.Group("trust", "Choose which registries this machine trusts",
		trustAddCommand(a), trustSigstoreCommand(a), trustSetCommand(a), list, remove)
}

func trustAddCommand(a *cli.App) *cobra.Command {
	var fingerprint string
	cmd := cli.Command("add (FILE | URL --fingerprint FP)", cli.Args(1, 1),
		"Trust a registry, given its trust.json, or its URL and that file's SHA-256")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		remote := strings.Contains(args[0], "://")
		if remote && fingerprint == "" {
			return cli.UsageError(cmd, "a URL alone does not prove which registry answers: "+
				"get the fingerprint from its operator, and give it with --fingerprint")
		}
		want, err := manifest.ParseDigest("sha256:" + strings.TrimPrefix(strings.ToLower(fingerprint), "sha256:"))
		if err != nil && fingerprint != "" {
			return cli.UsageError(cmd, "%q is not a fingerprint: want sha256: and 64 hex digits", fingerprint)
		}
		r := verify.Registry{URL: a.Registry}
		if remote {
			r.URL = strings.TrimSuffix(strings.TrimRight(args[0], "/"), "/api/v1/trust")
			c := client.Client{Endpoint: endpoint.Endpoint{URL: r.URL, Timeout: time.Duration(a.Timeout)}}
			r.Anchor, err = c.Anchor(cmd.Context())
		} else {
			r.Anchor, err = cli.ParseFile(args[0], cli.MaxSmallFile, ledger.ParseAnchor)
		}
		if err != nil {
			return err
		}
		// The actual fingerprint is not shown, so that nobody pastes it in to make the error go away.
		if fingerprint != "" && r.Fingerprint() != want {
			return cli.Exitf(cli.Failed, "%s does not have that fingerprint, so it was not trusted; "+
				"check both with the registry's operator", args[0])
		}
		return editTrust(a, func(t *verify.Trust) error { return t.Add(r) })
	}
	cmd.Flags().StringVar(&fingerprint, "fingerprint", "", "`SHA-256` of trust.json, which \"assay serve\" prints")
	return cmd
}

func trustSigstoreCommand(a *cli.App) *cobra.Command {
	var from signer.RootFlags
	var remove bool
	cmd := cli.Command("sigstore (public | FILE | URL [--tuf-root FILE] | --remove)", cli.Args(0, 1),
		`Trust a Sigstore instance, for publishers who sign without a key

FILE is a trusted_root.json, and URL is a TUF repository. The new instance
replaces the one that was trusted before.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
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
			// Loading shows a mistake at once, and fills the cache for offline checks.
			_, err = source.Load(cmd.Context(), signer.TUFOptions(a))
		}
		if err != nil {
			return signer.Explain(err)
		}
		return editTrust(a, func(t *verify.Trust) error {
			t.Sigstore = source
			return nil
		})
	}
	cmd.Flags().StringVar(&from.TUFRoot, "tuf-root", "", "root.json `file` of a private TUF repository")
	cmd.Flags().BoolVar(&remove, "remove", false, "trust no instance, so that keyless signatures are refused")
	return cmd
}

func trustSetCommand(a *cli.App) *cobra.Command {
	var maxAge verify.Age
	var unsigned, bound, unlocked, locked, unconfined, confined, pinHosts bool
	var onChange lock.OnChange
	var loginAllow []string
	cmd := cli.Command("set", cli.Args(0, 0), "Change the trust settings")
	f := cmd.Flags()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		changed := false
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { changed = changed || flag.Changed })
		if !changed {
			return cli.UsageError(cmd, "give --max-age, --allow-unsigned or another setting")
		}
		return editTrust(a, func(t *verify.Trust) (err error) {
			t.MaxAge = cmp.Or(maxAge, t.MaxAge)
			t.OnChange = cmp.Or(onChange, t.OnChange)
			t.AllowUnsigned = cmp.Or(cli.IfChanged(cmd, "allow-unsigned", &unsigned), t.AllowUnsigned)
			t.AllowUnlocked = cmp.Or(cli.IfChanged(cmd, "allow-unlocked", &unlocked), t.AllowUnlocked)
			t.AllowUnconfined = cmp.Or(cli.IfChanged(cmd, "allow-unconfined", &unconfined), t.AllowUnconfined)
			t.AllowPinHosts = cmp.Or(cli.IfChanged(cmd, "allow-pin-hosts", &pinHosts), t.AllowPinHosts)
			t.BoundLaunches = *cmp.Or(cli.IfChanged(cmd, "bound-launches", &bound), &t.BoundLaunches)
			t.RequireLocked = *cmp.Or(cli.IfChanged(cmd, "require-locked", &locked), &t.RequireLocked)
			t.RequireConfined = *cmp.Or(cli.IfChanged(cmd, "require-confined", &confined), &t.RequireConfined)
			if f.Changed("login-allow") {
				t.LoginAllow, err = cli.ParseEach(loginAllow, cli.ParseText[oauth.Allowance])
			}
			return err
		})
	}
	f.Var(cli.TextFlag("duration", &maxAge), "max-age", "how long a status stays valid without a newer one, such as 7d")
	f.BoolVar(&unsigned, "allow-unsigned", false, "accept unsigned pins; --allow-unsigned=false refuses them")
	f.BoolVar(&bound, "bound-launches", false, "refuse a command or URL that the signed manifest does not declare")
	f.BoolVar(&unlocked, "allow-unlocked", false, "accept pins that run other code than a release's locked code")
	f.BoolVar(&locked, "require-locked", false, "refuse every command that does not run locked code")
	f.BoolVar(&unconfined, "allow-unconfined", false, "run a server unconfined if this machine cannot confine it")
	f.BoolVar(&confined, "require-confined", false, "refuse every command that would run unconfined")
	f.BoolVar(&pinHosts, "allow-pin-hosts", false, "accept pins that add hosts to a release's permissions")
	f.Var(cli.TextFlag("choice", &onChange), "on-change", onChangeHelp)
	f.StringSliceVar(&loginAllow, "login-allow", nil,
		"private address `ranges` that an OAuth login may use, such as 10.20.0.0/16, or \"proxy\"; replaces the list")
	return cmd
}

// editTrust changes the user's trust settings, and shows the result.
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
	t, err := a.Trust()
	if err != nil {
		return err
	}
	return cli.Print(a.Out, t, func() {
		for _, r := range t.Registries {
			a.Out.Line("trusting %s", r.Origin)
			var rows show.Fields
			rows.Add("fingerprint", "%s", r.Fingerprint())
			rows.Add("epoch", "%d", r.Epoch)
			if r.URL != "" {
				rows.Add("address", "%s", r.URL)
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
			a.Out.Line("only launches that the signed manifest declares are allowed")
		}
		if t.RequireLocked {
			a.Out.Line("only locked code is started")
		} else if t.AllowUnlocked != nil && *t.AllowUnlocked {
			a.Out.Line("a pin may run other code than a release's locked code")
		}
		if t.RequireConfined {
			a.Out.Line("only confined servers are started")
		} else if t.AllowUnconfined != nil && *t.AllowUnconfined {
			a.Out.Line("a server runs unconfined if this machine cannot confine it")
		}
		if t.AllowPinHosts != nil && *t.AllowPinHosts {
			a.Out.Line("a pin may add hosts to a release's permissions")
		}
		if len(t.LoginAllow) > 0 {
			a.Out.Line("a login may also go to %v", t.LoginAllow)
		}
	})
}
