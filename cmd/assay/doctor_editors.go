package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// guardedUnder replaces each name that no pin has, and that an editor shows, with that of the entry's pin.
func (a *app) guardedUnder(servers []*editors.Server, names []string) []string {
	pins, _ := a.pinsInReach()
	for i, name := range names {
		at := slices.IndexFunc(servers, func(s *editors.Server) bool { return s.Key == name && s.Guards.Name != "" })
		if _, pinned := lock.Lookup(pins, manifest.Name(localName(name))); !pinned && at >= 0 {
			names[i] = string(servers[at].Guards.Name)
		}
	}
	return names
}

// hiddenGlobals returns the global pins that a user's entry goes by, though the repository has one of that name.
func hiddenGlobals(v *verify.Verifier, servers []*editors.Server, pins []lock.Pin) []lock.Pin {
	global, _ := readPins(v.GlobalLockfile())
	return slices.DeleteFunc(global, func(pin lock.Pin) bool {
		near, ok := lock.Lookup(pins, pin.Name)
		return !ok || sameFile(near.File, pin.File) || !slices.ContainsFunc(servers, func(s *editors.Server) bool {
			return s.Guards.Name.Lower() == pin.Name.Lower() && s.NamesGlobalLockfile(v.Home())
		})
	})
}

// entryEnv returns the variables that an editor gives this very pin.
// Wrapping leaves its secrets there, and in no shell. A repository's entry has no say over a global pin.
func (a *app) entryEnv(v *verify.Verifier, servers []*editors.Server, pin lock.Pin) editors.EntryEnv {
	for _, s := range servers {
		if s.Guards.Name.Lower() == pin.Name.Lower() && !s.Disabled && (s.Root == "") == sameFile(pin.File, v.GlobalLockfile()) {
			if lockfile, _ := a.lockfileOf(v, s.Place); sameFile(lockfile, pin.File) {
				return s.Env(pin.Launch.Variables())
			}
		}
	}
	return editors.EntryEnv{}
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// examineEditors looks at the entries that guard one of the names, or without names at all entries.
// It also returns those whose guard is worth a trial.
func (a *app) examineEditors(
	v *verify.Verifier, servers []*editors.Server, names []string,
) (found []symptom, guarded []*editors.Server) {
	// A lockfile that cannot be read is reported with the pins.
	pins, unknown := a.pinsInReach()
	for _, s := range servers {
		asked := len(names) == 0 || slices.ContainsFunc(names, func(name string) bool {
			return name == s.Key || manifest.Name(localName(name)).Lower() == s.Guards.Name.Lower()
		})
		entry, scope := symptom{Subject: fmt.Sprintf("%s:%d", s.Place, s.Line), Status: broken}, ""
		if s.Root == "" {
			scope = " --global"
		}
		entry.Run = "assay config wrap" + scope
		// An entry in a subfolder has the lockfile there, and a user's has the global one.
		lockfile, _ := a.lockfileOf(v, s.Place)
		own, _ := readPins(lockfile)
		if !s.NamesGlobalLockfile(v.Home()) {
			own = slices.Concat(own, pins)
		}
		switch _, pinned := lock.Lookup(own, s.Guards.Name); {
		case !asked || s.Disabled:
			continue
		case s.Guards.Name == "":
			entry.Status, entry.Message = warning, fmt.Sprintf("%q has no guard", s.Key)
		case s.LostProgram():
			entry.Message = fmt.Sprintf("the PATH or command of %q does not lead to assay", s.Key)
		case !pinned && unknown == nil && len(names) == 0 && !s.NamesLockfile(v.Home()):
			entry.Message, entry.Run = fmt.Sprintf("%q guards %s, which is not pinned", s.Key, s.Guards.Name), "assay install "+string(s.Guards.Name)+scope
			if s.Guards.Name.Namespace() == "local" {
				entry.Run = "assay pin " + string(s.Guards.Name) + scope + " --unsigned -- COMMAND"
			}
		default:
			guarded = append(guarded, s)
			continue
		}
		found = append(found, entry)
	}
	return found, guarded
}
