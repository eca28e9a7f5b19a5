package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// LockFlags defines the flags that choose a lockfile.
func (a *App) LockFlags(flags *pflag.FlagSet) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.Lockfile, "lock", "", "lock`file` (default: "+lock.FileName+" here or in a parent folder)")
	})
	flags.BoolVar(&a.Global, "global", false, "use the lockfile in ASSAY_HOME, for servers that you use everywhere")
}

// LockPath returns the path of the chosen lockfile, which need not exist.
func (a *App) LockPath() (string, error) {
	switch {
	case a.Global:
		v, err := a.Verifier()
		if err != nil {
			return "", err
		}
		return v.GlobalLockfile(), os.MkdirAll(v.Home(), 0o700)
	case a.Lockfile != "":
		return a.Lockfile, nil
	}
	return lock.Find(a.Path("."))
}

// ReadPins reads a lockfile. A missing file counts as an empty one.
func ReadPins(path string) ([]lock.Pin, error) {
	pins, err := lock.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, WithHint(err, `fix the lockfile or restore it from git, then "assay pin" any server that you doubt`)
	}
	return pins, nil
}

// Pins returns the named pins, or all pins if there are no names. It fails if there are none, so that a check
// of nothing cannot pass. Unless --lock is set, a name that the lockfile lacks is looked up in the global one.
func (a *App) Pins(names []string) (*verify.Verifier, []lock.Pin, error) {
	path, err := a.LockPath()
	if err != nil {
		return nil, nil, err
	}
	all, err := ReadPins(path)
	if err != nil {
		return nil, nil, err
	}
	v, err := a.Verifier()
	if err != nil {
		return nil, nil, err
	}
	pins := all
	if len(names) > 0 {
		pins = nil
	}
	for _, name := range names {
		ref, invalid := manifest.ParseRef(LocalName(name))
		pin, ok := lock.Lookup(all, ref.Name)
		if !ok && a.Lockfile == "" {
			global, err := ReadPins(v.GlobalLockfile())
			if err != nil {
				return nil, nil, err
			}
			all = slices.Concat(all, global)
			pin, ok = lock.Lookup(global, ref.Name)
		}
		if len(all) > 0 && (invalid != nil || !ok || ref.Version != "" && ref.Version != pin.Version) {
			return nil, nil, WithHint(fmt.Errorf("%s is not pinned in %s", name, path),
				fmt.Sprintf("use the name that the lockfile has for the server, such as %s", all[0].Name))
		}
		if _, twice := lock.Lookup(pins, pin.Name); !twice {
			pins = append(pins, pin)
		}
	}
	if len(all) == 0 {
		return nil, nil, WithHint(fmt.Errorf("nothing is pinned: %s is missing or has no servers", path),
			`"assay pin NAME" makes a pin, and --lock or --global names another file`)
	}
	return v, pins, nil
}

// PinsToEdit is [App.Pins] for a command that changes a lockfile. It never falls back to the global one.
func (a *App) PinsToEdit(names []string) (_ *verify.Verifier, _ []lock.Pin, err error) {
	if a.Lockfile, err = a.LockPath(); err != nil {
		return nil, nil, err
	}
	return a.Pins(names)
}

// ReachablePins returns every pin that "assay guard NAME" would find from here.
func (a *App) ReachablePins() ([]lock.Pin, error) {
	path, err := a.LockPath()
	if err != nil {
		return nil, err
	}
	pins, err := ReadPins(path)
	if err != nil || a.Lockfile != "" {
		return pins, err
	}
	v, err := a.Verifier()
	if err != nil {
		return pins, err
	}
	global, err := ReadPins(v.GlobalLockfile())
	for _, pin := range global {
		if _, hidden := lock.Lookup(pins, pin.Name); !hidden {
			pins = append(pins, pin)
		}
	}
	return pins, err
}

// CompletePinNames lets a shell complete the names of pins, for each of the commands that takes one.
func (a *App) CompletePinNames(commands []*cobra.Command) {
	for _, cmd := range commands {
		if strings.Contains(cmd.Use, "NAME") && cmd.Flags().Lookup("global") != nil {
			cmd.ValidArgsFunction = a.completePinName
		}
	}
}

func (a *App) completePinName(cmd *cobra.Command, given []string, start string) ([]string, cobra.ShellCompDirective) {
	if len(BeforeDash(cmd, given)) < len(given) || a.Configure(cmd) != nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	pins, _ := a.ReachablePins()
	var names []string
	for _, pin := range pins {
		if name := string(pin.Name); strings.HasPrefix(name, start) && !slices.Contains(given, name) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// LocalName puts a name that has no namespace into the namespace of unsigned servers.
func LocalName(arg string) string {
	if name, _, _ := strings.Cut(arg, "@"); !strings.Contains(name, "/") {
		return "local/" + arg
	}
	return arg
}

// PinnedByFlag defines the flag for the name that a pin records. Its default is [UserName].
func PinnedByFlag(flags *pflag.FlagSet, by *string) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(by, "pinned-by", "", "`name` of the person to record in the pin (default: your user name)")
	})
}

// ArgumentsFlag defines the flag for [verify.PinOptions.Arguments].
func ArgumentsFlag(flags *pflag.FlagSet, arguments *[]string) {
	flags.StringArrayVar(arguments, "arg", nil, "`argument` for the server, added to the command from the manifest")
}

// UserName returns the name of the user who runs this process, or "" if it is unknown.
func UserName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}
