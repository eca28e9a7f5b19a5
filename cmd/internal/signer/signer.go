// Package signer has the flags and prompts with which a command gets a signing identity, with a key or keyless.
//
// Start with [New]. The signing itself is done by the signing package.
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

// A Signer makes Sigstore bundles as one identity, with a key or keyless.
type Signer struct {
	Identity signing.Identity
	Sign     func([]byte) ([]byte, error)
}

func New(ctx context.Context, a *cli.App, k KeylessFlags) (Signer, error) {
	if !k.On {
		key, err := SigningKey(ctx, a)
		if err != nil {
			return Signer{}, err
		}
		return Signer{key.Identity(), key.Sign}, nil
	}
	s, err := keylessSigner(ctx, a, k)
	if err != nil {
		return Signer{}, err
	}
	return Signer{s.Identity(), func(data []byte) ([]byte, error) {
		bundle, err := s.Sign(ctx, data)
		return bundle, Explain(err)
	}}, nil
}

func PasswordFlag(a *cli.App, flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.KeyPassword, "key-password", "", "the key's `password`; prefer ASSAY_KEY_PASSWORD, which other users cannot see")
	})
}

func SigningFlags(a *cli.App, flags *pflag.FlagSet) {
	PasswordFlag(a, flags)
	cli.DefineSettings(flags, func(f *pflag.FlagSet) { f.StringVar(&a.KeyFile, "key", "", "private key `file` to sign with") })
}

// shouldAskPassword is false also where the variable is set and empty, which asks for no password.
func shouldAskPassword(a *cli.App) bool {
	_, set := os.LookupEnv("ASSAY_KEY_PASSWORD")
	return a.KeyPassword == "" && !set && cli.Interactive()
}

func SigningKey(ctx context.Context, a *cli.App) (*signing.Key, error) {
	return cli.ParseFile(a.KeyFile, cli.MaxSmallFile, func(data []byte) (*signing.Key, error) {
		key, err := signing.ParseKey(data, []byte(a.KeyPassword))
		if !errors.Is(err, signing.ErrWrongPassword) || !shouldAskPassword(a) {
			return key, err
		}
		password, err := cli.AskPassword(ctx, "Password for "+a.KeyFile+":")
		if err != nil {
			return nil, err
		}
		return signing.ParseKey(data, []byte(password))
	})
}

func NewPassword(ctx context.Context, a *cli.App) (string, error) {
	if !shouldAskPassword(a) {
		return a.KeyPassword, nil
	}
	password, err := cli.AskPassword(ctx, "Password for the new key:")
	if err != nil {
		return "", err
	}
	again, err := cli.AskPassword(ctx, "Once more:")
	if err == nil && again != password {
		err = errors.New("the passwords differ, so no key was written")
	}
	return password, err
}

// IdentityFlags name a publisher's identity, by a public key or as a keyless one.
type IdentityFlags struct {
	key     string
	keyless signing.Identity
}

func (i *IdentityFlags) Define(f *pflag.FlagSet, keyHelp string) {
	f.StringVar(&i.key, "key", "", keyHelp)
	f.StringVar(&i.keyless.Issuer, "issuer", "", "in place of a key: the `URL` of a keyless identity's OIDC issuer")
	f.StringVar(&i.keyless.Subject, "subject", "", "its exact `subject`, such as an e-mail address")
	f.StringVar(&i.keyless.Repository, "repository", "", "the `URL` of the repository whose CI signs")
	f.StringVar(&i.keyless.Workflow, "workflow", "", "in place of a subject: the `path` of the workflow that signs, on any tag")
}

func (i IdentityFlags) Given() bool { return i != IdentityFlags{} }

func (i IdentityFlags) Identity(cmd *cobra.Command) (signing.Identity, error) {
	if (i.key != "") == i.keyless.Keyless() {
		return signing.Identity{}, cli.UsageError(cmd, "give either --key, or --issuer with --subject or with --repository and --workflow")
	}
	if i.key != "" {
		return cli.ParseFile(i.key, cli.MaxSmallFile, signing.ParsePublicKey)
	}
	if err := i.keyless.Check(); err != nil {
		return signing.Identity{}, cli.UsageError(cmd, "%v", err)
	}
	return i.keyless, nil
}

// Fingerprint also takes --key as a fingerprint.
func (i IdentityFlags) Fingerprint(cmd *cobra.Command) (manifest.Digest, error) {
	if strings.HasPrefix(i.key, "sha256:") && !i.keyless.Keyless() {
		return manifest.ParseDigest(i.key)
	}
	identity, err := i.Identity(cmd)
	return identity.Fingerprint(), err
}
