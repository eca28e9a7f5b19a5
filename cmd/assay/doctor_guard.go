package main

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

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
)

// A guardTrial makes the checks with which "assay guard" starts, for one way of calling it.
// A repository can supply an entry, so a trial starts no server, asks no registry and logs no event.
type guardTrial struct {
	call editors.Invocation
	// entry is nil for a guard that is called from this shell.
	entry *editors.Server
	// pin may have only a name, until the guard's lockfile has been read.
	pin lock.Pin
}

// newGuardTrial puts the doctor's own folder and configuration file under the call's settings.
func (a *app) newGuardTrial(call editors.Invocation, entry *editors.Server) *guardTrial {
	settings := map[string]string{}
	for name, path := range map[string]string{"ASSAY_HOME": a.home, "ASSAY_CONFIG": a.config} {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			settings[name] = abs
		}
	}
	maps.Copy(settings, call.Settings)
	call.Settings = settings
	return &guardTrial{call: call, entry: entry}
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
	a := &app{out: &output{}}
	name, o, err := a.parseGuardCall(t.call.Args)
	if err != nil {
		return err
	}
	if _, err := o.policy.load(); err != nil {
		return err
	}
	flush, err := o.collect(&o.Options)
	if err != nil {
		return err
	}
	flush()
	if err := checkWritable(cmp.Or(o.EventLog, filepath.Join(a.home, "events.jsonl"))); err != nil {
		return fmt.Errorf("the event log cannot be written: %w", err)
	}
	staysOffline := a.offline
	a.offline = true
	v, pins, err := a.pins([]string{name})
	if err != nil {
		return err
	}
	t.pin = pins[0]
	if t.pin.File, err = filepath.Abs(t.pin.File); err != nil {
		return err
	}
	return t.checkPin(ctx, v, o.Options, staysOffline)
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

// parseGuardCall reads the arguments of "assay guard", and the settings that go with them.
func (a *app) parseGuardCall(args []string) (name string, o *guardFlags, err error) {
	o = &guardFlags{}
	o.Notice = func(string) {}
	cmd := &cobra.Command{Use: "guard NAME [-- COMMAND…]"}
	a.root().AddCommand(cmd)
	a.guardingFlags(cmd.Flags(), &o.Options, &o.guarding)
	cmd.Flags().StringVar(&o.listen, "listen", "", "")
	if err := cmd.ParseFlags(args); err != nil {
		return "", nil, err
	}
	args = cmd.Flags().Args()
	if err := cmp.Or(countBeforeCommand(1)(cmd, args), a.configure(cmd)); err != nil {
		return "", nil, err
	}
	if o.listen != "" {
		return "", nil, errors.New("with --listen the guard serves HTTP, and does not answer the editor that starts it")
	}
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		o.Command = args[dash:]
	}
	return args[0], o, nil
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

// examineGuards tries the guard of each entry, and a plain "assay guard" for each pin that has no entry.
// It adds to what was found for the pins.
func (a *app) examineGuards(
	ctx context.Context, entries []*editors.Server, pins []lock.Pin, found []symptom,
) []symptom {
	withoutEntry := slices.Clone(pins)
	for _, s := range entries {
		subject, t := fmt.Sprintf("%s:%d", s.Place, s.Line), a.newGuardTrial(s.Invocation(), s)
		t.pin.Name = s.Guards.Name
		if len(t.call.Unknown) == 0 {
			found = t.report(found, subject, fmt.Sprintf("the guard of %q", s.Key), t.run(ctx))
		} else {
			message := fmt.Sprintf("the guard of %q was not checked: its settings need %s, which only the editor knows",
				s.Key, strings.Join(t.call.Unknown, ", "))
			found = slices.DeleteFunc(found, t.callsHealthy)
			found = append(found, symptom{Subject: subject, Status: warning, Message: message})
		}
		withoutEntry = slices.DeleteFunc(withoutEntry, t.isFor)
	}
	for _, pin := range withoutEntry {
		t := a.newGuardTrial(editors.Invocation{Args: []string{string(pin.Name), "--lock", pin.File}}, nil)
		t.pin = pin
		found = t.report(found, string(pin.Name), "a guard", t.run(ctx))
	}
	return found
}

// isFor reports whether the guard would use the pin. Where it has not found its lockfile, the name decides.
func (t *guardTrial) isFor(pin lock.Pin) bool {
	return pin.Name.Lower() == t.pin.Name.Lower() && (t.pin.File == "" || sameFile(t.pin.File, pin.File))
}

func (t *guardTrial) callsHealthy(s symptom) bool { return s.Status == healthy && t.isFor(s.pin) }

// report adds the guard's refusal, unless that is known already.
// It removes the line that says that the server starts.
func (t *guardTrial) report(found []symptom, subject, who string, refusal error) []symptom {
	if refusal == nil {
		return found
	}
	code := codeOf(refusal)
	found = slices.DeleteFunc(found, t.callsHealthy)
	known := slices.ContainsFunc(found, func(s symptom) bool {
		return s.Status == broken && (s.Message == refusal.Error() || code != "" && s.Code == code && t.isFor(s.pin))
	})
	if known {
		return found
	}
	message := fmt.Sprintf("%s would refuse to start: %v", who, refusal)
	return append(found, symptom{Subject: subject, Status: broken, Code: code, Message: message})
}
