package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/auditlog"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const maxExportBytes = 1 << 30

func auditExportCommand(a *cli.App) *cobra.Command {
	var format, server, since, until string
	var proofs bool
	cmd := cli.Command("export [--format csv|jsonl] [--server NAME[@VERSION]] [--since TIME] [--until TIME] [--proofs]",
		cli.Args(0, 0), `Print the ledger's decisions, for an auditor

A TIME is a day in UTC, such as 2026-03-02, or a time such as 2026-03-02T15:04:05Z.
Both ends are included. With --proofs, "assay audit verify" can check the records
without the registry.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := parseExportFilter(server, since, until)
		if err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		write := auditlog.WriteCSV
		switch {
		case format == "jsonl" || format == "" && (proofs || a.Out.JSON):
			write = auditlog.WriteJSONLines
		case format != "" && format != "csv":
			return cli.UsageError(cmd, "unknown format %q: want csv or jsonl", format)
		case proofs:
			return cli.UsageError(cmd, "--proofs needs --format jsonl")
		}
		anchor, signed, entries, err := fetchLedger(cmd.Context(), a)
		if err != nil {
			return err
		}
		lines, err := auditlog.Export(anchor, signed, entries, f, proofs)
		if err != nil {
			return cli.Exit(cli.Failed, err)
		}
		if len(lines) == 0 {
			cli.Warn("no decision matches")
		}
		return write(os.Stdout, lines)
	}
	f := cmd.Flags()
	f.StringVar(&format, "format", "", "`format` of the records: csv or jsonl (default: csv, or jsonl with --proofs)")
	f.StringVar(&server, "server", "", "print only the decisions about this server, as `NAME[@VERSION]`")
	f.StringVar(&since, "since", "", "print no decision from before this `time`")
	f.StringVar(&until, "until", "", "print no decision from after this `time`")
	f.BoolVar(&proofs, "proofs", false, "add the signed status and a proof to each record")
	return cmd
}

func parseExportFilter(server, since, until string) (f auditlog.Filter, err error) {
	if server != "" {
		if f.Server, err = manifest.ParseRef(server); err != nil {
			return f, err
		}
	}
	if f.Since, err = parseTime(since, 0); err != nil {
		return f, err
	}
	f.Until, err = parseTime(until, 24*time.Hour-time.Nanosecond)
	if err == nil && until != "" && f.Until.Before(f.Since) {
		err = errors.New("--until is before --since")
	}
	return f, err
}

// parseTime reads an RFC 3339 time, or a day to which it adds timeOfDay. It returns the zero time for "".
func parseTime(text string, timeOfDay time.Duration) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.Add(timeOfDay), nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil && text != "" {
		return t, fmt.Errorf("%.40q is not a time, such as 2026-03-02 or 2026-03-02T15:04:05Z", text)
	}
	return t, nil
}

// fetchLedger uses this machine's trust. If it trusts no registry, it takes the registry's word for its keys.
func fetchLedger(ctx context.Context, a *cli.App) (anchor ledger.Anchor, signed []byte, entries [][]byte, err error) {
	v, err := a.Verifier()
	if err != nil {
		return anchor, nil, nil, err
	}
	if t, err := v.Trust(); err != nil || len(t.Registries) > 0 {
		return v.Ledger(ctx)
	}
	c, err := a.Client()
	if err != nil {
		return anchor, nil, nil, err
	}
	if anchor, err = c.Anchor(ctx); err != nil {
		return anchor, nil, nil, err
	}
	cli.Warn(`the ledger is checked only against the keys that the registry names; "assay trust add" changes that`)
	signed, entries, err = c.Ledger(ctx)
	return anchor, signed, entries, err
}

func auditVerifyCommand(a *cli.App) *cobra.Command {
	var trustFile string
	cmd := cli.Command("verify FILE [--trust trust.json]", cli.Args(1, 1),
		`Check the records that "assay audit export --proofs" printed, without the registry`)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		anchors, err := trustedAnchors(a, trustFile)
		if err != nil {
			return err
		}
		export, err := cli.ReadFile(args[0], maxExportBytes)
		if err != nil {
			return err
		}
		s, err := auditlog.Check(export, anchors)
		if err != nil {
			return cli.Exitf(cli.Failed, "%s: %w", args[0], err)
		}
		return cli.PrintLine(a.Out, s, "ok: these are %d of the %d entries that %s had signed at %s",
			s.Records, s.Status.Size, s.Status.Origin, cli.FormatTime(s.Status.Time))
	}
	cmd.Flags().StringVar(&trustFile, "trust", "", "the registry's trust.json `file` (default: this machine's trust)")
	return cmd
}

func trustedAnchors(a *cli.App, trustFile string) (anchors []ledger.Anchor, _ error) {
	if trustFile != "" {
		anchor, err := cli.ParseFile(trustFile, cli.MaxSmallFile, ledger.ParseAnchor)
		return []ledger.Anchor{anchor}, err
	}
	t, err := a.Trust()
	for _, r := range t.Registries {
		anchors = append(anchors, r.Anchor)
	}
	return anchors, err
}
