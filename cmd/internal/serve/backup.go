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

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/backup"
)

const backupLockRetry = 20 * time.Millisecond

// writeBackup streams into a file that only its owner can read. The old file stays if write fails, or
// if it has more: a scheduled backup of a damaged registry must not replace the last good one.
func writeBackup(ctx context.Context, path string, write func(io.Writer) error) error {
	// If there is no file yet, before is nil. Any other failure comes back when the file is compared.
	before, _ := os.Stat(path)
	f, err := os.CreateTemp(filepath.Dir(path), ".assay-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	if err := cmp.Or(write(f), f.Sync(), f.Close()); err != nil {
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
	// Runs overlap on this file too.
	spare, err := compareBackups(fresh, path+".new")
	if err == nil && !spare.redundant {
		err = os.Rename(fresh, path+".new")
	}
	if err != nil {
		return err
	}
	return cli.Exit(cli.Failed, cli.WithHint(
		fmt.Errorf("%s has %w that this backup lacks, so it is kept; the new one is %s.new", path, c.lost, path),
		`check the storage settings and run "assay audit"; if the loss is meant, move the old file away`,
	))
}

// A backupComparison is zero if no file is stored yet.
type backupComparison struct {
	stored fs.FileInfo
	// lost names what only the stored file has.
	lost error
	// redundant says that the stored file has all that the fresh one has, and more.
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
