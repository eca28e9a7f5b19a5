package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

func (a *App) LockFlag(flags *pflag.FlagSet) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.Lockfile, "lock", "", "the lock`file` (default: "+lock.FileName+" here or in a parent folder)")
	})
	flags.BoolVar(&a.Global, "global", false, "use the lockfile in ASSAY_HOME, for servers that you have in every folder")
}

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
	return lock.Find(".")
}

// ReadPins counts a missing lockfile as an empty one.
func ReadPins(path string) ([]lock.Pin, error) {
	pins, err := lock.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, WithHint(err, `mend the lockfile or restore it from git, then "assay pin" any server that is in doubt`)
	}
	return pins, nil
}

// Pins returns the named pins, or all. A gate that found none must not pass. Unless the lockfile
// was chosen, a name that it lacks is looked for in the global one.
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
			return nil, nil, WithHint(fmt.Errorf("%s is not pinned in %s", name, path), fmt.Sprintf("name a server as the lockfile does, such as %s", all[0].Name))
		}
		if _, twice := lock.Lookup(pins, pin.Name); !twice {
			pins = append(pins, pin)
		}
	}
	if len(all) == 0 {
		return nil, nil, WithHint(fmt.Errorf("nothing is pinned: %s is missing or has no servers", path), `"assay pin NAME" makes a pin, and --lock or --global names another file`)
	}
	return v, pins, nil
}

// PinsToEdit is [app.pins] for a command that changes a lockfile, and so must not wander to another.
func (a *App) PinsToEdit(names []string) (_ *verify.Verifier, _ []lock.Pin, err error) {
	if a.Lockfile, err = a.LockPath(); err != nil {
		return nil, nil, err
	}
	return a.Pins(names)
}

// ReachablePins returns each pin that "assay guard NAME" would find from here.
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

// LocalName gives an unsigned server's bare name the namespace that the grammar requires.
func LocalName(arg string) string {
	if name, _, _ := strings.Cut(arg, "@"); !strings.Contains(name, "/") {
		return "local/" + arg
	}
	return arg
}

func UserName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}

const OnChangeHelp = "what a guard does about a changed definition: block, withhold or serve-signed"
