package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

func (a *app) editorCommands() []*cobra.Command {
	config := group("config", "Check, guard and restore the servers in editors' files", a.configCheck(), a.configWrap(), a.configUnwrap())
	config.SuggestFor = []string{"check", "wrap", "unwrap", "uninstall"}
	return []*cobra.Command{
		config,
		a.install(),
		group("export", "Print the managed settings that make editors use the guard", a.exportAllowlist(), a.exportTrust()),
	}
}

const scopeHelp = `Without a FILE it takes the editors' files of this repository or, with --global, your own.
A folder stands for the editors' files in it.`

// editorChoice is the flag --editor.
type editorChoice []string

func (c *editorChoice) add(cmd *cobra.Command, usage string) {
	cmd.Flags().StringSliceVar((*[]string)(c), "editor", nil, usage+": "+editors.Names)
	_ = cmd.RegisterFlagCompletionFunc("editor", cobra.FixedCompletions(strings.Split(editors.Names, ", "), cobra.ShellCompDirectiveNoFileComp))
}

func (c editorChoice) parse(cmd *cobra.Command) (chosen []editors.Editor, err error) {
	for _, name := range c {
		e, err := editors.ParseEditor(name)
		if err != nil {
			return nil, usage(cmd, "%v", err)
		}
		if !slices.Contains(chosen, e) {
			chosen = append(chosen, e)
		}
	}
	return chosen, nil
}

// places returns the named files, or else those of the repository or the user.
func (a *app) places(cmd *cobra.Command, paths []string, choice editorChoice) (places []editors.Place, err error) {
	chosen, err := choice.parse(cmd)
	if err != nil {
		return nil, err
	}
	if len(paths) > 0 && len(chosen) > 1 {
		return nil, usage(cmd, "with a FILE, --editor names the one editor that reads it")
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			below, err := editors.Below(path, a.home)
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
		if a.global || place.Editor == editors.ClaudeDesktop {
			place.Root = ""
		}
		if !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	if len(paths) > 0 {
		return places, nil
	}
	if !a.global {
		if places, err = editors.InProject(".", a.home); err != nil {
			return nil, err
		}
	}
	for _, place := range editors.OfUser() {
		// Claude Desktop has no other files than the user's.
		if a.global || place.Editor == editors.ClaudeDesktop && slices.Contains(chosen, place.Editor) {
			places = append(places, place)
		}
	}
	return slices.DeleteFunc(places, func(p editors.Place) bool { return len(chosen) > 0 && !slices.Contains(chosen, p.Editor) }), nil
}

func (a *app) noFiles() string {
	if a.global {
		return "you have no editor's file"
	}
	return "this project has no editor's file; --global takes your own"
}

// lockfileOf returns the lockfile in which a guard started from that file looks for its pin.
func (a *app) lockfileOf(v *verify.Verifier, p editors.Place) (string, error) {
	if a.lockfile != "" {
		return filepath.Abs(a.lockfile)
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
func (a *app) setupOf(v *verify.Verifier, p editors.Place) (s editors.Setup, err error) {
	s.Settings = map[string]string{}
	if s.Lockfile, err = a.lockfileOf(v, p); err != nil {
		return s, err
	}
	// Otherwise an open repository's pin of the same name would get this entry's secrets.
	s.Settings["ASSAY_LOCK"] = s.Lockfile
	if found, _ := lock.Find(p.Root); p.Root != "" && a.lockfile != "" && found != s.Lockfile {
		warn("a guard started from " + p.String() + " finds " + a.lockfile + " only if each user sets ASSAY_LOCK")
	}
	home, err := filepath.Abs(v.Home())
	if usual, _ := os.UserConfigDir(); home != filepath.Join(usual, "assay") || os.Getenv("XDG_CONFIG_HOME") != "" {
		s.Settings["ASSAY_HOME"] = home
	}
	t, trustErr := v.Trust()
	if a.registry != "" && len(t.Registries) > 0 && !slices.ContainsFunc(t.Registries, func(r verify.Registry) bool { return r.URL == a.registry }) {
		s.Settings["ASSAY_REGISTRY"] = a.registry
	}
	return s, cmp.Or(err, trustErr)
}

func (a *app) backups(v *verify.Verifier) editors.Backups {
	return editors.Backups(filepath.Join(v.Home(), "backups"))
}

// graver returns the exit status that says more: unreadable input, then a failure, then no answer.
func graver(a, b int) int {
	order := []int{0, undecided, failed, misused}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return exitError{status: status}
}
