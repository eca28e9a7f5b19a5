package setup

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
)

func installCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var l cli.LaunchFlags
	var key string
	cmd := &cobra.Command{
		Use:   "install NAME[@VERSION] [FILE…] [--editor EDITOR] [-- COMMAND… | --url URL]",
		Short: "Pin a catalog server, and add it to editors' files behind the guard",
		Long: `Without a FILE or --editor it adds the server for each editor that has a file in this
repository or, with --global, in your home folder. A new project gets .mcp.json.`,
		Args: func(cmd *cobra.Command, args []string) error {
			return cli.Args(1, -1)(cmd, cli.BeforeCommand(cmd, args))
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := manifest.ParseRef(args[0])
			if err != nil {
				return err
			}
			given, err := l.Launch(cmd, args)
			if err != nil {
				return err
			}
			places, err := installPlaces(a, cmd, cli.BeforeCommand(cmd, args)[1:], o.editors)
			if err != nil {
				return err
			}
			plan, err := newPlan(a, o)
			if err != nil {
				return err
			}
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
				if given.Dir, err = cli.WorkingDir(given.Command, setup.Lockfile); err != nil {
					return err
				}
				if err := plan.Install(cmd.Context(), f, setup, ref, given, key); errors.Is(err, editors.ErrTaken) {
					return cli.WithHint(err, `if it is this server, "assay config wrap" guards it; if not, choose another name with --as`)
				} else if err != nil {
					return err
				}
				files = append(files, f)
			}
			status, err := applyPlan(cmd.Context(), a.Out, plan, files, o)
			return cmp.Or(err, cli.ExitWith(status))
		},
	}
	o.editors.define(cmd, "add it for this `editor`")
	cmd.Flags().StringVar(&key, "as", "", "the `name` that the editor shows (default: what follows the slash)")
	defineEditFlags(a, cmd, &o)
	l.Define(cmd.Flags())
	// What is dynamic in a signed release is the publisher's word.
	_ = cmd.Flags().MarkHidden("dynamic")
	a.LimitFlags(cmd.Flags())
	return cmd
}

func installPlaces(a *cli.App, cmd *cobra.Command, paths []string, choice editorChoice) (places []editors.Place, err error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() || err != nil && filepath.Ext(path) != ".json" {
			return nil, cli.UsageError(cmd, "%q is no editor's file; install takes one name, and a command comes after --", path)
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
	if home, _ := os.UserHomeDir(); !a.Global && root == home && (len(chosen) != 1 || chosen[0] != editors.ClaudeDesktop) {
		return nil, cli.UsageError(cmd, "your home folder is no project; add --global, or go to one")
	}
	if a.Global {
		root = ""
	}
	for _, e := range chosen {
		place, err := editors.Primary(e, root)
		if e == editors.ClaudeDesktop {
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
