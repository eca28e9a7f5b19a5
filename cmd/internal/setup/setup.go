// Package setup has the commands that put the guard into editors' files: config, install and export.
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

func Commands(a *cli.App) []*cobra.Command {
	config := cli.Group("config", "Check, guard and restore the servers in editors' files", configCheckCommand(a), configWrapCommand(a), configUnwrapCommand(a))
	config.SuggestFor = []string{"check", "wrap", "unwrap", "uninstall"}
	return []*cobra.Command{
		config,
		installCommand(a),
		cli.Group("export", "Print the managed settings that make editors use the guard", exportAllowlistCommand(a), exportTrustCommand(a)),
	}
}

const scopeHelp = `Without a FILE it takes the editors' files of this repository or, with --global, your own.
A folder stands for the editors' files in it.`

// editorChoice is the flag --editor.
type editorChoice []string

func (c *editorChoice) define(cmd *cobra.Command, usage string) {
	cmd.Flags().StringSliceVar((*[]string)(c), "editor", nil, usage+": "+editors.Names)
	_ = cmd.RegisterFlagCompletionFunc("editor", cobra.FixedCompletions(strings.Split(editors.Names, ", "), cobra.ShellCompDirectiveNoFileComp))
}

func (c editorChoice) parse(cmd *cobra.Command) (chosen []editors.Editor, err error) {
	for _, name := range c {
		e, err := editors.ParseEditor(name)
		if err != nil {
			return nil, cli.UsageError(cmd, "%v", err)
		}
		if !slices.Contains(chosen, e) {
			chosen = append(chosen, e)
		}
	}
	return chosen, nil
}

// findPlaces returns the named files, or else those of the repository or the user.
func findPlaces(a *cli.App, cmd *cobra.Command, paths []string, choice editorChoice) (places []editors.Place, err error) {
	chosen, err := choice.parse(cmd)
	if err != nil {
		return nil, err
	}
	if len(paths) > 0 && len(chosen) > 1 {
		return nil, cli.UsageError(cmd, "with a FILE, --editor names the one editor that reads it")
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			below, err := editors.Below(path, a.Home)
			if err != nil {
				return nil, err
			}
			for _, place := range below {
				if !slices.Contains(places, place) && (len(chosen) == 0 || place.Editor == chosen[0]) {
					places = append(places, place)
				}
			}
			continue
		}
		place := editors.Identify(path)
		if len(chosen) == 1 {
			place.Editor = chosen[0]
		}
		if a.Global || place.Editor == editors.ClaudeDesktop {
			place.Root = ""
		}
		if !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	if len(paths) > 0 {
		return places, nil
	}
	if !a.Global {
		if places, err = editors.InProject(".", a.Home); err != nil {
			return nil, err
		}
	}
	for _, place := range editors.OfUser() {
		// Claude Desktop has no other files than the user's.
		if a.Global || place.Editor == editors.ClaudeDesktop && slices.Contains(chosen, place.Editor) {
			places = append(places, place)
		}
	}
	return slices.DeleteFunc(places, func(p editors.Place) bool { return len(chosen) > 0 && !slices.Contains(chosen, p.Editor) }), nil
}

func noFilesMessage(a *cli.App) string {
	if a.Global {
		return "you have no editor's file"
	}
	return "this project has no editor's file; --global takes your own"
}

// LockfileOf returns the lockfile in which a guard started from that file looks for its pin.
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

// setupOf also works out what a user's entry must tell a guard that gets none of the terminal's variables.
func setupOf(a *cli.App, v *verify.Verifier, p editors.Place) (s editors.Setup, err error) {
	s.Settings = map[string]string{}
	if s.Lockfile, err = LockfileOf(a, v, p); err != nil {
		return s, err
	}
	// Otherwise an open repository's pin of the same name would get this entry's secrets.
	s.Settings["ASSAY_LOCK"] = s.Lockfile
	if found, _ := lock.Find(p.Root); p.Root != "" && a.Lockfile != "" && found != s.Lockfile {
		cli.Warn("a guard started from " + p.String() + " finds " + a.Lockfile + " only if each user sets ASSAY_LOCK")
	}
	home, err := filepath.Abs(v.Home())
	if usual, _ := os.UserConfigDir(); home != filepath.Join(usual, "assay") || os.Getenv("XDG_CONFIG_HOME") != "" {
		s.Settings["ASSAY_HOME"] = home
	}
	t, trustErr := v.Trust()
	if a.Registry != "" && len(t.Registries) > 0 && !slices.ContainsFunc(t.Registries, func(r verify.Registry) bool { return r.URL == a.Registry }) {
		s.Settings["ASSAY_REGISTRY"] = a.Registry
	}
	return s, cmp.Or(err, trustErr)
}

func backupsOf(out *cli.Output, v *verify.Verifier) editors.Backups {
	return editors.Backups(filepath.Join(v.Home(), "backups"))
}

// EntryEnv returns the variables that an editor gives this very pin.
// Wrapping leaves its secrets there, and in no shell. A repository's entry has no say over a global pin.
func EntryEnv(a *cli.App, v *verify.Verifier, servers []*editors.Server, pin lock.Pin) editors.EntryEnv {
	for _, s := range servers {
		if s.Guards.Name.Lower() == pin.Name.Lower() && !s.Disabled && (s.Root == "") == SameFile(pin.File, v.GlobalLockfile()) {
			if lockfile, _ := LockfileOf(a, v, s.Place); SameFile(lockfile, pin.File) {
				return s.Env(pin.Launch.Variables())
			}
		}
	}
	return editors.EntryEnv{}
}

func SameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
