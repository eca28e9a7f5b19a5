package client

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/registry/model"
)

func searchCommand(a *cli.App) *cobra.Command {
	var q model.Search
	var uses model.PackageQuery
	cmd := cli.Command("search [TEXT] [--uses PACKAGE]", cli.Args(0, cli.Many), `Find servers in the registry's catalog

Every word must start a word in a server's name, its description or its tools.
TEXT may also have "quoted phrases", or be NAME@VERSION. The list is not signed;
"assay resolve" verifies a release.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if q.Skip < 0 {
			return cli.UsageError(cmd, "--skip must not be negative")
		}
		if cmd.Flags().Changed("uses") {
			if q != (model.Search{}) {
				return cli.UsageError(cmd, "--uses cannot be combined with --publisher, --withdrawn or --skip")
			}
			return searchUses(cmd.Context(), a, uses, strings.Fields(strings.ToLower(strings.Join(args, " "))))
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		q.Text = strings.Join(args, " ")
		result, err := c.Search(cmd.Context(), q)
		if err != nil {
			return err
		}
		if last := q.Skip + len(result.Hits); len(result.Hits) > 0 && last < result.Total {
			defer cli.Notice("More servers match. Add --skip %d to see the next ones.", last)
		}
		return cli.Print(a.Out, result, func() { showHits(a.Out, result.Hits) })
	}
	cmd.Flags().Var(cli.TextFlag("id", &q.Publisher), "publisher", "find only this publisher's servers")
	cmd.Flags().Var(cli.TextFlag("package", &uses), "uses",
		"list the releases that lock this npm:, pypi: or oci:NAME[@VERSION], and have TEXT in their name")
	cmd.Flags().BoolVar(&q.Withdrawn, "withdrawn", false, "find the servers whose releases are all withdrawn")
	cmd.Flags().IntVar(&q.Skip, "skip", 0, "skip this `number` of results, to see later ones")
	return cmd
}

func showHits(out *cli.Output, hits []model.Hit) {
	if len(hits) == 0 {
		out.Line("no server matches")
		return
	}
	rows := [][]string{{"SERVER", "VERSION", "PUBLISHER", "TOOLS", "CODE", "DESCRIPTION"}}
	for _, h := range hits {
		by := show.PublisherName(h.Publisher, h.Curated)
		rows = append(rows, []string{
			string(h.Name), string(h.Version), by, strconv.Itoa(h.Tools), h.Code.Brief(), h.Description,
		})
	}
	out.Table(rows...)
}

// searchUses lists the releases whose lock has a package. Each of the words must be in a server's name.
func searchUses(ctx context.Context, a *cli.App, wanted model.PackageQuery, words []string) error {
	c, err := a.Client()
	if err != nil {
		return err
	}
	uses, err := c.Uses(ctx, wanted)
	if err != nil {
		return err
	}
	var found struct {
		Servers []model.Use `json:"servers"`
	}
	rows := [][]string{{"SERVER", "VERSION", "STATE", "CODE", "USES"}}
	for _, u := range uses {
		if slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(u.Name.Lower(), w) }) {
			continue
		}
		found.Servers = append(found.Servers, u)
		versions := strings.Join(u.Versions, ", ")
		rows = append(rows, []string{string(u.Name), string(u.Version), string(u.State), u.Code.String(), versions})
	}
	return cli.Print(a.Out, found, func() {
		if len(found.Servers) == 0 {
			a.Out.Line("no release's code lock has %s", wanted)
		} else {
			a.Out.Table(rows...)
		}
		cli.Notice("Releases without a code lock were not searched.")
	})
}
