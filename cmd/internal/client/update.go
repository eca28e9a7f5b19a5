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
	// Current pins are at the newest release. Skipped pins are unsigned, or follow the catalog by themselves.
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
	cmd := cli.Command("update [NAME…]", nil, `Move exact pins to their newest approved releases

It prints the changes as Markdown for a pull request, and starts no server.
Without a terminal or --yes it only changes the lockfile, and the new pins
still need "assay allow".`)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		v, pins, err := a.PinsToEdit(names)
		if err != nil {
			return err
		}
		r, err := proposeUpdates(cmd.Context(), v, pins)
		if err != nil {
			return err
		}
		if !a.Out.JSON {
			a.Out.Write(r.markdown())
		}
		if !dryRun {
			err = writeUpdates(cmd.Context(), a.Out, v, r.updates, yes)
		}
		if err := cmp.Or(err, cli.Print(a.Out, r, func() {})); err != nil || len(r.Problems) == 0 {
			return err
		}
		for _, p := range r.Problems {
			cli.Notice("assay: %s was not updated: %s", p.Name, p.Message)
		}
		return failWithHints(r.Problems)
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "also allow the new pins, without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the changes without writing them")
	a.LockFlags(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// proposeUpdates looks for a newer release of each pin. A problem with one pin does not hold up the others.
func proposeUpdates(ctx context.Context, v *verify.Verifier, pins []lock.Pin) (r updateReport, err error) {
	for _, pin := range pins {
		if pin.Signer == nil || pin.Follow {
			r.Skipped = append(r.Skipped, pin.Name)
			continue
		}
		u, err := v.Pinner().ProposeUpdate(ctx, pin)
		switch problem, _ := errors.AsType[*verify.Problem](err); {
		case problem != nil:
			problem.Kind, problem.Name = manifest.KindServer, string(pin.Name)
			r.Problems = append(r.Problems, *problem)
		case err != nil:
			return r, err
		case u == nil:
			r.Current = append(r.Current, pin.Name)
		default:
			r.updates = append(r.updates, u)
			r.Updated = append(r.Updated, updatedPin{u.Pin.Release, u.Previous.Release, u.Changes})
		}
	}
	return r, ctx.Err()
}

func writeUpdates(
	ctx context.Context, out *cli.Output, v *verify.Verifier, updates []*verify.Update, allow bool,
) error {
	if out.Err != nil || len(updates) == 0 {
		return out.Err
	}
	if !out.JSON && cli.Interactive() {
		if err := out.Confirm(ctx, allow, "Move and allow these pins?"); err != nil {
			return err
		}
		allow = true
	}
	for _, u := range updates {
		u.Pin.PinnedBy = cli.UserName()
		if err := u.Write(allow); err != nil {
			return err
		}
		if allow && u.Allowed {
			installAhead(ctx, v, u.Pin, u.Release)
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

// markdown returns the text for a pull request. Everything that a publisher or a reviewer wrote is formatted
// as code, so it cannot become a link, an image or a mention.
func (r updateReport) markdown() string {
	var md strings.Builder
	if len(r.updates) == 0 {
		md.WriteString("No pin has moved.\n")
	} else {
		fmt.Fprintf(&md, "## Update %s\n", cli.Plural(len(r.updates), "MCP server"))
	}
	for _, u := range r.updates {
		describeUpdate(&md, u)
	}
	if len(r.Problems) > 0 {
		md.WriteString("\n### Not updated\n\n")
	}
	for _, p := range r.Problems {
		fmt.Fprintf(&md, "- %s: %s\n", codeSpan(p.Name), codeSpan(p.Message))
	}
	listNames(&md, "Up to date", r.Current)
	listNames(&md, "Left alone, since they follow the catalog or are unsigned", r.Skipped)
	return md.String()
}

func listNames(md *strings.Builder, title string, names []manifest.Name) {
	var spans []string
	for _, name := range names {
		spans = append(spans, codeSpan(name))
	}
	if spans != nil {
		fmt.Fprintf(md, "\n%s: %s\n", title, strings.Join(spans, ", "))
	}
}

func describeUpdate(md *strings.Builder, u *verify.Update) {
	old, pin := u.Previous, u.Pin
	fmt.Fprintf(md, "\n### %s %s → %s\n\n", codeSpan(pin.Name), codeSpan(old.Version), codeSpan(pin.Version))
	if u.Withdrawn != nil {
		fmt.Fprintf(md, "- **withdrawn**: %s\n", codeSpan(u.Withdrawn.Message))
	}
	for _, row := range show.Provenance(u.Release) {
		fmt.Fprintf(md, "- %s: %s\n", strings.TrimSpace(row[0]), codeSpan(row[1]))
	}
	if !old.Launch.Equal(pin.Launch) {
		fmt.Fprintf(md, "- launch: %s, which was %s\n", codeSpan(pin.Launch.String()), codeSpan(old.Launch.String()))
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

// backticks returns a run of backticks that is longer than any in text, so that text cannot close it.
func backticks(text string, least int) string {
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '`' }) {
		least = max(least, len(run)+1)
	}
	return strings.Repeat("`", least)
}
