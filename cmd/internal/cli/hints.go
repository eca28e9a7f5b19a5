package cli

import (
	"slices"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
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
