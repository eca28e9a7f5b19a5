package signer

import (
	"context"
	"errors"
	"fmt"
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

func (k *KeylessFlags) Define(flags *pflag.FlagSet) {
	// Not a setting: it consents to a record that cannot be removed.
	flags.BoolVar(&k.On, "keyless", false, "sign as the CI job, or as yourself, through Sigstore; its logs record that for good")
	k.root.Define(flags)
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&k.config, "signing-config", "", "Sigstore's signing configuration `file` (default: from the TUF repository)")
		f.StringVar(&k.token, "identity-token", "", "an OIDC `token` to sign with; prefer ASSAY_IDENTITY_TOKEN, which other users cannot see")
		f.StringVar(&k.tokenFile, "identity-token-file", "", "a `file` that holds one")
		f.StringVar(&k.clientID, "oidc-client-id", "sigstore", "the `audience` that Fulcio expects, and the client for a login")
	})
}

// signingSource takes the instance that the settings name, or else the one that this user trusts.
// The public one is used only where nothing points to another.
func signingSource(a *cli.App, k KeylessFlags) (*trustroot.Source, error) {
	source, err := k.root.Source()
	if err != nil || source != nil {
		return source, err
	}
	_, t, err := a.Trusted()
	switch {
	case err != nil || t.Sigstore != nil:
		return t.Sigstore, err
	case k.config != "":
		return nil, errors.New("--signing-config needs that instance's trusted root: give --sigstore-root or --sigstore-tuf")
	}
	return &trustroot.Source{TUF: trustroot.Public}, nil
}

func sigstoreNetwork() keyless.Network {
	return keyless.Network{Client: outbound.RedirectingClient(30 * time.Second), IsConfidential: outbound.IsConfidential}
}

// ChooseServices writes to no log.
func ChooseServices(ctx context.Context, a *cli.App, k KeylessFlags) (*keyless.Services, error) {
	source, err := signingSource(a, k)
	if err != nil {
		return nil, err
	}
	instance, err := source.Load(ctx, TufOptions(a))
	if err != nil {
		return nil, Explain(err)
	}
	choose := func(config []byte) (*keyless.Services, error) {
		return keyless.Choose(config, instance.Root, sigstoreNetwork(), time.Now())
	}
	switch {
	case k.config != "":
		return cli.ParseFile(k.config, cli.MaxSmallFile, choose)
	case instance.SigningConfig == nil:
		return nil, cli.WithHint(errors.New(source.String()+" does not say where to sign"), "give that instance's signing configuration with --signing-config")
	}
	return choose(instance.SigningConfig)
}

// keylessSigner says what will be recorded, and then gets a certificate.
func keylessSigner(ctx context.Context, a *cli.App, k KeylessFlags) (*keyless.Signer, error) {
	token, err := k.givenToken(ctx)
	login := errors.Is(err, keyless.ErrNoToken) && cli.Interactive()
	if err != nil && !login {
		return nil, Explain(err)
	}
	services, err := ChooseServices(ctx, a, k)
	if err != nil {
		return nil, err
	}
	cli.Notice("Signing records your identity (an e-mail address, or a repository and workflow, also a private one) and the file's digest for good, through %s.", strings.Join(services.Records(), " and "))
	cli.Notice("The logs of Sigstore's public instance are public.")
	if login {
		if token, err = services.Login(ctx, k.clientID, showLoginPage); err != nil {
			return nil, Explain(err)
		}
	}
	signer, err := services.Certify(ctx, token)
	if err != nil {
		return nil, Explain(err)
	}
	cli.Notice("signing as %s", signer.Identity())
	return signer, nil
}

func (k KeylessFlags) givenToken(ctx context.Context) (string, error) {
	switch {
	case k.token != "" && k.tokenFile != "":
		return "", errors.New("give either --identity-token or --identity-token-file")
	case k.token != "":
		return strings.TrimSpace(k.token), nil
	case k.tokenFile != "":
		return cli.ReadToken(k.tokenFile)
	}
	return keyless.Ambient(ctx, sigstoreNetwork(), k.clientID)
}

// showLoginPage hands the address to the system's opener as one argument, with no shell.
func showLoginPage(address string) {
	cli.Notice("To go on, log in at %s", address)
	cli.OpenBrowser(address)
}

// RootFlags say where a Sigstore trusted root comes from.
type RootFlags struct{ File, TUF, TUFRoot string }

func (r *RootFlags) Define(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&r.File, "sigstore-root", "", "Sigstore's trusted_root.json `file`, for keyless signatures")
		f.StringVar(&r.TUF, "sigstore-tuf", "", "in its place: a TUF repository's `URL`, or \"public\" for Sigstore's public instance")
		f.StringVar(&r.TUFRoot, "sigstore-tuf-root", "", "a private TUF repository's root.json `file`")
	})
}

// Source returns nil if none is named.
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
		// An empty TUF root would stand for the public instance's.
		if len(*into) == 0 {
			return nil, fmt.Errorf("%s is empty", path)
		}
	}
	return &s, s.Check()
}

// Explain adds the exit status and the next step.
func Explain(err error) error {
	switch {
	case errors.Is(err, keyless.ErrUnreachable), errors.Is(err, trustroot.ErrUnreachable):
		return cli.Exit(cli.Undecided, err)
	case errors.Is(err, keyless.ErrRefused):
		return cli.Exit(cli.Failed, err)
	case errors.Is(err, keyless.ErrNoToken):
		return cli.WithHint(err, `in GitHub Actions, grant "id-token: write"; in GitLab, declare the id_token SIGSTORE_ID_TOKEN; elsewhere, set ASSAY_IDENTITY_TOKEN, or log in from a terminal`)
	}
	return err
}

func TufOptions(a *cli.App) (o trustroot.Options) {
	o.Client = outbound.RedirectingClient(0)
	if a.Home != "" {
		o.Cache = filepath.Join(a.Home, trustroot.Folder)
	}
	return o
}
