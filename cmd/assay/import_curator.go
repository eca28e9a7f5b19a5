package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/signing/manifest"
)

const allowWithdrawnHelp = "run a server this once, although its release is rejected, quarantined or revoked"

// curatorFlags are those that import and refresh share.
type curatorFlags struct{ file string }

func (c *curatorFlags) add(a *app, flags *pflag.FlagSet) {
	a.signingFlags(flags)
	a.listingFlags(flags)
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&c.file, "curated", "", "the `file` of what you have confirmed (default: curated.json in the home folder)")
	})
}

func (c *curatorFlags) path(a *app) (string, error) {
	if c.file == "" && a.home == "" {
		return "", hinted{errors.New("there is no folder to record confirmations in"), "set ASSAY_HOME"}
	}
	return filepath.Abs(cmp.Or(c.file, filepath.Join(a.home, "curated.json")))
}

func (c *curatorFlags) read(a *app) (*curate.Book, error) {
	path, err := c.path(a)
	if err != nil {
		return nil, err
	}
	return curate.ReadBook(path)
}

func (c *curatorFlags) open(ctx context.Context, a *app) (*curate.Book, error) {
	path, err := c.path(a)
	if err != nil {
		return nil, err
	}
	book, err := curate.OpenBook(ctx, path, time.Duration(a.timeout))
	if errors.Is(err, curate.ErrBusy) {
		err = exitError{undecided, err}
	}
	return book, err
}

// curator returns one that lacks only its book.
func (a *app) curator(cmd *cobra.Command) (c *curate.Curator, err error) {
	if a.keyFile == "" {
		return nil, usage(cmd, "--key KEY is required")
	}
	c = &curate.Curator{Notice: progress}
	if c.Registry, err = a.client(); err != nil {
		return nil, err
	}
	if c.Capture, err = a.captureOptions(nil); err != nil {
		return nil, err
	}
	c.Key, err = a.signingKey(cmd.Context())
	return c, err
}

func serverNames(args []string) (names []manifest.Name, err error) {
	for _, arg := range args {
		name, err := manifest.ParseName(arg)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

func progress(message string) { notice("%s", message) }

// curated prints a report, and fails if a server did.
func (a *app) curated(results []curate.Result) error {
	type report struct {
		OK      bool            `json:"ok"`
		Servers []curate.Result `json:"servers"`
	}
	ok := curate.Count(results, curate.Failed) == 0
	err := result(a.out, report{ok, results}, func() {
		for _, r := range results {
			showCurated(a.out.line, r)
		}
		counts := []string{plural(len(results), "server")}
		for _, outcome := range []curate.Outcome{curate.Planned, curate.Submitted, curate.Unchanged, curate.Skipped, curate.Forgotten, curate.Failed} {
			if n := curate.Count(results, outcome); n > 0 {
				counts = append(counts, fmt.Sprintf("%d %s", n, outcome))
			}
		}
		a.out.line("%s", strings.Join(counts, ", "))
	})
	return failIf(!ok, err)
}

func showCurated(line func(string, ...any), r curate.Result) {
	text := r.Ref()
	if r.State != "" {
		text += fmt.Sprintf(" (%s)", r.State)
	}
	if r.Reason != "" {
		text += ": " + r.Reason
	}
	line("%-9s %s", r.Outcome, text)
	if r.Outcome == curate.Planned && !r.Launch.IsZero() {
		line("  launch  %s", r.Launch)
		line("  gets    %s", cmp.Or(strings.Join(r.Launch.Variables(), ", "), "no variable by name"))
	}
	if r.Outcome == curate.Planned || r.Outcome == curate.Failed {
		for _, note := range r.Notes {
			line("  note    %s", note)
		}
	}
}
