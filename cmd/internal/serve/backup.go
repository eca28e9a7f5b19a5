package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/backup"
	"github.com/assay-mcp/assay/registry/model"
)

const backupLockRetry = 20 * time.Millisecond

func backupCommand(a *cli.App) *cobra.Command {
	var ledgerOnly bool
	cmd := cli.Command("backup FILE", cli.Args(1, 1), "Write a registry's ledger, blobs and keys to one file")
	o := storageOptions(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var summary model.BackupSummary
		if err := writeBackup(cmd.Context(), args[0], func(w io.Writer) (err error) {
			if ledgerOnly {
				summary.Entries, err = backUpLedger(cmd.Context(), a, w)
			} else if summary, err = registry.Backup(cmd.Context(), *o, w); err != nil {
				err = storageError(err)
			}
			return err
		}); err != nil {
			return err
		}
		return cli.FailIf(len(summary.Missing) > 0, showSummary(a.Out, "wrote", summary))
	}
	cmd.Flags().BoolVar(&ledgerOnly, "ledger-only", false,
		"copy only the ledger, which holds no secret, through the API")
	return cmd
}

// backUpLedger accepts the keys that the registry reports. "assay recover" checks the copy against the real ones.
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

func showSummary(out *cli.Output, verb string, s model.BackupSummary) error {
	return cli.Print(out, s, func() {
		out.Line("%s %d ledger entries and %s", verb, s.Entries, cli.Plural(s.Blobs, "blob"))
		if len(s.Missing) > 0 {
			out.Line(`%s damaged or missing; "assay audit" names the releases`, cli.Plural(len(s.Missing), "blob"))
		}
	})
}

// writeBackup streams into a file that only its owner can read. The old file stays if write fails, or if it holds
// more than the new one: a scheduled backup of a damaged registry must not replace the last good backup.
func writeBackup(ctx context.Context, path string, write func(io.Writer) error) error {
	// If there is no file yet, before is nil. Any other failure is reported when the files are compared.
	before, _ := os.Stat(path)
	if before != nil && !before.Mode().IsRegular() {
		return fmt.Errorf("%s is a folder, a device or a pipe; name a file for the backup", path)
	}
	// The rename must replace the file that a link leads to, which may be on another disk, and not the link.
	if target, err := os.Readlink(path); err == nil {
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return fmt.Errorf("cannot follow the link to %s: %w", target, err)
		}
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".assay-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	to := &destination{file: f}
	err = write(to)
	// The destination's own error comes first, because the registry takes any full disk for its own.
	if cause := cmp.Or(to.err, f.Sync(), f.Close()); cause != nil {
		return cli.Exitf(cli.Undecided, "cannot write %s: %w", path, errors.Unwrap(cause))
	}
	if err != nil {
		return err
	}

	// The lock makes comparing and renaming one step. It is not held while the backup is made,
	// so a run that hangs does not keep a later one from finishing.
	lock := flock.New(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".lock"))
	if _, err := lock.TryLockContext(ctx, backupLockRetry); err != nil {
		return fmt.Errorf("cannot lock %s: %w", path, err)
	}
	defer lock.Close()
	return installBackup(f.Name(), path, before)
}

// A destination remembers the first write that failed.
type destination struct {
	file *os.File
	err  error
}

func (d *destination) Write(data []byte) (int, error) {
	n, err := d.file.Write(data)
	d.err = cmp.Or(d.err, err)
	return n, err
}

// installBackup renames fresh to path, unless that would lose something. before describes the file
// that was at path when this run began.
func installBackup(fresh, path string, before fs.FileInfo) error {
	c, err := compareBackups(fresh, path)
	if err != nil {
		return err
	}
	if c.lost == nil {
		return os.Rename(fresh, path)
	}
	replaced := before == nil || !os.SameFile(before, c.stored) || !before.ModTime().Equal(c.stored.ModTime())
	if replaced && c.redundant {
		cli.Notice("Another run has meanwhile written a later backup to %s, which is kept.", path)
		return nil
	}
	// Another run may also have written the spare file.
	spare, err := compareBackups(fresh, path+".new")
	if err == nil && !spare.redundant {
		err = os.Rename(fresh, path+".new")
	}
	if err != nil {
		return err
	}
	err = cli.Exitf(cli.Failed, "%s has %w that this backup lacks, so it is kept; the new one is %s.new", path, c.lost,
		path)
	return cli.WithHint(err,
		`check the storage settings and run "assay audit"; if you expect the loss, move the old file`)
}

// A backupComparison is zero if no file is stored yet.
type backupComparison struct {
	stored fs.FileInfo
	// lost names what only the stored file has.
	lost error
	// redundant says that the stored file has everything that the fresh one has, and more.
	redundant bool
}

func compareBackups(freshPath, storedPath string) (c backupComparison, err error) {
	stored, err := os.Open(storedPath)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, err
	}
	defer stored.Close()
	fresh, err := os.Open(freshPath)
	if err != nil {
		return c, err
	}
	defer fresh.Close()
	whole := func(f *os.File) io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }
	c.lost = backup.Supersedes(whole(fresh), whole(stored))
	c.redundant = c.lost != nil && backup.Supersedes(whole(stored), whole(fresh)) == nil
	c.stored, err = stored.Stat()
	return c, err
}
