// Package setup has the commands that put the guard into editors' files: setup, config, install and export.
//
// A command shows its changes and asks before it writes. The editors package reads and edits the files.
package setup

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// Commands returns the commands of this package.
func Commands(a *cli.App) []*cobra.Command {
	config := cli.Group("config", "Check, guard and restore the servers in editors' files",
		checkCommand(a), wrapCommand(a), unwrapCommand(a))
	config.SuggestFor = []string{"check", "wrap", "unwrap", "uninstall"}
	export := cli.Group("export", "Print the managed settings that make editors use the guard",
		exportAllowlistCommand(a), exportTrustCommand(a))
	return []*cobra.Command{setupCommand(a), config, installCommand(a), export}
}

const filesHelp = `

If you name no FILE, it uses the editors' files in this repository, or your own
files with --global. If you name a folder, it uses the editors' files in it.`

// editorChoice is the value of --editor.
type editorChoice []string

func (c *editorChoice) define(cmd *cobra.Command, usage string) {
	cmd.Flags().StringSliceVar((*[]string)(c), "editor", nil, usage+": "+editors.Names)
	complete := cobra.FixedCompletions(strings.Split(editors.Names, ", "), cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("editor", complete)
}

func (c editorChoice) parse(cmd *cobra.Command) ([]editors.Editor, error) {
	chosen, err := cli.ParseEach(c, editors.ParseEditor)
	if err != nil {
		return nil, cli.UsageError(cmd, "%v", err)
	}
	return unique(chosen), nil
}

// unique removes repeated items, and keeps the order.
func unique[T comparable](items []T) (kept []T) {
	for _, item := range items {
		if !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// findPlaces returns the named files, or else those of the repository or the user.
func findPlaces(a *cli.App, cmd *cobra.Command, paths []string, choice editorChoice) ([]editors.Place, error) {
	chosen, err := choice.parse(cmd)
	if err != nil {
		return nil, err
	}
	if len(paths) > 0 && len(chosen) > 1 {
		return nil, cli.UsageError(cmd, "with a FILE, --editor names the one editor that reads it")
	}
	var places []editors.Place
	if len(paths) > 0 {
		places, err = namedPlaces(a, paths, chosen)
	} else {
		places, err = defaultPlaces(a, chosen)
	}
	notChosen := func(p editors.Place) bool { return len(chosen) > 0 && !slices.Contains(chosen, p.Editor) }
	return slices.DeleteFunc(places, notChosen), err
}

func namedPlaces(a *cli.App, paths []string, chosen []editors.Editor) (places []editors.Place, err error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			below, err := editors.Below(path, a.Home)
			if err != nil {
				return nil, err
			}
			places = append(places, below...)
			continue
		}
		place := editors.Identify(path)
		if len(chosen) == 1 {
			place.Editor = chosen[0]
		}
		if a.Global || !place.Editor.HasProjectFiles() {
			place.Root = ""
		}
		places = append(places, place)
	}
	return unique(places), nil
}

func defaultPlaces(a *cli.App, chosen []editors.Editor) ([]editors.Place, error) {
	if a.Global {
		return editors.OfUser()
	}
	places, err := editors.InProject(".", a.Home)
	// The editors that are taken from here have no folders to search.
	ofUser, _ := editors.OfUser()
	for _, place := range ofUser {
		// Some editors have only the user's file, so choosing one implies --global.
		if !place.Editor.HasProjectFiles() && slices.Contains(chosen, place.Editor) {
			places = append(places, place)
		}
	}
	return places, err
}

func noFilesMessage(a *cli.App) string {
	if a.Global {
		return "you have no editor files"
	}
	return "this project has no editor files; --global uses your own"
}

// LockfileOf returns the lockfile in which a guard that is started from an editor's file looks for its pin.
func LockfileOf(a *cli.App, v *verify.Verifier, p editors.Place) (string, error) {
	if a.Lockfile != "" {
		return filepath.Abs(a.Lockfile)
	}
	if p.Root == "" {
		return filepath.Abs(v.GlobalLockfile())
	}
	path, err := lock.Find(p.Root)
	if _, missing := os.Lstat(path); err == nil && errors.Is(missing, fs.ErrNotExist) {
		root, _ := editors.ProjectRoot(p.Root)
		path = filepath.Join(root, lock.FileName)
	}
	return path, err
}

// setupOf returns the lockfile and the variables for an entry, whose guard gets none of this terminal's variables.
func setupOf(a *cli.App, v *verify.Verifier, p editors.Place) (s editors.Setup, err error) {
	if s.Lockfile, err = LockfileOf(a, v, p); err != nil {
		return s, err
	}
	// Without ASSAY_LOCK, a pin of the same name in an open repository would get this entry's secrets.
	s.Settings = map[string]string{"ASSAY_LOCK": s.Lockfile}
	if found, _ := lock.Find(p.Root); p.Root != "" && a.Lockfile != "" && found != s.Lockfile {
		cli.Warn("a guard started from " + p.String() + " finds " + a.Lockfile + " only if each user sets ASSAY_LOCK")
	}
	home, err := filepath.Abs(v.Home())
	if usual, _ := verify.DefaultHome(); home != usual || os.Getenv("XDG_CONFIG_HOME") != "" {
		s.Settings["ASSAY_HOME"] = home
	}
	t, trustErr := v.Trust()
	recorded := slices.ContainsFunc(t.Registries, func(r verify.Registry) bool { return r.URL == a.Registry })
	if a.Registry != "" && len(t.Registries) > 0 && !recorded {
		s.Settings["ASSAY_REGISTRY"] = a.Registry
	}
	return s, cmp.Or(err, trustErr)
}

func backupsOf(v *verify.Verifier) editors.Backups {
	return editors.Backups(filepath.Join(v.Home(), "backups"))
}

// EntryEnv returns the variables that an editor's entry gives to this pin. Wrapping leaves a server's secrets
// in that entry, where no shell has them. An entry in a repository never counts for a global pin.
func EntryEnv(a *cli.App, v *verify.Verifier, servers []*editors.Server, pin lock.Pin) editors.EntryEnv {
	global := cli.SameFile(pin.File, v.GlobalLockfile())
	for _, s := range servers {
		if s.Guards.Name.Lower() == pin.Name.Lower() && !s.Disabled && (s.Root == "") == global {
			if lockfile, _ := LockfileOf(a, v, s.Place); cli.SameFile(lockfile, pin.File) {
				return s.Env(pin.Launch.Variables())
			}
		}
	}
	return editors.EntryEnv{}
}
