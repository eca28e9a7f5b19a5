package main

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
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
)

func (a *app) trust() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "Show the trust in force", Args: count(0, 0), RunE: func(*cobra.Command, []string) error {
		return a.showTrust()
	}}
	remove := &cobra.Command{Use: "remove ORIGIN", Short: "Stop trusting a registry", Args: count(1, 1), RunE: func(_ *cobra.Command, args []string) error {
		return a.editTrust(func(t *verify.Trust) error {
			i := slices.IndexFunc(t.Registries, func(r verify.Registry) bool { return string(r.Origin) == args[0] })
			if i < 0 {
				return hinted{fmt.Errorf("%q is not a trusted registry", args[0]), `"assay trust list" shows the origins`}
			}
			t.Registries = slices.Delete(t.Registries, i, i+1)
			return nil
		})
	}}
	return group("trust", "Choose which registries to believe", a.trustAdd(), a.trustSigstore(), a.trustSet(), list, remove)
}

func (a *app) trustAdd() *cobra.Command {
	var fingerprint string
	cmd := &cobra.Command{
		Use:   "add (FILE | URL --fingerprint FP)",
		Short: "Trust a registry, by its trust.json or by that file's SHA-256",
		Args:  count(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			remote := strings.Contains(args[0], "://")
			if remote && fingerprint == "" {
				return usage(cmd, "a registry cannot vouch for itself: get the fingerprint from its operator, and give it with --fingerprint")
			}
			want, err := manifest.ParseDigest("sha256:" + strings.TrimPrefix(strings.ToLower(fingerprint), "sha256:"))
			if err != nil && fingerprint != "" {
				return usage(cmd, "%q is not a fingerprint: want sha256: and 64 hex digits", fingerprint)
			}
			r := verify.Registry{URL: a.registry}
			if remote {
				r, err = a.fetchRegistry(cmd.Context(), args[0])
			} else {
				r.Anchor, err = parseFile(args[0], maxSmallFile, ledger.ParseAnchor)
			}
			if err != nil {
				return err
			}
			// The other fingerprint is not shown, so that nobody pastes it in to make the error go away.
			if fingerprint != "" && r.Fingerprint() != want {
				return exitError{failed, fmt.Errorf("%s does not have that fingerprint, so it was not trusted; check both with the registry's operator", args[0])}
			}
			return a.editTrust(func(t *verify.Trust) error { return t.Add(r) })
		},
	}
	cmd.Flags().StringVar(&fingerprint, "fingerprint", "", "the `SHA-256` of trust.json, which \"assay serve\" prints")
	return cmd
}

func (a *app) fetchRegistry(ctx context.Context, url string) (r verify.Registry, err error) {
	r.URL = strings.TrimSuffix(strings.TrimRight(url, "/"), "/api/v1/trust")
	r.Anchor, err = client.Client{Endpoint: endpoint.Endpoint{URL: r.URL, Timeout: time.Duration(a.timeout)}}.Anchor(ctx)
	return r, err
}

func (a *app) trustSet() *cobra.Command {
	var maxAge verify.Age
	var unsigned, bound bool
	var onChange lock.OnChange
	cmd := &cobra.Command{Use: "set", Short: "Set max_age, which pins pass, or what a guard does on a change", Args: count(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		setUnsigned, setBound := cmd.Flags().Changed("allow-unsigned"), cmd.Flags().Changed("bound-launches")
		if maxAge == 0 && !setUnsigned && !setBound && onChange == "" && !cmd.Flags().Changed(loginAllowFlag) {
			return usage(cmd, "give --max-age, --allow-unsigned, --bound-launches, --on-change or --login-allow")
		}
		return a.editTrust(func(t *verify.Trust) error {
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
	cmd.Flags().Var(textFlag("duration", &maxAge), "max-age", "how long a status is relied on without a newer one, such as 7d")
	cmd.Flags().BoolVar(&unsigned, "allow-unsigned", false, "let unsigned pins pass; --allow-unsigned=false refuses them")
	cmd.Flags().BoolVar(&bound, "bound-launches", false, "refuse launches that are not as the signed manifest declares")
	cmd.Flags().Var(textFlag("choice", &onChange), "on-change", onChangeHelp)
	cmd.Flags().StringSlice(loginAllowFlag, nil, loginAllowHelp)
	return cmd
}

func (a *app) editTrust(edit func(*verify.Trust) error) error {
	v, err := a.verifier()
	if err != nil {
		return err
	}
	if err := v.EditTrust(edit); err != nil {
		return err
	}
	return a.showTrust()
}

func (a *app) showTrust() error {
	_, t, err := a.trusted()
	if err != nil {
		return err
	}
	return result(a.out, t, func() {
		for _, r := range t.Registries {
			a.out.line("trusting %s", r.Origin)
			rows := [][]string{{"  fingerprint", r.Fingerprint().String()}, {"  epoch", strconv.FormatInt(r.Epoch, 10)}}
			if r.URL != "" {
				rows = append(rows, []string{"  address", r.URL})
			}
			a.out.table(rows...)
		}
		if t.Sigstore != nil {
			a.out.line("trusting %s for keyless signatures", t.Sigstore)
		}
		unsigned := "refused"
		if *t.AllowUnsigned {
			unsigned = "allowed"
		}
		a.out.line("max_age is %s; unsigned pins are %s", t.MaxAge, unsigned)
		a.out.line("on_change is %s", t.OnChange)
		if t.BoundLaunches {
			a.out.line("only launches that the signature binds are allowed")
		}
		if len(t.LoginAllow) > 0 {
			a.out.line("a login may also go to %v", t.LoginAllow)
		}
	})
}
