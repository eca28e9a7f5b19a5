package serve

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/backup"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// storageFlags say where a registry's state is.
func (o *serveOptions) storageFlags(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.registry.Dir, "data", "", "`folder` for the key, the blobs and the private Postgres (default: registry in ASSAY_HOME)")
		f.StringVar(&o.registry.DatabaseURL, "database-url", "", "use the Postgres at this `URL` instead of a private one")
		f.StringVar(&o.registry.OCIRepository, "oci-repository", "", "keep the blobs in an OCI registry, at this `HOST/PATH`")
		f.StringVar(&o.registry.KMS, "kms", "", "`reference` of the registry's key in a KMS, at the first start or a rotation")
	})
	o.postgresFlags(flags)
}

func withDefaultDir(a *cli.App, o registry.Options) registry.Options {
	if o.Dir == "" && a.Home != "" {
		o.Dir = filepath.Join(a.Home, "registry")
	}
	return o
}

// storageCommand returns a command that works on a registry's storage, not through its API.
func storageCommand(a *cli.App, use, short string, args int, run func(*cobra.Command, []string, registry.Options) error) *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{Use: use, Short: short, Args: cli.Args(args, args), RunE: func(cmd *cobra.Command, args []string) error {
		return run(cmd, args, withDefaultDir(a, o.registry))
	}}
	o.storageFlags(cmd.Flags())
	return cmd
}

func backupCommand(a *cli.App) *cobra.Command {
	var ledgerOnly bool
	cmd := storageCommand(a, "backup FILE", "Write a registry's ledger, blobs and keys to one file", 1, func(cmd *cobra.Command, args []string, o registry.Options) error {
		var saved model.BackupSummary
		if err := writeBackup(cmd.Context(), args[0], func(w io.Writer) (err error) {
			if ledgerOnly {
				saved.Entries, err = backUpLedger(cmd.Context(), a, w)
			} else if saved, err = registry.Backup(cmd.Context(), o, w); err != nil {
				err = startError(err)
			}
			return err
		}); err != nil {
			return err
		}
		return cli.FailIf(len(saved.Missing) > 0, showSaved(a.Out, "wrote", saved))
	})
	cmd.Flags().BoolVar(&ledgerOnly, "ledger-only", false, "copy only the ledger, through the API, from any machine; it holds no secret")
	return cmd
}

// backUpLedger takes the registry's word for its keys: "assay recover" holds the copy to the real ones.
func backUpLedger(ctx context.Context, a *cli.App, to io.Writer) (int64, error) {
	c, err := a.Client()
	if err != nil {
		return 0, err
	}
	anchor, err := c.Anchor(ctx)
	if err != nil {
		return 0, err
	}
	signed, entries, err := c.Ledger(ctx)
	if err != nil {
		return 0, err
	}
	size, err := backup.WriteLedger(to, anchor, signed, entries)
	if err != nil {
		err = cli.Exit(cli.Failed, err)
	}
	return size, err
}

func showSaved(out *cli.Output, verb string, saved model.BackupSummary) error {
	return cli.Print(out, saved, func() {
		out.Line("%s %d ledger entries and %s", verb, saved.Entries, cli.Plural(saved.Blobs, "blob"))
		if len(saved.Missing) > 0 {
			out.Line(`%s damaged or missing; "assay audit" names the releases`, cli.Plural(len(saved.Missing), "blob"))
		}
	})
}

// A loader is [registry.Restore] or [registry.Recover].
type loader func(context.Context, registry.Options, io.Reader) (model.BackupSummary, error)

// loadBackup gives a backup to restore or recover.
func loadBackup(ctx context.Context, out *cli.Output, path string, o registry.Options, f loader) (model.BackupSummary, error) {
	file, err := os.Open(path)
	if err != nil {
		return model.BackupSummary{}, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	saved, err := f(ctx, o, bufio.NewReader(file))
	if err != nil {
		return saved, startError(err)
	}
	return saved, showSaved(out, "the registry has", saved)
}

func restoreCommand(a *cli.App) *cobra.Command {
	return storageCommand(a, "restore FILE", "Load a backup into an empty database", 1, func(cmd *cobra.Command, args []string, o registry.Options) error {
		saved, err := loadBackup(cmd.Context(), a.Out, args[0], o, registry.Restore)
		if err != nil {
			return err
		}
		cli.Notice(`It will not start until "assay recover" is given the newest copy of the ledger, or --new-epoch.`)
		return cli.FailIf(len(saved.Missing) > 0, nil)
	})
}

func recoverCommand(a *cli.App) *cobra.Command {
	var from string
	var newEpoch bool
	var epoch cli.Positive
	cmd := storageCommand(a, "recover (--ledger FILE | --new-epoch)", "Let a restored registry sign again", 0, func(cmd *cobra.Command, _ []string, o registry.Options) error {
		if newEpoch == (from != "") || epoch != 0 && !newEpoch {
			return cli.UsageError(cmd, "give either --ledger FILE or --new-epoch")
		}
		if from != "" {
			_, err := loadBackup(cmd.Context(), a.Out, from, o, registry.Recover)
			return err
		}
		anchor, err := registry.StartEpoch(cmd.Context(), o, int64(epoch))
		if err != nil {
			return startError(err)
		}
		cli.Notice("Repeat every withdrawal and block that came after the backup before anyone else can reach the registry, then take a whole backup.")
		return showAnchor(a.Out, anchor, o)
	})
	cmd.Flags().StringVar(&from, "ledger", "", "the newest backup `file`, whole or of the ledger only; you vouch that no entry came after it")
	cmd.Flags().BoolVar(&newEpoch, "new-epoch", false, "go on without the lost entries; every client must trust the registry anew")
	cmd.Flags().Var(&epoch, "epoch", "the new epoch's number, if the backup is from before an earlier one (default: the next)")
	return cmd
}

func rotateCommand(a *cli.App) *cobra.Command {
	var prepare bool
	cmd := storageCommand(a, "rotate [--prepare]", "Change the registry's key, without breaking pins", 0, func(cmd *cobra.Command, _ []string, o registry.Options) error {
		anchor, err := registry.Rotate(cmd.Context(), o, prepare)
		if err != nil {
			return startError(err)
		}
		if !prepare {
			cli.Notice("Restart every replica with the new registry.key and trust.json; until then they refuse all requests.")
			cli.Notice("Take a whole backup: the earlier ones have the old key.")
		}
		return showAnchor(a.Out, anchor, o)
	})
	cmd.Flags().BoolVar(&prepare, "prepare", false, "only add the next key to trust.json, so that clients can trust it before it signs")
	return cmd
}

func showAnchor(out *cli.Output, anchor ledger.Anchor, o registry.Options) error {
	type changed struct {
		ledger.Anchor
		Fingerprint manifest.Digest `json:"fingerprint"`
	}
	return cli.Print(out, changed{anchor, anchor.Fingerprint()}, func() {
		out.Line("%s now has epoch %d and %s, and the fingerprint %s", filepath.Join(o.Dir, "trust.json"), anchor.Epoch, cli.Plural(len(anchor.Keys), "key"), anchor.Fingerprint())
		out.Line(`every client must "assay trust add" it`)
	})
}
