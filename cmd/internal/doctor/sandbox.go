package doctor

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/secret"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// denialAge is how long a denial is still worth a warning.
const denialAge = 7 * 24 * time.Hour

// checkSandbox adds a line only if this machine cannot confine a server. Each pin that needs that fails by itself.
func (d *doctor) checkSandbox(ctx context.Context) {
	if err := sandbox.Check(ctx); err != nil {
		d.add(warning, "sandbox", err.Error(), "").Code = verify.Unconfined
	}
}

// checkDenials returns a warning for each thing that guards have lately denied a confined server, unless it has been
// granted since.
func checkDenials(v *verify.Verifier, pin lock.Pin, release *verify.Release) (found []check) {
	if release == nil || release.Permissions() == nil {
		return nil
	}
	denials, err := telemetry.Denials(v.Home(), v.Env().Get("ASSAY_EVENT_LOG"), pin)
	if err != nil {
		return []check{{Status: warning, Message: "what the sandbox has denied is not known: " + err.Error()}}
	}
	for _, e := range denials {
		if time.Since(e.Time) > denialAge || isGranted(e, release.Permissions()) {
			continue
		}
		c := check{Status: warning, Code: e.Code, Message: e.Reason}
		if e.Grant != "" {
			c.Run = cli.PinCommand(v, pin, "pin") + " " + e.Grant
			if strings.HasPrefix(e.Grant, "--env ") {
				c.Run += heldVariableFlags(pin.Launch, release.Permissions(), denials)
			}
			if pin.Signer == nil {
				c.Run += " --unsigned"
			}
			c.Run += "  # only if the server should have that"
		}
		found = append(found, c)
	}
	return found
}

// heldVariableFlags names again the variables that the server already holds, because --env replaces a pin's list.
func heldVariableFlags(l lock.Launch, p *manifest.Permissions, denials []telemetry.Event) (flags string) {
	for _, name := range l.Env {
		wasDenied := slices.ContainsFunc(denials, func(e telemetry.Event) bool { return e.Name == name })
		if slices.Contains(p.Exposed, name) || !wasDenied && !secret.IsName(name) && !p.IsSecret(name) {
			flags += " --env " + diff.ShellWord(name)
		}
	}
	return flags
}

func isGranted(e telemetry.Event, p *manifest.Permissions) bool {
	holds := func(f manifest.Folder) bool {
		dir := filepath.FromSlash(string(f))
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(filepath.Dir(e.Lockfile), dir)
		}
		rest, err := filepath.Rel(dir, e.Name)
		return err == nil && filepath.IsLocal(rest)
	}
	switch kind := sandbox.Kind(e.Method); {
	case e.Grant == "":
		return false
	case kind == sandbox.Host:
		h, err := manifest.ParseHost(e.Name)
		return err == nil && p.Reaches(h)
	case kind == sandbox.Credential:
		isNamed := func(s manifest.Secret) bool {
			return e.Name == s.Variable || e.Name == s.Variable+"="+s.Host.String()
		}
		return slices.ContainsFunc(p.Secrets, isNamed) || slices.Contains(p.Exposed, e.Name)
	default:
		return slices.ContainsFunc(p.Write, holds) || kind == sandbox.Read && slices.ContainsFunc(p.Read, holds)
	}
}
