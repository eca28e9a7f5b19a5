package admin

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/allowfile"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/lookalike"
)

const (
	maxAllowlistBytes = 16 << 20
	maxNameListBytes  = 64 << 20
	maxListedNames    = 1_000_000
	// maxNameBytes is several times the length of the longest valid name.
	maxNameBytes = 1024
)

func allowlistCommand(a *cli.App) *cobra.Command {
	return cli.Group("allowlist", "Manage the registry's allowlist from a file, or change one rule",
		applyCommand(a), exportCommand(a),
		ruleCommand(a, ledger.Allow, "PATTERN --publisher ID",
			"Let a publisher use names outside its namespaces, even if they resemble others"),
		ruleCommand(a, ledger.Deny, "PATTERN --reason TEXT", "Forbid names, and quarantine their releases"),
		ruleCommand(a, ledger.Protect, "BRAND [--publisher ID]", "Treat names that resemble a brand as lookalikes"))
}

func ruleCommand(a *cli.App, kind ledger.RuleKind, use, help string) *cobra.Command {
	rule := model.Rule{Rule: ledger.Rule{Kind: kind}}
	var remove bool
	cmd := cli.Command(string(kind)+" "+use, cli.Args(1, 1), help)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		rule.Name = args[0]
		if rule.Rule, err = rule.Normal(); err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		text := func(out *cli.Output, c model.AllowlistChange) { showAllowlistChange(out, c, false) }
		if remove {
			return send(a, cmd, client.Client.RemoveRule, rule.Rule, text)
		}
		if kind == ledger.Deny && strings.TrimSpace(rule.Reason) == "" {
			return cli.UsageError(cmd, "--reason TEXT is required")
		}
		return send(a, cmd, client.Client.AddRule, rule, text)
	}
	if kind != ledger.Deny {
		cmd.Flags().Var(cli.TextFlag("id", &rule.Publisher), "publisher", "the publisher that may use these names")
	}
	cmd.Flags().StringVar(&rule.Reason, "reason", "", reasonHelp)
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the rule instead of adding it")
	return cmd
}

func applyCommand(a *cli.App) *cobra.Command {
	var prune, dryRun bool
	cmd := cli.Command("apply FILE", cli.Args(1, 1), "Make the registry's allowlist match a YAML file")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		readKey := func(path string) ([]byte, error) {
			if !filepath.IsAbs(path) {
				path = filepath.Join(filepath.Dir(args[0]), path)
			}
			return cli.ReadFile(path, cli.MaxSmallFile)
		}
		list, err := cli.ParseFile(args[0], maxAllowlistBytes, func(data []byte) (model.Allowlist, error) {
			return allowfile.Parse(data, readKey)
		})
		if err != nil {
			return err
		}
		list.Prune, list.DryRun = prune, dryRun
		text := func(out *cli.Output, c model.AllowlistChange) { showAllowlistChange(out, c, dryRun) }
		return send(a, cmd, client.Client.Apply, list, text)
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, dryRunHelp)
	cmd.Flags().BoolVar(&prune, "prune", false, "block the approved publishers that are not in the file")
	return cmd
}

func exportCommand(a *cli.App) *cobra.Command {
	cmd := cli.Command("export", cli.Args(0, 0), `Print the allowlist as a file for "assay allowlist apply"`)
	cmd.RunE = withClient(a, func(ctx context.Context, c client.Client) error {
		publishers, err := c.Publishers(ctx)
		if err != nil {
			return err
		}
		var list model.Allowlist
		for _, p := range publishers {
			if p.State != ledger.PublisherUnreviewed {
				list.Publishers = append(list.Publishers, model.DeclaredPublisher{Publisher: p.Publisher})
			}
		}
		if list.Rules, err = c.Rules(ctx); err != nil {
			return err
		}
		file, err := allowfile.Format(list)
		if err != nil {
			return err
		}
		return cli.Print(a.Out, list, func() { a.Out.Write(string(file)) })
	})
	return cmd
}

func showAllowlistChange(out *cli.Output, c model.AllowlistChange, dryRun bool) {
	for _, change := range c.Changes {
		out.Line("%s", change)
	}
	for _, r := range c.Quarantined {
		out.Line("quarantine %s%s", r.Ref, c.Code.Beside(r))
	}
	showNotes(out, c.Notes)
	switch {
	case len(c.Changes) == 0:
		out.Line("nothing to change")
	case dryRun:
		out.Line("%s would be made; nothing was changed", cli.Plural(len(c.Changes), "change"))
	default:
		out.Line("%s made", cli.Plural(len(c.Changes), "change"))
	}
}

