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
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// defineStorage defines the flags that say where a registry keeps its state.
func defineStorage(flags *pflag.FlagSet, o *registry.Options) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.Dir, "data", "",
			"`folder` for the key, blobs and private Postgres (default: registry in ASSAY_HOME)")
		f.StringVar(&o.DatabaseURL, "database-url", "", "use the Postgres at this `URL` instead of a private one")
		f.StringVar(&o.OCIRepository, "oci-repository", "", "keep the blobs in an OCI registry, at this `HOST/PATH`")
		f.StringVar(&o.KMS, "kms", "", "`reference` to the registry's key in a KMS, for the first start or a rotation")
	})
	definePostgres(flags, o)
}

func definePostgres(flags *pflag.FlagSet, o *registry.Options) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.PostgresBin, "postgres-bin", "",
			"`folder` with initdb and postgres (default: find or download them)")
		f.StringVar(&o.PostgresMirror, "postgres-mirror", "",
			"base `URL` to download Postgres from; its checksum is fixed")
	})
}

func dataDir(a *cli.App, given string) string {
	if given == "" && a.Home != "" {
		return filepath.Join(a.Home, "registry")
	}
	return given
}

// storageOptions gives a command the flags of defineStorage. The result is complete when the command runs.
func storageOptions(a *cli.App, cmd *cobra.Command) *registry.Options {
	var o registry.Options
	defineStorage(cmd.Flags(), &o)
	cmd.PreRun = func(*cobra.Command, []string) { o.Dir = dataDir(a, o.Dir) }
	return &o
}

// storageError adds the exit status to an error from opening a registry's storage.
func storageError(err error) error {
	refusal, ok := errors.AsType[*model.Error](err)
	switch {
	case !ok || refusal.Code == model.DiskFull:
		return cli.Exit(cli.Undecided, err)
	case refusal.Code == model.Corrupt:
		return cli.WithHint(cli.Exit(cli.Failed, err),
			`continuing could undo a revocation; run "assay recover" with the newest ledger, or with --new-epoch`)
	case refusal.Code == model.Conflict:
		return cli.Exit(cli.Failed, err)
	}
	return err
}

func restoreCommand(a *cli.App) *cobra.Command {
	cmd := cli.Command("restore FILE", cli.Args(1, 1), "Load a backup into an empty database")
	o := storageOptions(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		summary, err := loadBackup(cmd.Context(), a.Out, args[0], *o, registry.Restore)
		if err != nil {
			return err
		}
		cli.Notice(`It will not start until "assay recover" is given the newest copy of the ledger, or --new-epoch.`)
		return cli.FailIf(len(summary.Missing) > 0, nil)
	}
	return cmd
}

// loadBackup passes a backup file to load, which is [registry.Restore] or [registry.Recover].
func loadBackup(
	ctx context.Context, out *cli.Output, path string, o registry.Options,
	load func(context.Context, registry.Options, io.Reader) (model.BackupSummary, error),
) (summary model.BackupSummary, err error) {
	file, err := os.Open(path)
	if err != nil {
		return summary, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	if summary, err = load(ctx, o, bufio.NewReader(file)); err != nil {
		return summary, storageError(err)
	}
	return summary, showSummary(out, "the registry has", summary)
}

func recoverCommand(a *cli.App) *cobra.Command {
	var from string
	var newEpoch bool
	var epoch cli.Positive
	cmd := cli.Command("recover (--ledger FILE | --new-epoch)", cli.Args(0, 0),
		"Put a restored registry back into service")
	o := storageOptions(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if newEpoch == (from != "") || epoch != 0 && !newEpoch {
			return cli.UsageError(cmd, "give either --ledger FILE or --new-epoch")
		}
		if from != "" {
			_, err := loadBackup(cmd.Context(), a.Out, from, *o, registry.Recover)
			return err
		}
		anchor, err := registry.StartEpoch(cmd.Context(), *o, int64(epoch))
		if err != nil {
			return storageError(err)
		}
		cli.Notice("Repeat every withdrawal and block that came after the backup before anyone else can reach " +
			"the registry. Then take a full backup.")
		return showAnchor(a.Out, anchor, o.Dir)
	}
	f := cmd.Flags()
	f.StringVar(&from, "ledger", "",
		"newest backup `file`, full or ledger-only; you confirm that no entry came after it")
	f.BoolVar(&newEpoch, "new-epoch", false,
		"continue without the lost entries; every client must trust the registry again")
	f.Var(&epoch, "epoch", "number of the new epoch, if another epoch began after the backup (default: the next)")
	return cmd
}

func rotateCommand(a *cli.App) *cobra.Command {
	var prepare bool
	cmd := cli.Command("rotate [--prepare]", cli.Args(0, 0), "Change the registry's key without breaking pins")
	o := storageOptions(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		anchor, err := registry.Rotate(cmd.Context(), *o, prepare)
		if err != nil {
			return storageError(err)
		}
		if !prepare {
			cli.Notice("Restart every replica with the new registry.key and trust.json.")
			cli.Notice("Until then they refuse all requests.")
			cli.Notice("Take a full backup, because the earlier ones have the old key.")
		}
		return showAnchor(a.Out, anchor, o.Dir)
	}
	cmd.Flags().BoolVar(&prepare, "prepare", false,
		"only add the next key to trust.json, so clients can trust it in advance")
	return cmd
}

func showAnchor(out *cli.Output, anchor ledger.Anchor, dir string) error {
	type changed struct {
		ledger.Anchor
		Fingerprint manifest.Digest `json:"fingerprint"`
	}
	return cli.Print(out, changed{anchor, anchor.Fingerprint()}, func() {
		out.Line("%s now has epoch %d and %s, and the fingerprint %s",
			filepath.Join(dir, "trust.json"), anchor.Epoch, cli.Plural(len(anchor.Keys), "key"), anchor.Fingerprint())
		out.Line(`every client must run "assay trust add" with it`)
	})
}
