package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/proxy"
	"github.com/assay-mcp/assay/cmd/internal/setup"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
)

// resolveEntryNames replaces each name that no pin has, and that an editor shows, with that of the entry's pin.
func resolveEntryNames(a *cli.App, servers []*editors.Server, names []string) []string {
	pins, _ := a.ReachablePins()
	for i, name := range names {
		at := slices.IndexFunc(servers, func(s *editors.Server) bool { return s.Key == name && s.Guards.Name != "" })
		if _, pinned := lock.Lookup(pins, manifest.Name(cli.LocalName(name))); !pinned && at >= 0 {
			names[i] = string(servers[at].Guards.Name)
		}
	}
	return names
}

// shadowedGlobalPins returns the global pins that a user's entry goes by, though the repository has one of that name.
func shadowedGlobalPins(v *verify.Verifier, servers []*editors.Server, pins []lock.Pin) []lock.Pin {
	global, _ := cli.ReadPins(v.GlobalLockfile())
	return slices.DeleteFunc(global, func(pin lock.Pin) bool {
		near, ok := lock.Lookup(pins, pin.Name)
		return !ok || setup.SameFile(near.File, pin.File) || !slices.ContainsFunc(servers, func(s *editors.Server) bool {
			return s.Guards.Name.Lower() == pin.Name.Lower() && s.NamesGlobalLockfile(v.Home())
		})
	})
}

// checkEntries looks at the entries that guard one of the names, or without names at all entries.
// It also returns those whose guard is worth a trial.
func checkEntries(
	a *cli.App, v *verify.Verifier, servers []*editors.Server, names []string,
) (found []check, guarded []*editors.Server) {
	// A lockfile that cannot be read is reported with the pins.
	pins, unknown := a.ReachablePins()
	for _, s := range servers {
		asked := len(names) == 0 || slices.ContainsFunc(names, func(name string) bool {
			return name == s.Key || manifest.Name(cli.LocalName(name)).Lower() == s.Guards.Name.Lower()
		})
		entry, scope := check{Subject: fmt.Sprintf("%s:%d", s.Place, s.Line), Status: failed}, ""
		if s.Root == "" {
			scope = " --global"
		}
		entry.Run = "assay config wrap" + scope
		// An entry in a subfolder has the lockfile there, and a user's has the global one.
		lockfile, _ := setup.LockfileOf(a, v, s.Place)
		own, _ := cli.ReadPins(lockfile)
		if !s.NamesGlobalLockfile(v.Home()) {
			own = slices.Concat(own, pins)
		}
		switch _, pinned := lock.Lookup(own, s.Guards.Name); {
		case !asked || s.Disabled:
			continue
		case s.Guards.Name == "":
			entry.Status, entry.Message = warned, fmt.Sprintf("%q has no guard", s.Key)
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

// A guardTrial makes the checks with which "assay guard" starts, for one way of calling it.
// A repository can supply an entry, so a trial starts no server, asks no registry and logs no event.
type guardTrial struct {
	call         editors.Invocation
	settingNames func() []string
	// entry is nil for a guard that is called from this shell.
	entry *editors.Server
	// pin may have only a name, until the guard's lockfile has been read.
	pin lock.Pin
}

// newGuardTrial puts the doctor's own folder and configuration file under the call's settings.
func newGuardTrial(a *cli.App, call editors.Invocation, entry *editors.Server) *guardTrial {
	settings := map[string]string{}
	for name, path := range map[string]string{"ASSAY_HOME": a.Home, "ASSAY_CONFIG": a.Config} {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			settings[name] = abs
		}
	}
	maps.Copy(settings, call.Settings)
	call.Settings = settings
	return &guardTrial{call: call, entry: entry, settingNames: a.SettingNames}
}

// run returns why the guard would refuse to start, or nil.
func (t *guardTrial) run(ctx context.Context) (err error) {
	// The guard reads its settings from the process's environment and folder.
	defer setVariables(t.call.Settings)()
	if t.call.Dir != "" {
		here, wdErr := os.Getwd()
		if err := cmp.Or(wdErr, os.Chdir(t.call.Dir)); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, os.Chdir(here)) }()
	}
	a := &cli.App{Out: &cli.Output{}, SettingNames: t.settingNames}
	name, o, err := proxy.ParseGuardCall(a, t.call.Args)
	if err != nil {
		return err
	}
	if err := checkWritable(cmp.Or(o.EventLog, filepath.Join(a.Home, "events.jsonl"))); err != nil {
		return fmt.Errorf("the event log cannot be written: %w", err)
	}
	staysOffline := a.Offline
	a.Offline = true
	v, pins, err := a.Pins([]string{name})
	if err != nil {
		return err
	}
	t.pin = pins[0]
	if t.pin.File, err = filepath.Abs(t.pin.File); err != nil {
		return err
	}
	return t.checkPin(ctx, v, *o, staysOffline)
}

