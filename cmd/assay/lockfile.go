package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

func (a *app) lockFlag(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.lockfile, "lock", "", "the lock`file` (default: "+lock.FileName+" here or in a parent folder)")
	})
	flags.BoolVar(&a.global, "global", false, "use the lockfile in ASSAY_HOME, for servers that you have in every folder")
}

func (a *app) lockPath() (string, error) {
	switch {
	case a.global:
		v, err := a.verifier()
		if err != nil {
			return "", err
		}
		return v.GlobalLockfile(), os.MkdirAll(v.Home(), 0o700)
	case a.lockfile != "":
		return a.lockfile, nil
	}
	return lock.Find(".")
}

// readPins counts a missing lockfile as an empty one.
func readPins(path string) ([]lock.Pin, error) {
	pins, err := lock.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, hinted{err, `mend the lockfile or restore it from git, then "assay pin" any server that is in doubt`}
	}
	return pins, nil
}

// pins returns the named pins, or all. A gate that found none must not pass. Unless the lockfile
// was chosen, a name that it lacks is looked for in the global one.
func (a *app) pins(names []string) (*verify.Verifier, []lock.Pin, error) {
	path, err := a.lockPath()
	if err != nil {
		return nil, nil, err
	}
	all, err := readPins(path)
	if err != nil {
		return nil, nil, err
	}
	v, err := a.verifier()
	if err != nil {
		return nil, nil, err
	}
	pins := all
	if len(names) > 0 {
		pins = nil
	}
	for _, name := range names {
		ref, invalid := manifest.ParseRef(localName(name))
		pin, ok := lock.Lookup(all, ref.Name)
		if !ok && a.lockfile == "" {
			global, err := readPins(v.GlobalLockfile())
			if err != nil {
				return nil, nil, err
			}
			all = slices.Concat(all, global)
			pin, ok = lock.Lookup(global, ref.Name)
		}
		if len(all) > 0 && (invalid != nil || !ok || ref.Version != "" && ref.Version != pin.Version) {
			return nil, nil, hinted{fmt.Errorf("%s is not pinned in %s", name, path), fmt.Sprintf("name a server as the lockfile does, such as %s", all[0].Name)}
		}
		if _, twice := lock.Lookup(pins, pin.Name); !twice {
			pins = append(pins, pin)
		}
	}
	if len(all) == 0 {
		return nil, nil, hinted{fmt.Errorf("nothing is pinned: %s is missing or has no servers", path), `"assay pin NAME" makes a pin, and --lock or --global names another file`}
	}
	return v, pins, nil
}

// pinsHere is [app.pins] for a command that changes a lockfile, and so must not wander to another.
func (a *app) pinsHere(names []string) (_ *verify.Verifier, _ []lock.Pin, err error) {
	if a.lockfile, err = a.lockPath(); err != nil {
		return nil, nil, err
	}
	return a.pins(names)
}

// pinsInReach returns each pin that "assay guard NAME" would find from here.
func (a *app) pinsInReach() ([]lock.Pin, error) {
	path, err := a.lockPath()
	if err != nil {
		return nil, err
	}
	pins, err := readPins(path)
	if err != nil || a.lockfile != "" {
		return pins, err
	}
	v, err := a.verifier()
	if err != nil {
		return pins, err
	}
	global, err := readPins(v.GlobalLockfile())
	for _, pin := range global {
		if _, hidden := lock.Lookup(pins, pin.Name); !hidden {
			pins = append(pins, pin)
		}
	}
	return pins, err
}
