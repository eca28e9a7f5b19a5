package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/keyless"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/signing/trustroot"
)

// rootFlags say where a Sigstore trusted root comes from.
type rootFlags struct{ file, tuf, tufRoot string }

func (r *rootFlags) define(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&r.file, "sigstore-root", "", "Sigstore's trusted_root.json `file`, for keyless signatures")
		f.StringVar(&r.tuf, "sigstore-tuf", "", "in its place: a TUF repository's `URL`, or \"public\" for Sigstore's public instance")
		f.StringVar(&r.tufRoot, "sigstore-tuf-root", "", "a private TUF repository's root.json `file`")
	})
}

// source returns nil if none is named.
func (r rootFlags) source() (_ *trustroot.Source, err error) {
	if r == (rootFlags{}) {
		return nil, nil
	}
	s := trustroot.Source{TUF: r.tuf}
	if s.TUF == "public" {
		s.TUF = trustroot.Public
	}
	for into, path := range map[*[]byte]string{&s.Root: r.file, &s.TUFRoot: r.tufRoot} {
		if path == "" {
			continue
		}
		if *into, err = readFile(path, maxSmallFile); err != nil {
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

// sigstoreFlags adds the settings with which a registry checks keyless signatures.
func (o *serveOptions) sigstoreFlags(cmd *cobra.Command) {
	var from rootFlags
	from.define(cmd.Flags())
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if o.registry.Sigstore, err = from.source(); err != nil {
			return err
		}
		return run(cmd, args)
	}
}

// sigstoreError adds the exit status and the next step.
func sigstoreError(err error) error {
	switch {
	case errors.Is(err, keyless.ErrUnreachable), errors.Is(err, trustroot.ErrUnreachable):
		return exitError{undecided, err}
	case errors.Is(err, keyless.ErrRefused):
		return exitError{failed, err}
	case errors.Is(err, keyless.ErrNoToken):
		return hinted{err, `in GitHub Actions, grant "id-token: write"; in GitLab, declare the id_token SIGSTORE_ID_TOKEN; elsewhere, set ASSAY_IDENTITY_TOKEN, or log in from a terminal`}
	}
	return err
}
