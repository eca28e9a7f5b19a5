package setup

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

const maxOffered = 20

// chooseServer reads the name that install was given. For words without a namespace it offers the catalog's matches.
// It never chooses one itself, even with --yes, because any publisher can put a word into a description.
func chooseServer(ctx context.Context, a *cli.App, arg string) (manifest.Ref, error) {
	ref, invalid := manifest.ParseRef(arg)
	words, version, hasVersion := strings.Cut(arg, "@")
	if invalid == nil || strings.Contains(arg, "/") || strings.TrimSpace(words) == "" {
		return ref, invalid
	}
	if hasVersion {
		version = "@" + version
	}
	c, err := a.Client()
	if err != nil {
		return ref, invalid
	}
	found, err := c.Search(ctx, model.Search{Text: words})
	if err != nil {
		return ref, err
	}
	if len(found.Hits) == 0 {
		return ref, cli.WithHint(cli.Exitf(cli.Failed, "no server in the catalog matches %q", words),
			"ask a curator for it: assay request "+diff.ShellWord(words)+" --reason 'I want to install it'")
	}
	hits := offerMatches(a.Out, words, found)
	if !cli.Interactive() {
		return ref, cli.WithHint(fmt.Errorf("%q is not a server's whole name, so nothing was installed", words),
			"repeat the command with one of these names: assay install "+diff.ShellWord(string(hits[0].Name)+version))
	}
	i, err := cli.Choose(ctx, "Which one do you want to install?", len(hits))
	if err != nil {
		return ref, err
	}
	return manifest.ParseRef(string(hits[i].Name) + version)
}

// offerMatches prints a numbered list and returns it. Servers that have the words in their name come first.
func offerMatches(out *cli.Output, words string, found model.SearchResult) []model.Hit {
	var named, others []model.Hit
	for _, hit := range found.Hits {
		if strings.Contains(hit.Name.Lower(), strings.ToLower(words)) {
			named = append(named, hit)
		} else {
			others = append(others, hit)
		}
	}
	hits := slices.Concat(named, others)[:min(len(found.Hits), maxOffered)]
	var rows [][]string
	for i, hit := range hits {
		rows = append(rows, []string{
			"  " + strconv.Itoa(i+1), string(hit.Name), string(hit.Version),
			show.PublisherName(hit.Publisher, hit.Curated), hit.Code.Brief(), fmt.Sprintf("%.60s", hit.Description),
		})
	}
	out.Line("These servers match %q:", words)
	out.Table(rows...)
	if found.Total > len(hits) {
		out.Line(`There are more; "assay search" lists them.`)
	}
	return hits
}
