package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/verify/endpoint"
)

func (a *app) resign() *cobra.Command {
	var flags curatorFlags
	var o curate.ResignOptions
	var before string
	cmd := &cobra.Command{
		Use:   "resign --key NEW",
		Short: "Sign your catalog again under a new key, after the old one has leaked",
		Long: `Submits the newest approved release of each name that the leak has withdrawn, under a dated version.
It takes only what your own record shows that you signed, and starts no server.`,
		Args: count(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Before, err = parseBefore(before); err != nil {
				return usage(cmd, "--before %v", err)
			}
			curator, err := a.curator(cmd)
			if err != nil {
				return err
			}
			if curator.Book, err = flags.open(cmd.Context(), a); err != nil {
				return err
			}
			defer curator.Book.Close()
			history, err := a.history(cmd.Context())
			if err != nil {
				return err
			}
			results, err := curator.Resign(cmd.Context(), history, o)
			if errors.Is(err, endpoint.ErrUnreachable) {
				return err
			} else if err != nil {
				return exitError{failed, err}
			}
			err = a.curated(results)
			if curate.Count(results, curate.Submitted) > 0 {
				notice("next: a reviewer approves these with \"assay review resigned PUBLISHER\"")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&before, "before", "", "also vouch for all that was submitted before this `time`, when the key was still safe: 2026-03-02 (UTC) or 2026-03-02T09:00:00+01:00")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "show what would be signed, and change nothing")
	flags.add(a, cmd.Flags())
	neverAsks(cmd)
	for _, unused := range []string{"protocol", "client-capabilities", "max-pages", "max-message-bytes"} {
		_ = cmd.Flags().MarkHidden(unused)
	}
	return cmd
}

func parseBefore(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = time.Parse(time.DateOnly, text)
	}
	if err != nil {
		return t, fmt.Errorf("takes a time such as 2026-03-02 or 2026-03-02T09:00:00+01:00, not %.40q", text)
	}
	if t.After(time.Now()) {
		return t, errors.New("is in the future, so it would vouch for all that the thief has signed")
	}
	return t, nil
}

// history replays the ledger under this user's trust, so that a row in the database decides nothing.
func (a *app) history(ctx context.Context) (*curate.History, error) {
	v, err := a.verifier()
	if err != nil {
		return nil, err
	}
	h := curate.NewHistory()
	return h, v.Entries(ctx, h.Add)
}
