package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/lookalike"
)

const (
	maxNameListBytes = 64 << 20
	maxListedNames   = 1_000_000
	// maxNameBytes is several times the longest name that the grammar allows.
	maxNameBytes = 1024
)

type nameResults struct {
	Results []model.NameAnswer `json:"results"`
}

func namesCommand(a *cli.App) *cobra.Command {
	var against string
	var who signer.IdentityFlags
	check := &cobra.Command{
		Use:   "check (NAME… | -) [--against FILE]",
		Short: "Say what names resemble, and whether they may be used",
		Long:  "The exit status is 1 if a name is a lookalike, or may not be used.",
		Args:  cli.Args(1, -1),
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if against != "" && (who.Given() || against == "-" && slices.Contains(names, "-")) {
				return cli.UsageError(cmd, "--against takes a file, and does not go with --key or --issuer")
			}
			if slices.Equal(names, []string{"-"}) {
				if names, err = cli.ParseFile("-", maxNameListBytes, parseNames); err != nil {
					return err
				}
			}
			if len(names) == 0 || len(names) > 1 && slices.Contains(names, "-") {
				return cli.UsageError(cmd, "give names, or - alone with names on standard input")
			}
			var all nameResults
			if against != "" {
				all.Results, err = checkAgainst(against, names)
			} else {
				all.Results, err = checkInRegistry(a, cmd, names, who)
			}
			if err != nil {
				return err
			}
			return cli.FailIf(slices.ContainsFunc(all.Results, func(r model.NameAnswer) bool { return !slices.Contains([]string{"ok", "invalid"}, nameVerdict(r)) }), cli.Print(a.Out, all, func() {
				for _, r := range all.Results {
					a.Out.Line("%s: %s", r.Name, nameVerdict(r))
					for _, reason := range r.Reasons {
						a.Out.Line("  %s", reason)
					}
					for _, m := range r.Matches {
						a.Out.Line("  %s of %s (%s): %s", m.Level, m.Name, m.Technique, m.Message)
					}
				}
			}))
		},
	}
	check.Flags().StringVar(&against, "against", "", "compare with the names in this `file`, one a line, instead of a registry's")
	who.Define(check.Flags(), "also ask whether this public key (a `file` or a fingerprint) may use them")
	return cli.Group("names", "Check names for lookalikes", check)
}

func nameVerdict(r model.NameAnswer) string {
	switch {
	case r.Allowed != nil && !*r.Allowed:
		return "not allowed"
	case slices.ContainsFunc(r.Matches, func(m lookalike.Match) bool { return m.Level == lookalike.Lookalike }):
		return "lookalike"
	}
	if _, err := manifest.ParseName(r.Name); err != nil {
		return "invalid"
	}
	return "ok"
}

// parseNames takes one name a line. It trims only plain white space: any other character may be the trick.
func parseNames(data []byte) (names []string, err error) {
	text := strictjson.Text(data)
	if err := strictjson.CheckText(text); err != nil {
		return nil, fmt.Errorf("not a list of names: %w", err)
	}
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.Trim(line, " \t"); line != "" {
			names = append(names, line)
		}
		if len(names) > maxListedNames {
			return nil, fmt.Errorf("it has more than the limit of %d names", maxListedNames)
		}
	}
	return names, nil
}

func checkAgainst(file string, names []string) (answers []model.NameAnswer, err error) {
	known, err := cli.ParseFile(file, maxNameListBytes, parseNames)
	if err != nil {
		return nil, err
	}
	if len(known) == 0 {
		cli.Warn(file + " has no names, so nothing can resemble one")
	}
	var index lookalike.Index
	for _, name := range known {
		// A version, a second column or a comment would become part of the name, which then resembles nothing.
		if _, rest, _ := strings.Cut(name, "/"); strings.ContainsAny(name, ",;# \t") || strings.Contains(strings.TrimLeft(rest, "@"), "@") {
			cli.Warn(fmt.Sprintf("%s: %.80q is compared as one name; keep only a name on each line", file, name))
		}
		index.Add(name)
	}
	for _, name := range names {
		answer := model.NameAnswer{Name: name, Matches: index.Check(name)}
		if _, err := manifest.ParseName(name); err != nil {
			answer.Reasons = []string{err.Error()}
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

func checkInRegistry(a *cli.App, cmd *cobra.Command, names []string, who signer.IdentityFlags) ([]model.NameAnswer, error) {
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
