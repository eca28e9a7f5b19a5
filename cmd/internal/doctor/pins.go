package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/cmd/internal/setup"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

// checkPins goes on from the last status where the registry is away, as a guard does.
func checkPins(ctx context.Context, a *cli.App, v *verify.Verifier, servers []*editors.Server, pins []lock.Pin, o verify.RunOptions) (found []check) {
	for i, pin := range pins {
		release, err := v.Check(ctx, pin)
		if errors.Is(err, endpoint.ErrUnreachable) && !a.Offline {
			found = append(found, check{Subject: "registry", Status: warned, Code: verify.Unreachable, Message: err.Error() + "; guards go on from the last status"})
			a.Offline = true
			if v, err = a.Verifier(); err != nil {
				return append(found, check{Subject: "registry", Status: failed, Message: err.Error()})
			}
			release, _ = v.Check(ctx, pin)
		}
		env := setup.EntryEnv(a, v, servers, pin)
		for _, s := range checkPin(ctx, v, pin, release, env, o) {
			if s.Message = env.Redact(s.Message); slices.ContainsFunc(pins[:i], func(p lock.Pin) bool { return p.Name == pin.Name }) {
				s.Subject += " (global)"
			}
			s.pin = pin
			found = append(found, s)
		}
	}
	return found
}

func checkPin(ctx context.Context, v *verify.Verifier, pin lock.Pin, release *verify.Release, env editors.EntryEnv, o verify.RunOptions) (found []check) {
	v = editors.WithRememberedPath(v).WithVariables(env.Values)
	o.Capture.Warn = func(text string) { cli.Warn(env.Redact(text)) }
	o.NoConnect = o.NoConnect || len(env.Unknown) > 0
	add := func(status checkStatus, p verify.Problem) {
		found = append(found, check{
			Subject: string(pin.Name), Status: status, Code: p.Code, Message: p.Message, Run: suggestCommand(v, pin, p),
		})
	}
	// A blocked server is not started again for a look.
	if blocked := guard.Blocked(v, pin, release); blocked != nil {
		add(failed, *blocked)
		o.NoConnect = true
	}
	report, err := v.Run(ctx, []lock.Pin{pin}, o)
	if err != nil {
		return append(found, check{Subject: string(pin.Name), Status: failed, Message: err.Error()})
	}
	outcome := report.Servers[0]
	if outcome.OK && o.NoConnect {
		if p, err := v.ProposeAllow(pin); err != nil {
			add(failed, verify.Problem{Code: codeOf(err), Message: err.Error()})
		} else if p != nil {
			add(failed, verify.Problem{Code: verify.NotAllowed, Message: "you have not allowed this pin"})
		}
	}
	for _, p := range outcome.Problems {
		// A guard withholds what is added, and serves the rest.
		if p.Code == verify.Added {
			add(warned, p)
		} else {
			add(failed, p)
		}
	}
	for _, note := range outcome.Notes {
		if note.Code != verify.Removed && note.Code != verify.Unbound {
			add(warned, note)
		}
	}
	// A URL that cannot be filled in has no status, and is reported with the launch.
	if login, err := v.LoginStatus(pin); err != nil && login.URL != "" && !outcome.Connected {
		add(failed, verify.Problem{Message: "the stored login cannot be read: " + err.Error()})
	} else if login.State == oauth.Ended {
		found = append(found, check{Subject: string(pin.Name), Status: failed, Message: "the login has ended", Run: commandFor(v, pin, "login")})
	}
	// Many variables are optional, so they are no news about a server that has started.
	unset := slices.DeleteFunc(slices.Clone(pin.Launch.Env), func(name string) bool { return v.Env().Get(name) != "" || slices.Contains(env.Unknown, name) })
	if len(unset) > 0 && !outcome.Connected {
		add(warned, verify.Problem{Message: fmt.Sprintf("the pin names %s, which neither this shell nor an editor's entry sets", strings.Join(unset, ", "))})
	}
	if len(found) == 0 {
		state := "starts, and says what is signed"
		if !outcome.Connected {
			state = "passes the checks that come before a start"
		}
		if len(env.Unknown) > 0 {
			state += "; to try one, set " + strings.Join(env.Unknown, ", ") + ", which only the editor knows"
		}
		found = append(found, check{Subject: string(pin.Name), Status: passed, Message: string(outcome.Version) + " " + state})
	}
	return found
}

// commandFor names the lockfile only where the command would not find it by itself.
func commandFor(v *verify.Verifier, pin lock.Pin, verb string) string {
	where := " --lock " + diff.ShellWord(pin.File)
	if pin.File == v.GlobalLockfile() {
		where = " --global"
	} else if near, _ := lock.Find("."); near == pin.File {
		where = ""
	}
	return "assay " + verb + " " + diff.ShellWord(string(pin.Name)) + where
}

// suggestCommand returns the command for a problem, where its message does not name a better step.
func suggestCommand(v *verify.Verifier, pin lock.Pin, p verify.Problem) string {
	command := func(verb string) string { return commandFor(v, pin, verb) }
	switch p.Code {
	case verify.NotAllowed:
		return command("allow")
	case verify.Blocked:
		return command("incident")
	case verify.Changed, verify.Added, verify.Duplicate:
		return command("verify") + "  # shows the difference"
	case verify.Revoked, verify.Quarantined:
		if pin.Follow {
			return command("incident")
		}
		return command("update")
	case verify.BadSignature, verify.WrongPublisher, verify.LaunchChanged, verify.Unfinished:
		return command("pin") + "  # shows what it would trust"
	case verify.Stale:
		return command("verify") + " --no-connect  # once the registry can be reached"
	case verify.Rollback, verify.Fork:
		return "assay audit  # and ask the registry's operator"
	case verify.Unapproved:
		if t, _ := v.Trust(); pin.Signer != nil && !slices.ContainsFunc(t.Registries, func(r verify.Registry) bool { return r.Origin == pin.Registry }) {
			return addTrust
		}
	}
	return ""
}