// checkPin goes by the last status, which the doctor has renewed for the pins that it has examined.
func (t *guardTrial) checkPin(ctx context.Context, v *verify.Verifier, o guard.Options, staysOffline bool) error {
	var env editors.EntryEnv
	if t.entry != nil {
		env = t.entry.Env(t.pin.Launch.Variables())
	}
	v = v.WithVariables(env.Values)
	watch, err := v.Watch(t.pin)
	if err != nil {
		return err
	}
	// A launch cannot be filled in here if only the editor knows one of its variables.
	if _, err := watch.Target(o.Command, o.AllowExec); err != nil && (len(env.Unknown) == 0 || !isUndecided(err)) {
		return &verify.Problem{Code: codeOf(err), Message: env.Redact(err.Error())}
	}
	release, err := v.Check(ctx, t.pin)
	// A guard that is online would ask for the status that is missing here.
	if err != nil && (staysOffline || !isUndecided(err)) {
		return err
	}
	if blocked := guard.Blocked(v, t.pin, release); blocked != nil {
		return blocked
	}
	return nil
}

func codeOf(err error) verify.Code {
	if p, ok := errors.AsType[*verify.Problem](err); ok {
		return p.Code
	}
	return ""
}

func isUndecided(err error) bool { return codeOf(err).Undecided() }

// setVariables sets environment variables, and returns the function that puts the old values back.
func setVariables(values map[string]string) (restore func()) {
	before := map[string]string{}
	for name, value := range values {
		if old, set := os.LookupEnv(name); set {
			before[name] = old
		}
		// No process can be given a variable that this refuses.
		_ = os.Setenv(name, value)
	}
	return func() {
		for name := range values {
			if old, set := before[name]; set {
				_ = os.Setenv(name, old)
			} else {
				_ = os.Unsetenv(name)
			}
		}
	}
}

// checkWritable reports whether a file could be appended to, or made with its folders. It leaves nothing behind.
func checkWritable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.IsDir() && !info.Mode().IsRegular():
		// Opening a pipe would wait for its reader.
		return nil
	case err == nil:
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		return f.Close()
	}
	for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		_, err = os.Stat(path)
	}
	if err != nil {
		return err
	}
	probe, err := os.CreateTemp(path, "probe")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// checkGuards tries the guard of each entry, and a plain "assay guard" for each pin that has no entry.
// It adds to what was found for the pins.
func checkGuards(
	ctx context.Context, a *cli.App, entries []*editors.Server, pins []lock.Pin, found []check,
) []check {
	withoutEntry := slices.Clone(pins)
	for _, s := range entries {
		subject, t := fmt.Sprintf("%s:%d", s.Place, s.Line), newGuardTrial(a, s.Invocation(), s)
		t.pin.Name = s.Guards.Name
		if len(t.call.Unknown) == 0 {
			found = t.report(found, subject, fmt.Sprintf("the guard of %q", s.Key), t.run(ctx))
		} else {
			message := fmt.Sprintf("the guard of %q was not checked: its settings need %s, which only the editor knows",
				s.Key, strings.Join(t.call.Unknown, ", "))
			found = slices.DeleteFunc(found, t.saysPinPassed)
			found = append(found, check{Subject: subject, Status: warned, Message: message})
		}
		withoutEntry = slices.DeleteFunc(withoutEntry, t.isFor)
	}
	for _, pin := range withoutEntry {
		t := newGuardTrial(a, editors.Invocation{Args: []string{string(pin.Name), "--lock", pin.File}}, nil)
		t.pin = pin
		found = t.report(found, string(pin.Name), "a guard", t.run(ctx))
	}
	return found
}

// isFor reports whether the guard would use the pin. Where it has not found its lockfile, the name decides.
func (t *guardTrial) isFor(pin lock.Pin) bool {
	return pin.Name.Lower() == t.pin.Name.Lower() && (t.pin.File == "" || setup.SameFile(t.pin.File, pin.File))
}

func (t *guardTrial) saysPinPassed(s check) bool {
	return s.Status == passed && t.isFor(s.pin)
}

// report adds the guard's refusal, unless that is known already.
// It removes the line that says that the server starts.
func (t *guardTrial) report(found []check, subject, who string, refusal error) []check {
	if refusal == nil {
		return found
	}
	code := codeOf(refusal)
	found = slices.DeleteFunc(found, t.saysPinPassed)
	known := slices.ContainsFunc(found, func(s check) bool {
		return s.Status == failed && (s.Message == refusal.Error() || code != "" && s.Code == code && t.isFor(s.pin))
	})
	if known {
		return found
	}
	message := fmt.Sprintf("%s would refuse to start: %v", who, refusal)
	return append(found, check{Subject: subject, Status: failed, Code: code, Message: message})
}
