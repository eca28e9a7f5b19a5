package main

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/outbound"
)

func (a *app) trustSigstore() *cobra.Command {
	var from rootFlags
	var remove bool
	cmd := &cobra.Command{
		Use:   "sigstore (public | FILE | URL [--tuf-root FILE] | --remove)",
		Short: "Trust a Sigstore instance, for keyless publishers",
		Long:  "FILE is a trusted_root.json, and URL a TUF repository. It replaces the instance that was trusted.",
		Args:  count(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case remove != (len(args) == 0) || !remove && args[0] == "" || remove && from.tufRoot != "":
				return usage(cmd, `give "public", a trusted_root.json, a TUF repository's URL or --remove`)
			case remove:
			case args[0] == "public" || strings.Contains(args[0], "://"):
				from.tuf = args[0]
			default:
				from.file = args[0]
			}
			source, err := from.source()
			if err == nil && source != nil {
				// This shows a mistake now, and fills the cache for checks that are offline.
				_, err = source.Load(cmd.Context(), a.tufOptions())
			}
			if err != nil {
				return sigstoreError(err)
			}
			return a.editTrust(func(t *verify.Trust) error {
				t.Sigstore = source
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&from.tufRoot, "tuf-root", "", "a private TUF repository's root.json `file`")
	cmd.Flags().BoolVar(&remove, "remove", false, "trust none, so that keyless signatures are refused")
	return cmd
}

func (a *app) tufOptions() (o trustroot.Options) {
	o.Client = outbound.RedirectingClient(0)
	if a.home != "" {
		o.Cache = filepath.Join(a.home, trustroot.Folder)
	}
	return o
}