func namesCommand(a *cli.App) *cobra.Command {
	var against string
	var who signer.IdentityFlags
	var all struct {
		Results []model.NameAnswer `json:"results"`
	}
	cmd := cli.Command("check (NAME… | -) [--against FILE]", cli.Args(1, cli.Many),
		`Show what names resemble, and whether they may be used

With "-" it reads the names from standard input. The exit status is 1 if a name
is invalid, is a lookalike, or may not be used.`)
	cmd.RunE = func(cmd *cobra.Command, names []string) (err error) {
		if against != "" && (who.Given() || against == "-" && slices.Contains(names, "-")) {
			return cli.UsageError(cmd, "--against takes a file, and cannot be used with --key or --issuer")
		}
		if slices.Equal(names, []string{"-"}) {
			if names, err = cli.ParseFile("-", maxNameListBytes, parseNames); err != nil {
				return err
			}
		}
		if len(names) == 0 || len(names) > 1 && slices.Contains(names, "-") {
			return cli.UsageError(cmd, "give names, or - alone with names on standard input")
		}
		if against != "" {
			all.Results, err = checkAgainstFile(against, names)
		} else {
			all.Results, err = checkInRegistry(a, cmd, names, who)
		}
		if err != nil {
			return err
		}
		refused := slices.ContainsFunc(all.Results, func(r model.NameAnswer) bool {
			return !slices.Contains([]string{"ok", "taken"}, nameVerdict(r))
		})
		return cli.FailIf(refused, cli.Print(a.Out, all, func() {
			for _, r := range all.Results {
				a.Out.Line("%s: %s", r.Name, nameVerdict(r))
				if r.Answer != "" {
					a.Out.Line("  %s", r.Answer)
				}
				for _, reason := range r.Reasons {
					a.Out.Line("  %s", reason)
				}
				for i, m := range r.Matches {
					if i > 0 && m.Message == r.Matches[i-1].Message {
						m.Message = "for the same reason"
					}
					a.Out.Line("  %s of %s (%s): %s", m.Level, m.Name, m.Technique, m.Message)
				}
			}
		}))
	}
	cmd.Flags().StringVar(&against, "against", "",
		"compare with the names in this `file`, one per line, not the registry's")
	who.Define(cmd.Flags(), "also check whether this public key (a `file` or a fingerprint) may use the names")
	return cli.Group("names", "Check names for lookalikes", cmd)
}

func nameVerdict(r model.NameAnswer) string {
	_, invalid := manifest.ParseName(r.Name)
	switch {
	case r.Allowed != nil && !*r.Allowed && invalid == nil:
		return "not allowed"
	case slices.ContainsFunc(r.Matches, func(m lookalike.Match) bool { return m.Level == lookalike.Lookalike }):
		return "lookalike"
	case invalid != nil:
		return "invalid"
	case r.TakenBy != "" && r.Allowed == nil:
		return "taken"
	}
	return "ok"
}

// parseNames reads one name per line. It trims only spaces and tabs, because any other character may be a disguise.
func parseNames(data []byte) (names []string, err error) {
	text := strictjson.Text(data)
	if err := strictjson.CheckText(text); err != nil {
		return nil, fmt.Errorf("not a list of names: %w", err)
	}
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if name := strings.Trim(line, " \t"); name != "" {
			names = append(names, name)
		}
		if len(names) > maxListedNames {
			return nil, fmt.Errorf("it has more than the limit of %d names", maxListedNames)
		}
	}
	return names, nil
}

func checkAgainstFile(file string, names []string) (answers []model.NameAnswer, err error) {
	known, err := cli.ParseFile(file, maxNameListBytes, parseNames)
	if err != nil {
		return nil, err
	}
	if len(known) == 0 {
		cli.Warn(file + " has no names, so nothing can resemble one")
	}
	var index lookalike.Index
	for _, name := range known {
		// A version, a second column or a comment would become part of the name, which would then match nothing.
		_, rest, _ := strings.Cut(name, "/")
		if strings.ContainsAny(name, ",;# \t") || strings.Contains(strings.TrimLeft(rest, "@"), "@") {
			cli.Warn(fmt.Sprintf("%s: %.80q is compared as one name; keep only a name on each line", file, name))
		}
		index.Add(name)
	}
	for _, name := range names {
		answer := model.NameAnswer{Name: name, Matches: index.Check(name)}
		if _, err := manifest.ParseName(name); err != nil {
			answer.Allowed, answer.Reasons = new(false), []string{err.Error()}
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

func checkInRegistry(
	a *cli.App, cmd *cobra.Command, names []string, who signer.IdentityFlags,
) ([]model.NameAnswer, error) {
	var q model.NameQuery
	if who.Given() {
		fingerprint, err := who.Fingerprint(cmd)
		if err != nil {
			return nil, err
		}
		q.Key = &fingerprint
	}
	for _, name := range names {
		q.Names = append(q.Names, strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], "\ufffd"))
	}
	c, err := a.Client()
	if err != nil {
		return nil, err
	}
	answers, err := c.CheckNames(cmd.Context(), q)
	for i := range answers {
		answers[i].Name = names[i]
	}
	return answers, err
}
