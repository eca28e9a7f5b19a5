package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

// identityFlags name a publisher's identity, by a public key or as a keyless one.
type identityFlags struct {
	key     string
	keyless signing.Identity
}

func (i *identityFlags) define(f *pflag.FlagSet, keyHelp string) {
	f.StringVar(&i.key, "key", "", keyHelp)
	f.StringVar(&i.keyless.Issuer, "issuer", "", "in place of a key: the `URL` of a keyless identity's OIDC issuer")
	f.StringVar(&i.keyless.Subject, "subject", "", "its exact `subject`, such as an e-mail address")
	f.StringVar(&i.keyless.Repository, "repository", "", "the `URL` of the repository whose CI signs")
	f.StringVar(&i.keyless.Workflow, "workflow", "", "in place of a subject: the `path` of the workflow that signs, on any tag")
}

func (i identityFlags) given() bool { return i != identityFlags{} }

func (i identityFlags) identity(cmd *cobra.Command) (signing.Identity, error) {
	if (i.key != "") == i.keyless.Keyless() {
		return signing.Identity{}, usage(cmd, "give either --key, or --issuer with --subject or with --repository and --workflow")
	}
	if i.key != "" {
		return parseFile(i.key, maxSmallFile, signing.ParsePublicKey)
	}
	if err := i.keyless.Check(); err != nil {
		return signing.Identity{}, usage(cmd, "%v", err)
	}
	return i.keyless, nil
}

// fingerprint also takes --key as a fingerprint.
func (i identityFlags) fingerprint(cmd *cobra.Command) (manifest.Digest, error) {
	if strings.HasPrefix(i.key, "sha256:") && !i.keyless.Keyless() {
		return manifest.ParseDigest(i.key)
	}
	identity, err := i.identity(cmd)
	return identity.Fingerprint(), err
}
