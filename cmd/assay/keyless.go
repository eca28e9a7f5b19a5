package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/keyless"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/outbound"
)

// keylessFlags say how to sign without a key.
type keylessFlags struct {
	on                                 bool
	root                               rootFlags
	config, token, tokenFile, clientID string
}

func (k *keylessFlags) define(flags *pflag.FlagSet) {
	// Not a setting: it consents to a record that cannot be removed.
	flags.BoolVar(&k.on, "keyless", false, "sign as the CI job, or as yourself, through Sigstore; its logs record that for good")
	k.root.define(flags)
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&k.config, "signing-config", "", "Sigstore's signing configuration `file` (default: from the TUF repository)")
		f.StringVar(&k.token, "identity-token", "", "an OIDC `token` to sign with; prefer ASSAY_IDENTITY_TOKEN, which other users cannot see")
		f.StringVar(&k.tokenFile, "identity-token-file", "", "a `file` that holds one")
		f.StringVar(&k.clientID, "oidc-client-id", "sigstore", "the `audience` that Fulcio expects, and the client for a login")
	})
}

// signingSource takes the instance that the settings name, or else the one that this user trusts.
// The public one is used only where nothing points to another.
func (a *app) signingSource(k keylessFlags) (*trustroot.Source, error) {
	source, err := k.root.source()
	if err != nil || source != nil {
		return source, err
	}
	_, t, err := a.trusted()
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

// services writes to no log.
func (a *app) services(ctx context.Context, k keylessFlags) (*keyless.Services, error) {
	source, err := a.signingSource(k)
	if err != nil {
		return nil, err
	}
	instance, err := source.Load(ctx, a.tufOptions())
	if err != nil {
		return nil, sigstoreError(err)
	}
	choose := func(config []byte) (*keyless.Services, error) {
		return keyless.Choose(config, instance.Root, sigstoreNetwork(), time.Now())
	}
	switch {
	case k.config != "":
		return parseFile(k.config, maxSmallFile, choose)
	case instance.SigningConfig == nil:
		return nil, hinted{errors.New(source.String() + " does not say where to sign"), "give that instance's signing configuration with --signing-config"}
	}
	return choose(instance.SigningConfig)
}

// keylessSigner says what will be recorded, and then gets a certificate.
func (a *app) keylessSigner(ctx context.Context, k keylessFlags) (*keyless.Signer, error) {
	token, err := k.givenToken(ctx)
	login := errors.Is(err, keyless.ErrNoToken) && interactive()
	if err != nil && !login {
		return nil, sigstoreError(err)
	}
	services, err := a.services(ctx, k)
	if err != nil {
		return nil, err
	}
	notice("Signing records your identity (an e-mail address, or a repository and workflow, also a private one) and the file's digest for good, through %s.", strings.Join(services.Records(), " and "))
	notice("The logs of Sigstore's public instance are public.")
	if login {
		if token, err = services.Login(ctx, k.clientID, visit); err != nil {
			return nil, sigstoreError(err)
		}
	}
	signer, err := services.Certify(ctx, token)
	if err != nil {
		return nil, sigstoreError(err)
	}
	notice("signing as %s", signer.Identity())
	return signer, nil
}

func (k keylessFlags) givenToken(ctx context.Context) (string, error) {
	switch {
	case k.token != "" && k.tokenFile != "":
		return "", errors.New("give either --identity-token or --identity-token-file")
	case k.token != "":
		return strings.TrimSpace(k.token), nil
	case k.tokenFile != "":
		return readToken(k.tokenFile)
	}
	return keyless.Ambient(ctx, sigstoreNetwork(), k.clientID)
}

// visit hands the address to the system's opener as one argument, with no shell.
func visit(address string) {
	notice("To go on, log in at %s", address)
	openBrowser(address)
}

func openBrowser(address string) {
	browser.Stdout, browser.Stderr = io.Discard, io.Discard
	// An opener may last as long as the browser does, and without one the address is there to copy.
	go func() { _ = browser.OpenURL(address) }()
}
