package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

func installCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var l cli.LaunchFlags
	var key string
	var arguments []string
	cmd := cli.Command("install NAME[@VERSION] [FILE…] [--editor EDITOR] [-- COMMAND… | --url URL]",
		cli.ArgsBeforeDash(1, cli.Many), `Pin a server from the catalog, and add it to editors' files behind the guard

If you give neither a FILE nor --editor, it adds the server for each editor that
has a file in this repository, or in your home folder with --global. If the
project has no such file, it creates .mcp.json. If NAME is only a word, such as
"memory", it offers the servers that match.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ref, err := chooseServer(cmd.Context(), a, args[0])
		if err != nil {
			return err
		}
		given, err := l.Launch(cmd, args)
		if err != nil {
			return err
		}
		places, err := installPlaces(a, cmd, cli.BeforeDash(cmd, args)[1:], o.editors)
		if err != nil {
			return err
		}
		plan, err := newPlan(a, o)
		if err != nil {
			return err
		}
		plan.Pin.Arguments = arguments
		var files []*editors.File
		for _, place := range places {
			f, err := editors.ReadOrNew(place)
			if err == nil {
				err = f.Writable()
			}
			if err != nil {
				return cli.WithHint(err, "nothing was changed")
			}
			setup, err := setupOf(a, plan.Verifier, place)
			if err != nil {
				return err
			}
			if given.Dir, err = cli.WorkingDir(slices.Concat(given.Command, arguments), setup.Lockfile); err != nil {
				return err
			}
			if err := plan.Install(cmd.Context(), f, setup, ref, given, key); errors.Is(err, editors.ErrTaken) {
				return cli.WithHint(err,
					`if it is this server, "assay config wrap" guards it; if not, choose another name with --as`)
			} else if err != nil {
				return err
			}
			files = append(files, f)
		}
		status, err := applyPlan(cmd.Context(), a.Out, plan, files, o)
		return cmp.Or(err, cli.ExitWith(status))
	}
	o.editors.define(cmd, "add the server for this `editor`")
	cli.ArgumentsFlag(cmd.Flags(), &arguments)
	cmd.Flags().StringVar(&key, "as", "", "`name` that the editor shows (default: the part of NAME after the slash)")
	o.define(a, cmd)
	l.Define(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// installPlaces returns the files to add a server to. They need not exist yet.
func installPlaces(a *cli.App, cmd *cobra.Command, paths []string, choice editorChoice) ([]editors.Place, error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() || err != nil && !editors.IsFileName(path) {
			const text = "%q is not an editor's file; install takes one name, and a command comes after --"
			return nil, cli.UsageError(cmd, text, path)
		}
	}
	if len(paths) > 0 {
		return findPlaces(a, cmd, paths, choice)
	}
	chosen, err := choice.parse(cmd)
	if err != nil {
		return nil, err
	}
	root, _ := editors.ProjectRoot(".")
	onlyUserFiles := len(chosen) > 0 && !slices.ContainsFunc(chosen, editors.Editor.HasProjectFiles)
	if a.Global {
		root = ""
	} else if home, _ := os.UserHomeDir(); root == home && !onlyUserFiles {
		return nil, cli.UsageError(cmd, "your home folder is not a project; add --global, or go to a project's folder")
	}
	var places []editors.Place
	for _, e := range chosen {
		place, err := editors.Primary(e, root)
		if !e.HasProjectFiles() {
			place, err = editors.Primary(e, "")
		}
		if err != nil {
			return nil, err
		}
		places = append(places, place)
	}
	if len(chosen) > 0 {
		return places, nil
	}
	for name := range strings.SplitSeq(editors.Names, ", ") {
		place, _ := editors.Primary(editors.Editor(name), root)
		if _, err := os.Stat(place.Path); err == nil {
			places = append(places, place)
		}
	}
	if len(places) > 0 {
		return places, nil
	}
	if a.Global {
		return nil, cli.UsageError(cmd, "%s; name an editor with --editor", noFilesMessage(a))
	}
	place, err := editors.Primary(editors.ClaudeCode, root)
	return []editors.Place{place}, err
}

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
