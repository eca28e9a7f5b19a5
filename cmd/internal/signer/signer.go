// Package signer has the flags and prompts with which a command gets a signing identity, with a key or keyless.
//
// Start with [Flags.Signer]. The signing itself is done by the signing package.
package signer

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Signer makes Sigstore bundles as one identity.
type Signer struct {
	Identity signing.Identity
	Sign     func([]byte) ([]byte, error)
}

// Flags let the user choose between a key and keyless signing.
type Flags struct {
	Key     KeyFlags
	Keyless KeylessFlags
}

// Define defines the flags.
func (f *Flags) Define(flags *pflag.FlagSet) {
	f.Key.Define(flags)
	f.Keyless.define(flags)
}

// Signer loads the key, or gets a certificate for keyless signing.
func (f *Flags) Signer(ctx context.Context, a *cli.App) (Signer, error) {
	if f.Keyless.On {
		return f.Keyless.signer(ctx, a)
	}
	key, err := f.Key.Load(ctx)
	if err != nil {
		return Signer{}, err
	}
	return Signer{key.Identity(), key.Sign}, nil
}

// KeyFlags name a private key and its password.
type KeyFlags struct {
	File     string
	password string
}

// Define defines --key and --key-password.
func (k *KeyFlags) Define(flags *pflag.FlagSet) {
	k.DefinePassword(flags)
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&k.File, "key", "", "private key `file` to sign with")
	})
}

// DefinePassword defines only --key-password.
func (k *KeyFlags) DefinePassword(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&k.password, "key-password", "",
			"`password` of the key; prefer ASSAY_KEY_PASSWORD, which other users cannot see")
	})
}

// shouldAsk reports whether to ask for the password. An empty ASSAY_KEY_PASSWORD means that there is none.
func (k *KeyFlags) shouldAsk() bool {
	_, set := os.LookupEnv("ASSAY_KEY_PASSWORD")
	return k.password == "" && !set && cli.Interactive()
}

// Load reads the key, and asks for its password if necessary.
func (k *KeyFlags) Load(ctx context.Context) (*signing.Key, error) {
	return cli.ParseFile(k.File, cli.MaxSmallFile, func(data []byte) (*signing.Key, error) {
		key, err := signing.ParseKey(data, []byte(k.password))
		if !errors.Is(err, signing.ErrWrongPassword) || !k.shouldAsk() {
			return key, err
		}
		password, err := cli.AskPassword(ctx, "Password for "+k.File+":")
		if err != nil {
			return nil, err
		}
		return signing.ParseKey(data, []byte(password))
	})
}

// NewPassword returns the password for a new key. If none is set, it asks twice.
func (k *KeyFlags) NewPassword(ctx context.Context) (string, error) {
	if !k.shouldAsk() {
		return k.password, nil
	}
	password, err := cli.AskPassword(ctx, "Password for the new key:")
	if err != nil {
		return "", err
	}
	again, err := cli.AskPassword(ctx, "Repeat the password:")
	if err == nil && again != password {
		err = errors.New("the passwords differ, so no key was written")
	}
	return password, err
}

// IdentityFlags name a publisher's identity: a public key, or a keyless identity.
type IdentityFlags struct {
	key     string
	keyless signing.Identity
}

// Define defines the flags. keyHelp describes --key.
func (i *IdentityFlags) Define(f *pflag.FlagSet, keyHelp string) {
	f.StringVar(&i.key, "key", "", keyHelp)
	f.StringVar(&i.keyless.Issuer, "issuer", "", "`URL` of a keyless identity's OIDC issuer, instead of --key")
	f.StringVar(&i.keyless.Subject, "subject", "", "exact `subject` of a keyless identity, such as an e-mail address")
	f.StringVar(&i.keyless.Repository, "repository", "", "`URL` of the repository whose CI signs")
	f.StringVar(&i.keyless.Workflow, "workflow", "",
		"`path` of the workflow that signs, on any tag, instead of --subject")
}

// Given reports whether any of the flags is set.
func (i IdentityFlags) Given() bool { return i != IdentityFlags{} }

// Identity returns the identity that the flags name.
func (i IdentityFlags) Identity(cmd *cobra.Command) (signing.Identity, error) {
	if (i.key != "") == i.keyless.Keyless() {
		const choice = "give either --key, or --issuer with --subject or with --repository and --workflow"
		return signing.Identity{}, cli.UsageError(cmd, choice)
	}
	if i.key != "" {
		return cli.ParseFile(i.key, cli.MaxSmallFile, signing.ParsePublicKey)
	}
	if err := i.keyless.Check(); err != nil {
		return signing.Identity{}, cli.UsageError(cmd, "%v", err)
	}
	return i.keyless, nil
}

// Fingerprint returns the identity's fingerprint. Here --key may also be a fingerprint itself.
func (i IdentityFlags) Fingerprint(cmd *cobra.Command) (manifest.Digest, error) {
	// "assay publisher list" prints the word "key" before a fingerprint.
	if text := strings.TrimPrefix(i.key, "key "); strings.HasPrefix(text, "sha256:") && !i.keyless.Keyless() {
		return manifest.ParseDigest(text)
	}
	identity, err := i.Identity(cmd)
	return identity.Fingerprint(), err
}
