package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
)

type updateReport struct {
	Updated []updatedPin `json:"updated"`
	// Current pins are at the newest release. Skipped ones are unsigned, or follow the catalog by themselves.
	Current  []manifest.Name  `json:"current"`
	Skipped  []manifest.Name  `json:"skipped"`
	Problems []verify.Problem `json:"problems"`

	updates []*verify.Update
}

type updatedPin struct {
	ledger.Release
	From    ledger.Release `json:"from"`
	Changes []diff.Change  `json:"changes"`
}

func updateCommand(a *cli.App) *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "update [NAME…]",
		Short: "Move exact pins to their newest approved releases, and print the changes as Markdown",
		Long: `It starts no server. Without a terminal or --yes it changes only the lockfile, for a
pull request, and the new pins still need "assay allow".`,
		RunE: func(cmd *cobra.Command, names []string) error {
			v, pins, err := a.PinsToEdit(names)
			if err != nil {
				return err
			}
			r, err := proposeUpdates(cmd.Context(), v, pins)
			if err != nil {
				return err
			}
			if !a.Out.JSON {
				a.Out.Write(updateMarkdown(r))
			}
			if !dryRun {
				err = writeUpdates(cmd.Context(), a.Out, r.updates, yes)
			}
			if err := cmp.Or(err, cli.Print(a.Out, r, func() {})); err != nil || len(r.Problems) == 0 {
				return err
			}
			for _, p := range r.Problems {
				cli.Notice("assay: %s was not updated: %s", p.Name, p.Message)
			}
			return reportProblems(verify.Report{Servers: []verify.Result{{Problems: r.Problems}}})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "also allow the new pins, without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the changes, and write nothing")
	a.LockFlag(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// proposeUpdates lets one server's trouble hold up no other.
func proposeUpdates(ctx context.Context, v *verify.Verifier, pins []lock.Pin) (r updateReport, err error) {
	for _, pin := range pins {
		if pin.Signer == nil || pin.Follow {
			r.Skipped = append(r.Skipped, pin.Name)
			continue
		}
		u, err := v.ProposeUpdate(ctx, pin)
		switch problem, _ := errors.AsType[*verify.Problem](err); {
		case problem != nil:
			problem.Kind, problem.Name = manifest.KindServer, string(pin.Name)
			r.Problems = append(r.Problems, *problem)
		case err != nil:
			return r, err
		case u == nil:
			r.Current = append(r.Current, pin.Name)
		default:
			r.updates, r.Updated = append(r.updates, u), append(r.Updated, updatedPin{u.Pin.Release, u.Previous.Release, u.Changes})
		}
	}
	return r, ctx.Err()
}

func writeUpdates(ctx context.Context, out *cli.Output, updates []*verify.Update, allow bool) error {
	if out.Err != nil || len(updates) == 0 {
		return out.Err
	}
	if !allow && !out.JSON && cli.Interactive() {
		if err := cli.Confirm(ctx, false, "Move and allow these pins?"); err != nil {
			return err
		}
		allow = true
	}
	for _, u := range updates {
		u.Pin.PinnedBy = cli.UserName()
		if err := u.Write(allow); err != nil {
			return err
		}
		if u.KeepsBlock() {
			cli.Notice(`%s stays blocked: %s does not contain the changed definitions, and no person has approved it `+
				`since the block; "assay incident" shows the change, and "assay pin" lifts the block`,
				u.Pin.Name, u.Pin.Version)
		}
	}
	cli.Notice("moved %s in %s", cli.Plural(len(updates), "pin"), updates[0].Pin.File)
	if !allow || slices.ContainsFunc(updates, func(u *verify.Update) bool { return !u.Allowed }) {
		cli.Notice(`hint: "assay allow" lets the new pins run on this machine`)
	}
	return nil
}

// updateMarkdown is the text of a pull request. All that a publisher or a reviewer wrote stands in
// code, so it can be no link, image or mention there.
func updateMarkdown(r updateReport) string {
	var md strings.Builder
	if len(r.updates) == 0 {
		md.WriteString("No pin has moved.\n")
	} else {
		fmt.Fprintf(&md, "## Update %s\n", cli.Plural(len(r.updates), "MCP server"))
	}
	for _, u := range r.updates {
		writeUpdate(&md, u)
	}
	if len(r.Problems) > 0 {
		md.WriteString("\n### Not updated\n\n")
	}
	for _, p := range r.Problems {
		fmt.Fprintf(&md, "- %s: %s\n", codeSpan(p.Name), codeSpan(p.Message))
	}
	for _, rest := range []struct {
		title string
		names []manifest.Name
	}{{"Up to date", r.Current}, {"Left alone, since they follow the catalog or are unsigned", r.Skipped}} {
		var spans []string
		for _, name := range rest.names {
			spans = append(spans, codeSpan(name))
		}
		if spans != nil {
			fmt.Fprintf(&md, "\n%s: %s\n", rest.title, strings.Join(spans, ", "))
		}
	}
	return md.String()
}

func writeUpdate(md *strings.Builder, u *verify.Update) {
	fmt.Fprintf(md, "\n### %s %s → %s\n\n", codeSpan(u.Pin.Name), codeSpan(u.Previous.Version), codeSpan(u.Pin.Version))
	if u.Withdrawn != nil {
		fmt.Fprintf(md, "- **withdrawn**: %s\n", codeSpan(u.Withdrawn.Message))
	}
	for _, row := range show.Provenance(u.Release) {
		fmt.Fprintf(md, "- %s: %s\n", strings.TrimSpace(row[0]), codeSpan(row[1]))
	}
	if !u.Previous.Launch.Equal(u.Pin.Launch) {
		fmt.Fprintf(md, "- launch: %s, which was %s\n", codeSpan(u.Pin.Launch.String()), codeSpan(u.Previous.Launch.String()))
	}
	for _, note := range u.Release.Notes() {
		fmt.Fprintf(md, "- note: %s\n", codeSpan(note.Message))
	}
	var changes []string
	for _, c := range u.Changes {
		changes = append(changes, c.String())
	}
	text := strings.Join(changes, "\n")
	fence := backticks(text, 3)
	fmt.Fprintf(md, "\n%stext\n%s\n%s\n", fence, text, fence)
}

func codeSpan[T ~string](text T) string {
	shown := diff.Visible(string(text))
	fence := backticks(shown, 1)
	if len(fence) > 1 {
		shown = " " + shown + " "
	}
	return fence + shown + fence
}

// backticks returns a run that is longer than any in text, and so cannot be closed by it.
func backticks(text string, least int) string {
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '`' }) {
		least = max(least, len(run)+1)
	}
	return strings.Repeat("`", least)
}
