package client

import (
	"context"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
)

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
