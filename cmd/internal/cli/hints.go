package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
)

// TrustCommand is the command with which a user trusts a registry.
const TrustCommand = "assay trust add URL --fingerprint FP  # both from the registry's operator"

// OwnCommand ends a command that makes an unsigned pin, whose launch only the user knows.
const OwnCommand = " -- COMMAND  # with the server's own command, or with --url URL"

// PinCommand returns a command for a pin. It names the lockfile only if the command would not find it.
func PinCommand(v *verify.Verifier, pin lock.Pin, verb string) string {
	where := " --lock " + diff.ShellWord(pin.File)
	if pin.File == v.GlobalLockfile() {
		where = " --global"
	} else if near, _ := lock.Find("."); near == pin.File {
		where = ""
	}
	return "assay " + verb + " " + diff.ShellWord(string(pin.Name)) + where
}

// NextCommand returns the command that helps with a pin's problem, or "" if the problem's own message says what to do.
func NextCommand(v *verify.Verifier, pin lock.Pin, code verify.Code) string {
	command := func(verb string) string { return PinCommand(v, pin, verb) }
	switch code {
	case verify.NotAllowed:
		return command("allow")
	case verify.Blocked:
		return command("incident")
	case verify.Changed, verify.Added, verify.Duplicate:
		if _, err := v.Watch(pin); err != nil {
			return repinCommand(v, pin, code)
		}
		return command("verify") + "  # shows the difference"
	case verify.Revoked, verify.Quarantined:
		if pin.Follow {
			return command("incident")
		}
		return command("update")
	case verify.LaunchChanged:
		if p, _ := v.Pinner().ProposeAllow(pin); p != nil {
			return command("allow")
		}
		return repinCommand(v, pin, code)
	case verify.BadSignature, verify.WrongPublisher, verify.Unfinished:
		return repinCommand(v, pin, code)
	case verify.Stale:
		return command("verify") + " --no-connect  # once the registry can be reached"
	case verify.Rollback, verify.Fork:
		return "assay audit --ledger-only  # and ask the registry's operator"
	case verify.Unapproved:
		t, _ := v.Trust()
		trusted := slices.ContainsFunc(t.Registries, func(r verify.Registry) bool { return r.Origin == pin.Registry })
		if pin.Signer != nil && !trusted {
			return TrustCommand
		}
	}
	return ""
}

// repinCommand returns the command that replaces a broken pin. "assay pin" keeps the old launch only if the user has
// allowed it, and a broken pin cannot be allowed, so the command must otherwise say where the launch comes from.
func repinCommand(v *verify.Verifier, pin lock.Pin, code verify.Code) string {
	command := PinCommand(v, pin, "pin")
	keepsLaunch := code != verify.LaunchChanged && v.IsAllowed(pin)
	if pin.Signer == nil {
		command += " --unsigned"
	} else if pin.Follow && !keepsLaunch {
		command += " --follow"
	}
	if code == verify.WrongPublisher {
		command += " --new-publisher"
	}
	switch {
	case keepsLaunch:
	case pin.Signer == nil:
		return command + OwnCommand
	default:
		command += " --signed-launch"
	}
	return command + "  # shows what it would trust"
}

const unreachableHint = "check ASSAY_REGISTRY and that the registry is up, then try again"

var refusalHints = map[model.Code]string{
	model.Unauthenticated:     `set ASSAY_TOKEN or run "assay signin"; the data folder has admin.token`,
	model.UnknownPublisher:    `ask to be enrolled with "assay publisher request ID --key KEY --namespace NS"`,
	model.UnreviewedPublisher: `an admin approves it with "assay publisher approve ID"`,
	model.WrongNamespace:      `an admin grants a namespace with "assay publisher add ID --key PUB --namespace NS"`,
	model.NeedsWaiver:         `read them with "assay review show", then approve with --waive REASON`,
	model.DeniedName:          `"assay allowlist export" shows the entries`,
	model.Corrupt:             `"assay audit" lists the damage`,
}

// ProblemHint returns the next step for a failed check, or "" if there is none.
func ProblemHint(p verify.Problem) string {
	switch p.Code {
	case verify.Changed, verify.Added:
		if p.Diff != nil {
			return "do not use the server until you have read the change; " +
				`if it is intended, run "assay pin" on a release that contains it`
		}
	case verify.Blocked:
		return `"assay incident NAME" shows the change; if it is intended, "assay pin" lifts the block`
	case verify.CodeChanged:
		if errors.Is(&p, codelock.ErrEdited) {
			return `find out what has changed the files; "assay doctor" then installs the locked code again`
		}
	case verify.Unconfined:
		return `to run a server with all your rights, capture it with --no-sandbox; for a pin, see "assay trust list"`
	case verify.NotAllowed:
		return `"assay allow" shows the pin and allows it; in CI, use --allow-exec`
	case verify.Revoked, verify.Quarantined:
		return fmt.Sprintf("%q shows the newest approved version, if there is one", "assay resolve "+p.Name)
	case verify.Rollback, verify.Fork:
		return "the registry was restored from a backup, or is being impersonated; ask its operator"
	case verify.Unreachable:
		if errors.Is(&p, endpoint.ErrUnreachable) {
			return unreachableHint + `; "assay verify --offline" uses the last stored status`
		}
	}
	return ""
}
