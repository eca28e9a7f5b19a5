package setup

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/manifest"
)

func wrapCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var as []string
	cmd := cli.Command("wrap [FILE…]", nil, "Pin the servers in editors' files, and put the guard in front of each"+
		filesHelp+`

A server whose package or URL is in the catalog gets a pin that follows the
catalog. Any other server is started and pinned as it is now, provided that
unsigned pins are allowed.`)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		places, err := findPlaces(a, cmd, paths, o.editors)
		if err != nil {
			return err
		}
		if len(places) == 0 {
			return errors.New(noFilesMessage(a))
		}
		return wrapPlaces(a, cmd, places, o, as)
	}
	o.editors.define(cmd, "wrap only the files of this `editor`")
	cmd.Flags().StringArrayVar(&as, "as", nil, "`KEY=NAME` gives the catalog name of an entry that is not recognised")
	o.define(a, cmd)
	a.ListingFlags(cmd.Flags())
	return cmd
}

// wrapPlaces pins and guards the servers in the files. as has the values of --as.
func wrapPlaces(a *cli.App, cmd *cobra.Command, places []editors.Place, o editFlags, as []string) error {
	plan, err := newPlan(a, o)
	if err != nil {
		return err
	}
	if err := prepareMatching(a, cmd, plan, as); err != nil {
		return err
	}
	var files []*editors.File
	status := 0
	for _, place := range places {
		f, err := editors.Read(place)
		if err == nil {
			err = f.CheckFormat()
		}
		if err == nil && len(f.Servers) > 0 {
			err = f.Writable()
		}
		if err != nil {
			status = cli.WorseStatus(status, cli.Report(cli.WithHint(err, "that file was left alone")))
			continue
		}
		setup, err := setupOf(a, plan.Verifier, place)
		if err != nil {
			return err
		}
		if err := plan.Wrap(cmd.Context(), f, setup); err != nil {
			return err
		}
		files = append(files, f)
	}
	for key := range plan.Names {
		if !slices.ContainsFunc(plan.Changes, func(c *editors.Change) bool { return c.Server.Key == key }) {
			return cli.UsageError(cmd, "--as names %q, and no file has such a server", key)
		}
	}
	if err := askToStart(cmd.Context(), a.Out, plan, o); err != nil {
		return err
	}
	skipped, err := applyPlan(cmd.Context(), a.Out, plan, files, o)
	return cmp.Or(err, cli.ExitWith(cli.WorseStatus(status, skipped)))
}

// prepareMatching gives the plan what it needs to match entries with the catalog.
func prepareMatching(a *cli.App, cmd *cobra.Command, plan *editors.Plan, as []string) error {
	plan.Names = map[string]manifest.Name{}
	for _, pair := range as {
		at := strings.LastIndex(pair, "=")
		name, err := manifest.ParseName(pair[at+1:])
		if at < 1 || err != nil {
			return cli.UsageError(cmd, "--as takes an entry's key and a server's name, such as notes=com.acme/notes")
		}
		plan.Names[pair[:at]] = name
	}
	t, err := plan.Verifier.Trust()
	if err != nil || len(t.Registries) == 0 {
		return err
	}
	c, err := a.Client()
	plan.Registry = c.Endpoint
	return err
}

// askToStart gets consent before a command from a file is run, because anyone may have written that file.
func askToStart(ctx context.Context, out *cli.Output, plan *editors.Plan, o editFlags) error {
	var rows show.Fields
	for _, pin := range plan.Pins {
		if pin.Starts() {
			rows.Add(string(pin.Ref.Name), "%s", pin.Launch)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	out.Line("These servers are in no catalog, so each is started or contacted to pin its definitions:")
	out.Table(rows...)
	return out.Confirm(ctx, o.yes || o.dryRun, "Start them?")
}

type unwrappedFile struct {
	File     string   `json:"file"`
	Restored []string `json:"restored"`
	Removed  []string `json:"removed"`
	Kept     []string `json:"kept"`
}

func unwrapCommand(a *cli.App) *cobra.Command {
	var o editFlags
	var done struct {
		Written bool            `json:"written"`
		Files   []unwrappedFile `json:"files"`
	}
	cmd := cli.Command("unwrap [FILE…]", nil, "Undo what wrap and install did to editors' files"+filesHelp+
		"\nLater edits to the files are kept, and so are the pins.")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		places, err := findPlaces(a, cmd, paths, o.editors)
		if err != nil {
			return err
		}
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		var reversals []*editors.Reversal
		status := 0
		for _, place := range places {
			var r *editors.Reversal
			f, err := editors.Read(place)
			if err == nil {
				r, err = backupsOf(v).Revert(f)
			}
			if err != nil {
				status = cli.Report(cli.WithHint(err, "that file was left alone"))
				continue
			}
			if r.Changes() {
				reversals = append(reversals, r)
			}
			if r.Changes() || len(r.Kept) > 0 {
				done.Files = append(done.Files, showReversal(a.Out, place, r))
			}
		}
		if len(reversals) == 0 || o.dryRun {
			return cmp.Or(cli.PrintLine(a.Out, done, "nothing was changed"), cli.ExitWith(status))
		}
		if err := a.Out.Confirm(cmd.Context(), o.yes, "Make these changes?"); err != nil {
			return err
		}
		for _, r := range reversals {
			if err := r.Apply(); err != nil {
				return err
			}
		}
		done.Written = true
		const summary = `restored %s; the pins stay, and "assay unpin" removes one`
		return cmp.Or(cli.PrintLine(a.Out, done, summary, cli.Plural(len(reversals), "file")), cli.ExitWith(status))
	}
	o.editors.define(cmd, "restore only the files of this `editor`")
	o.defineConsent(cmd.Flags())
	cmd.Flags().BoolVar(&a.Global, "global", false, "use your own files instead of the repository's")
	return cmd
}

func showReversal(out *cli.Output, place editors.Place, r *editors.Reversal) unwrappedFile {
	for _, key := range r.Restored {
		out.Line("%s: %s gets its original entry back", place, key)
	}
	for _, key := range r.Removed {
		out.Line("%s: %s is removed", place, key)
	}
	for _, key := range r.Kept {
		out.Line("%s: %s stays guarded, because no backup on this machine has its original entry", place, key)
	}
	return unwrappedFile{place.String(), r.Restored, r.Removed, r.Kept}
}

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
