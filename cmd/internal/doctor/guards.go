package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/proxy"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// checkGuards tries the guard of each entry, and a plain "assay guard" for each pin that has no entry.
func (d *doctor) checkGuards(ctx context.Context, entries []*editors.Server, pins []lock.Pin) {
	withoutEntry := slices.Clone(pins)
	for _, s := range entries {
		t := &guardTrial{call: s.Invocation(), entry: s}
		t.pin.Name = s.Guards.Name
		subject, who := fmt.Sprintf("%s:%d", s.Place, s.Line), fmt.Sprintf("the guard of %q", s.Key)
		if len(t.call.Unknown) == 0 {
			d.tryGuard(ctx, t, subject, who)
		} else {
			d.checks = slices.DeleteFunc(d.checks, t.saysPinPassed)
			d.add(warning, subject, fmt.Sprintf("%s was not checked: its settings need %s, which only the editor knows",
				who, strings.Join(t.call.Unknown, ", ")), "")
		}
		withoutEntry = slices.DeleteFunc(withoutEntry, t.isFor)
	}
	for _, pin := range withoutEntry {
		call := editors.Invocation{Args: []string{string(pin.Name), "--lock", pin.File}}
		d.tryGuard(ctx, &guardTrial{call: call, pin: pin}, string(pin.Name), "a guard")
	}
}

// tryGuard runs a trial. If the guard would refuse, it removes the line that says that the pin passed,
// and adds the reason unless that has been reported already.
func (d *doctor) tryGuard(ctx context.Context, t *guardTrial, subject, who string) {
	refusal := t.run(ctx, d.app)
	d.showOwnPolicy(t.policy)
	if refusal == nil {
		return
	}
	code := verify.CodeOf(refusal)
	d.checks = slices.DeleteFunc(d.checks, t.saysPinPassed)
	known := slices.ContainsFunc(d.checks, func(c check) bool {
		return c.Status == failed && (c.Message == refusal.Error() || code != "" && c.Code == code && t.isFor(c.pin))
	})
	if !known {
		d.add(failed, subject, fmt.Sprintf("%s would refuse to start: %v", who, refusal), "").Code = code
	}
}

// A guardTrial makes the checks with which "assay guard" starts, for one way of calling it.
// A repository can supply an entry, so a trial starts no server, asks no registry and logs no event.
type guardTrial struct {
	call editors.Invocation
	// entry is nil for a guard that is called from this shell.
	entry *editors.Server
	// pin may have only a name until the guard's lockfile has been read.
	pin lock.Pin
	// policy is the user's own policy that the guard would apply, once its settings have been read.
	policy *policy.Policy
}

// isFor reports whether the guard would use the pin. If it has not found its lockfile, only the names are compared.
func (t *guardTrial) isFor(pin lock.Pin) bool {
	return pin.Name.Lower() == t.pin.Name.Lower() && (t.pin.File == "" || cli.SameFile(t.pin.File, pin.File))
}

func (t *guardTrial) saysPinPassed(c check) bool { return c.Status == passed && t.isFor(c.pin) }

// run returns why the guard would refuse to start, or nil.
func (t *guardTrial) run(ctx context.Context, own *cli.App) error {
	if _, err := os.Stat(cmp.Or(t.call.Dir, ".") + string(filepath.Separator)); err != nil {
		return fmt.Errorf("its working folder cannot be used: %w", err)
	}
	// The guard uses the doctor's own home folder and configuration file, unless its entry names others.
	a := &cli.App{Out: &cli.Output{}, Root: own.Root, Dir: t.call.Dir, Variables: map[string]string{}}
	for name, path := range map[string]string{"ASSAY_HOME": own.Home, "ASSAY_CONFIG": own.Config} {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			a.Variables[name] = abs
		}
	}
	maps.Copy(a.Variables, t.call.Settings)
	name, o, err := proxy.CheckGuardCall(a, t.call.Args)
	if err != nil {
		return err
	}
	t.policy = o.Policy
	if err := checkWritable(telemetry.LogPath(a.Home, o.EventLog)); err != nil {
		return fmt.Errorf("the event log cannot be written: %w", err)
	}
	v, pins, err := a.Pins([]string{name})
	if err != nil {
		return err
	}
	t.pin = pins[0]
	if t.pin.File, err = filepath.Abs(t.pin.File); err != nil {
		return err
	}
	return t.checkPin(ctx, v.WithoutNetwork(), o, a.Offline)
}

// checkPin uses the last status, which the doctor has just renewed for the pins that it checked.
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
	_, err = watch.Target(o.Command, o.AllowExec)
	if err != nil && (len(env.Unknown) == 0 || !verify.CodeOf(err).Undecided()) {
		return &verify.Problem{Code: verify.CodeOf(err), Message: env.Redact(err.Error())}
	}
	release, err := v.Check(ctx, t.pin)
	// A guard that is online would ask the registry for the status that is missing here.
	if err != nil && (staysOffline || !verify.CodeOf(err).Undecided()) {
		return err
	}
	if blocked := guard.Blocked(v, t.pin, release); blocked != nil {
		return blocked
	}
	return nil
}
