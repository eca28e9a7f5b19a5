package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/setup"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

// checkPins checks each pin. If the registry is unreachable it uses the last status, as a guard does.
func (d *doctor) checkPins(ctx context.Context, pins []lock.Pin, o verify.RunOptions) {
	v := d.verifier
	for i, pin := range pins {
		release, err := v.Check(ctx, pin)
		if errors.Is(err, endpoint.ErrUnreachable) && !d.app.Offline {
			d.add(warning, "registry", err.Error()+"; guards use the last stored status", "").Code = verify.Unreachable
			d.app.Offline = true
			if v, err = d.app.Verifier(); err != nil {
				d.add(failed, "registry", err.Error(), "")
				return
			}
			release, _ = v.Check(ctx, pin)
		}
		env := setup.EntryEnv(d.app, v, d.entries, pin)
		subject := string(pin.Name)
		if slices.ContainsFunc(pins[:i], func(p lock.Pin) bool { return p.Name == pin.Name }) {
			subject += " (global)"
		}
		for _, c := range checkPin(ctx, v, pin, release, env, o) {
			c.Subject, c.Message, c.pin = subject, env.Redact(c.Message), pin
			d.checks = append(d.checks, c)
		}
	}
}

// A pinExam collects the checks of one pin. The caller must set their subject and redact their messages.
type pinExam struct {
	// verifier has the variables of env.
	verifier *verify.Verifier
	pin      lock.Pin
	env      editors.EntryEnv
	found    []check
}

func (e *pinExam) add(s status, code verify.Code, message string) {
	run := cli.NextCommand(e.verifier, e.pin, code)
	e.found = append(e.found, check{Status: s, Code: code, Message: message, Run: run})
}

// checkPin returns at least one check.
func checkPin(
	ctx context.Context, v *verify.Verifier, pin lock.Pin, release *verify.Release, env editors.EntryEnv,
	o verify.RunOptions,
) []check {
	e := &pinExam{verifier: editors.WithRememberedPath(v).WithVariables(env.Values), pin: pin, env: env}
	o.Capture.Warn = func(text string) { cli.Warn(env.Redact(text)) }
	o.NoConnect = o.NoConnect || len(env.Unknown) > 0
	// A blocked server is never started, not even to check it.
	if blocked := guard.Blocked(e.verifier, pin, release); blocked != nil {
		e.add(failed, blocked.Code, blocked.Message)
		o.NoConnect = true
	}
	result, err := e.verifyAndRepair(ctx, release, o)
	if err != nil {
		e.add(failed, verify.CodeOf(err), err.Error())
		return e.found
	}
	if result.OK && o.NoConnect {
		e.checkAllowed()
	}
	e.addProblems(result)
	if !result.Connected {
		e.checkLogin()
		e.checkVariables()
	}
	if len(e.found) == 0 {
		e.add(passed, "", describePass(result, env.Unknown))
	}
	return append(e.found, checkDenials(e.verifier, pin, release)...)
}

// verifyAndRepair verifies the pin. If its locked code has been edited, it installs that again first.
func (e *pinExam) verifyAndRepair(
	ctx context.Context, release *verify.Release, o verify.RunOptions,
) (verify.Result, error) {
	report, err := e.verifier.Run(ctx, []lock.Pin{e.pin}, o)
	if changed := changedCode(report); changed != nil && release != nil {
		if err := e.verifier.Installs().Repair(ctx, release); err != nil {
			return verify.Result{}, err
		}
		e.add(warning, changed.Code, changed.Message+"; the locked code has been installed again")
		report, err = e.verifier.Run(ctx, []lock.Pin{e.pin}, o)
	}
	if err != nil {
		return verify.Result{}, err
	}
	return report.Servers[0], nil
}

func (e *pinExam) checkAllowed() {
	if p, err := e.verifier.Pinner().ProposeAllow(e.pin); err != nil {
		e.add(failed, verify.CodeOf(err), err.Error())
	} else if p != nil && !p.Release.IsSelfService() {
		e.add(failed, verify.NotAllowed, "you have not allowed this pin")
	}
}

func (e *pinExam) addProblems(result verify.Result) {
	for _, p := range result.Problems {
		// A guard hides an added definition, and serves the rest.
		if p.Code == verify.Added {
			e.add(warning, p.Code, p.Message)
		} else {
			e.add(failed, p.Code, p.Message)
		}
	}
	for _, note := range result.Notes {
		if note.Code != verify.Removed && note.Code != verify.Unbound {
			e.add(warning, note.Code, note.Message)
		}
	}
}

func (e *pinExam) checkLogin() {
	problem := check{Status: failed, Message: "the login has ended", Run: cli.PinCommand(e.verifier, e.pin, "login")}
	// A URL whose placeholders cannot be filled in has no login status. That was reported with the launch.
	if login, err := e.verifier.LoginStatus(e.pin); err != nil && login.URL != "" {
		problem.Message = "the stored login cannot be read: " + err.Error()
	} else if login.State != oauth.Ended {
		return
	}
	e.found = append(e.found, problem)
}

// checkVariables is only for a server that has not started, because many variables are optional.
func (e *pinExam) checkVariables() {
	unset := slices.DeleteFunc(slices.Clone(e.pin.Launch.Env), func(name string) bool {
		return e.verifier.Env().Get(name) != "" || slices.Contains(e.env.Unknown, name)
	})
	if len(unset) > 0 {
		e.add(warning, "",
			"the pin names "+strings.Join(unset, ", ")+", which neither this shell nor an editor's entry sets")
	}
}

// describePass says how far a pin was checked. unknown names the variables that only the editor can fill in.
func describePass(result verify.Result, unknown []string) string {
	state := "starts, and its definitions match the pin"
	if !result.Connected {
		state = "passes the checks that come before a start"
	}
	if result.Locked {
		state += "; its code is locked"
	} else {
		state += "; its code is not locked"
	}
	if len(unknown) > 0 {
		state += "; to start it here, set " + strings.Join(unknown, ", ") + ", which only the editor knows"
	}
	if result.Package != "" {
		state = "(" + result.Package + ") " + state
	}
	return string(result.Version) + " " + state
}

// changedCode returns the problem with an install that has been edited, or nil.
func changedCode(report verify.Report) *verify.Problem {
	for _, server := range report.Servers {
		for _, p := range server.Problems {
			if errors.Is(&p, codelock.ErrEdited) {
				return &p
			}
		}
	}
	return nil
}
