package signer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/keyless"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/outbound"
)

// KeylessFlags say how to sign without a key.
type KeylessFlags struct {
	On                                 bool
	root                               RootFlags
	config, token, tokenFile, clientID string
}

func (k *KeylessFlags) define(flags *pflag.FlagSet) {
	// This is not a setting, because it gives consent to a record that cannot be removed.
	flags.BoolVar(&k.On, "keyless", false,
		"sign through Sigstore as the CI job or as yourself; this is logged permanently")
	k.root.Define(flags)
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&k.config, "signing-config", "", "Sigstore's signing configuration `file` (default: from TUF)")
		f.StringVar(&k.token, "identity-token", "",
			"OIDC `token` to sign with; prefer ASSAY_IDENTITY_TOKEN, which other users cannot see")
		f.StringVar(&k.tokenFile, "identity-token-file", "", "`file` that holds the OIDC token")
		f.StringVar(&k.clientID, "oidc-client-id", "sigstore",
			"`audience` that Fulcio expects, and client id for a login")
	})
}

// instance returns the Sigstore instance that the flags name, or else the trusted one, or else the public one.
func (k KeylessFlags) instance(a *cli.App) (*trustroot.Source, error) {
	source, err := k.root.Source()
	if err != nil || source != nil {
		return source, err
	}
	t, err := a.Trust()
	switch {
	case err != nil || t.Sigstore != nil:
		return t.Sigstore, err
	case k.config != "":
		return nil, errors.New("--signing-config needs that instance's trusted root: " +
			"give --sigstore-root or --sigstore-tuf")
	}
	return &trustroot.Source{TUF: trustroot.Public}, nil
}

func network() keyless.Network {
	c := outbound.RedirectingClient(30 * time.Second)
	return keyless.Network{Client: c, IsConfidential: outbound.IsConfidential}
}

// Services returns the Sigstore services that would sign. It writes to no log.
func (k KeylessFlags) Services(ctx context.Context, a *cli.App) (*keyless.Services, error) {
	source, err := k.instance(a)
	if err != nil {
		return nil, err
	}
	instance, err := source.Load(ctx, TUFOptions(a))
	if err != nil {
		return nil, Explain(err)
	}
	choose := func(config []byte) (*keyless.Services, error) {
		return keyless.Choose(config, instance.Root, network(), time.Now())
	}
	switch {
	case k.config != "":
		return cli.ParseFile(k.config, cli.MaxSmallFile, choose)
	case instance.SigningConfig == nil:
		return nil, cli.WithHint(fmt.Errorf("%s does not say where to sign", source),
			"give that instance's signing configuration with --signing-config")
	}
	return choose(instance.SigningConfig)
}

// signer tells the user what will be recorded, and then gets a certificate.
func (k KeylessFlags) signer(ctx context.Context, a *cli.App) (Signer, error) {
	token, err := k.identityToken(ctx)
	login := errors.Is(err, keyless.ErrNoToken) && cli.Interactive()
	if err != nil && !login {
		return Signer{}, Explain(err)
	}
	services, err := k.Services(ctx, a)
	if err != nil {
		return Signer{}, err
	}
	cli.Notice("Signing permanently records the file's digest and your identity (an e-mail address, or a repository "+
		"and workflow, even a private one) through %s.", strings.Join(services.Records(), " and "))
	cli.Notice("The logs of Sigstore's public instance are public.")
	if login {
		token, err = services.Login(ctx, k.clientID, func(address string) { cli.ShowLoginPage(address, true) })
		if err != nil {
			return Signer{}, Explain(err)
		}
	}
	certified, err := services.Certify(ctx, token)
	if err != nil {
		return Signer{}, Explain(err)
	}
	cli.Notice("signing as %s", certified.Identity())
	return Signer{certified.Identity(), func(data []byte) ([]byte, error) {
		bundle, err := certified.Sign(ctx, data)
		return bundle, Explain(err)
	}}, nil
}

// identityToken returns the token from the flags, or else the one that the CI system provides.
func (k KeylessFlags) identityToken(ctx context.Context) (string, error) {
	switch {
	case k.token != "" && k.tokenFile != "":
		return "", errors.New("give either --identity-token or --identity-token-file")
	case k.token != "":
		return strings.TrimSpace(k.token), nil
	case k.tokenFile != "":
		return cli.ReadToken(k.tokenFile)
	}
	return keyless.Ambient(ctx, network(), os.Getenv, k.clientID)
}

// RootFlags say where a Sigstore trusted root comes from.
type RootFlags struct{ File, TUF, TUFRoot string }

// Define defines the flags.
func (r *RootFlags) Define(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&r.File, "sigstore-root", "", "Sigstore's trusted_root.json `file`, for keyless signatures")
		f.StringVar(&r.TUF, "sigstore-tuf", "", "`URL` of a TUF repository, or \"public\", instead of --sigstore-root")
		f.StringVar(&r.TUFRoot, "sigstore-tuf-root", "", "root.json `file` of a private TUF repository")
	})
}

// Source returns the source that the flags name, or nil if they name none.
func (r RootFlags) Source() (_ *trustroot.Source, err error) {
	if r == (RootFlags{}) {
		return nil, nil
	}
	s := trustroot.Source{TUF: r.TUF}
	if s.TUF == "public" {
		s.TUF = trustroot.Public
	}
	for into, path := range map[*[]byte]string{&s.Root: r.File, &s.TUFRoot: r.TUFRoot} {
		if path == "" {
			continue
		}
		if *into, err = cli.ReadFile(path, cli.MaxSmallFile); err != nil {
			return nil, err
		}
		*into = strictjson.Text(*into)
		// An empty TUF root would select the root of the public instance.
		if len(*into) == 0 {
			return nil, fmt.Errorf("%s is empty", path)
		}
	}
	return &s, s.Check()
}

// TUFOptions returns the options for loading a trusted root, with a cache in the home folder.
func TUFOptions(a *cli.App) (o trustroot.Options) {
	o.Client = outbound.RedirectingClient(0)
	o.Warn = cli.Warn
	if a.Home != "" {
		o.Cache = filepath.Join(a.Home, trustroot.Folder)
	}
	return o
}

// Explain adds the exit status or the next step to an error from Sigstore.
func Explain(err error) error {
	switch {
	case errors.Is(err, keyless.ErrUnreachable), errors.Is(err, trustroot.ErrUnreachable):
		return cli.Exit(cli.Undecided, err)
	case errors.Is(err, keyless.ErrRefused):
		return cli.Exit(cli.Failed, err)
	case errors.Is(err, keyless.ErrNoToken):
		return cli.WithHint(err, `in GitHub Actions, grant "id-token: write"; in GitLab, declare the id_token `+
			"SIGSTORE_ID_TOKEN; elsewhere, set ASSAY_IDENTITY_TOKEN, or log in from a terminal")
	}
	return err
}
