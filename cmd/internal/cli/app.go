// Package cli holds what all commands share: settings, input files, output, prompts and the exit status.
//
// A command gets an [App], defines its flags with the App's methods, and prints its result with [Print].
// Lines, tables and errors have their invisible characters spelled out. The package makes no security decision.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/scan"
)

// DefaultTimeout is the default of --timeout.
const DefaultTimeout = 30 * time.Second

// An App holds the settings that several commands share.
type App struct {
	Out   *Output
	Build Build
	// Root is the top command. Its tree says which keys a configuration file may have.
	Root *cobra.Command
	// Dir stands in for the working folder, and Variables override the process's ASSAY_* variables.
	// They are set only to read the settings as another process would.
	Dir       string
	Variables map[string]string

	Home, Config, Registry string
	Timeout                verify.Age
	Offline                bool
	Limits                 manifest.Limits
	Lockfile               string
	Global                 bool
	MaxPages, MaxMessage   int
	Protocol               string
	Capabilities           []string

	token, scanRules string
	maxAge           verify.Age
}

// GlobalFlags defines the flags that every command has.
func (a *App) GlobalFlags(flags *pflag.FlagSet) {
	a.Timeout = verify.Age(DefaultTimeout)
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.Home, "home", "", "`folder` for trust and state (default: assay in your configuration folder)")
		f.StringVar(&a.Config, "config", "", "configuration `file` (default: config.yaml in the --home folder)")
		f.StringVar(&a.Registry, "registry", "", "`URL` of the registry")
		f.StringVar(&a.token, "token", "", "API `token`; prefer ASSAY_TOKEN, which other users cannot see")
		f.Var(TextFlag("duration", &a.Timeout), "timeout", "time limit for one registry call or server connection")
		f.BoolVar(&a.Out.JSON, "json", false, "print the result as JSON")
	})
}

// LimitFlags defines the limits on a manifest.
func (a *App) LimitFlags(flags *pflag.FlagSet) {
	a.Limits = manifest.Limits{}.WithDefaults()
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.Var((*Positive)(&a.Limits.Bytes), "max-manifest-bytes", "maximum size of a manifest")
		f.Var((*Positive)(&a.Limits.Definitions), "max-definitions", "maximum number of definitions in a manifest")
		f.Var((*Positive)(&a.Limits.Depth), "max-depth", "maximum nesting depth of a manifest")
	})
}

// MessageFlags defines the limits on what a server sends, including those of [App.LimitFlags].
func (a *App) MessageFlags(flags *pflag.FlagSet) {
	a.LimitFlags(flags)
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.Var((*Positive)(&a.MaxPages), "max-pages", "maximum number of pages in one list (default 1000)")
		f.Var((*Positive)(&a.MaxMessage), "max-message-bytes", "maximum size of a JSON-RPC message (default 33554432)")
	})
}

// ListingFlags defines the flags that [App.CaptureOptions] uses, including those of [App.MessageFlags].
func (a *App) ListingFlags(flags *pflag.FlagSet) {
	a.MessageFlags(flags)
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.Protocol, "protocol", "",
			"use only this `revision` of MCP, such as 2025-11-25 (default: both 2026-07-28 and an older one)")
		f.StringSliceVar(&a.Capabilities, "client-capabilities", nil,
			"list only for a client with these `capabilities`: roots, sampling, elicitation, apps, or none")
	})
}

// StatusFlags defines the flags that say how recent the registry's status must be.
func (a *App) StatusFlags(flags *pflag.FlagSet) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&a.Offline, "offline", false, "use the last stored status instead of asking the registry")
		f.Var(TextFlag("duration", &a.maxAge), "max-age",
			"refuse a status older than this; it can only shorten max_age")
	})
}

// ScanFlags defines the flag that [App.ScanOptions] uses.
func (a *App) ScanFlags(flags *pflag.FlagSet) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.scanRules, "scan-rules", "", "YAML `file` that adds scanner rules and changes severities")
	})
}

// ScanOptions reads the file of scanner rules, if one is named.
func (a *App) ScanOptions() (o scan.Options, err error) {
	if a.scanRules != "" {
		o.Rules, err = ParseFile(a.scanRules, MaxSmallFile, scan.ParseRules)
	}
	return o, err
}

// CaptureOptions returns the options for listing a server's definitions.
func (a *App) CaptureOptions(dynamic []manifest.Kind) (capture.Options, error) {
	o := capture.Options{
		Protocol: a.Protocol, Capabilities: a.Capabilities, Dynamic: dynamic, Timeout: time.Duration(a.Timeout),
		Limits: a.Limits, MaxPages: a.MaxPages, MaxMessageBytes: a.MaxMessage, Warn: Warn,
	}
	// A capture needs the home folder only for logins, so it also works without one.
	if v, err := verify.New(verify.Options{Home: a.Home}); err == nil {
		o.Logins = v.Logins()
	}
	return o, o.Check()
}

// Verifier returns a verifier with these settings.
func (a *App) Verifier() (*verify.Verifier, error) {
	return verify.New(verify.Options{
		Home: a.Home, Registry: a.Registry, Token: a.token, Offline: a.Offline,
		MaxAge: a.maxAge, Timeout: time.Duration(a.Timeout), Limits: a.Limits, Progress: Progress,
	})
}

// Trust returns the trust settings that are in force.
func (a *App) Trust() (verify.Trust, error) {
	v, err := a.Verifier()
	if err != nil {
		return verify.Trust{}, err
	}
	return v.Trust()
}

// Resolve fetches a release from the registry and verifies it.
func (a *App) Resolve(ctx context.Context, ref manifest.Ref) (*verify.Release, error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	return v.Resolve(ctx, ref)
}

// Client returns a client for the registry that the settings name, or else for the only trusted one. Without a token
// in the settings, it has that of the user's sign-in.
func (a *App) Client() (client.Client, error) {
	c, err := a.configuredClient()
	host, _ := os.Hostname() // The other parts still tell most people apart.
	c.Machine = manifest.Sum(fmt.Appendln(nil, host, UserName(), a.Home)).Hex()
	if v, noHome := a.Verifier(); err == nil && noHome == nil && c.Token == "" {
		c.Endpoint = v.SignIns().WithToken(context.Background(), c.Endpoint)
	}
	return c, err
}

func (a *App) configuredClient() (client.Client, error) {
	c := client.Client{Endpoint: endpoint.Endpoint{URL: a.Registry, Token: a.token, Timeout: time.Duration(a.Timeout)}}
	if c.URL != "" {
		return c, endpoint.CheckURL(c.URL)
	}
	t, err := a.Trust()
	if err != nil {
		return c, err
	}
	if len(t.Registries) != 1 || t.Registries[0].URL == "" {
		const hint = "set ASSAY_REGISTRY to its URL, such as http://127.0.0.1:8080"
		return c, WithHint(errors.New("no registry is named"), hint)
	}
	c.URL = t.Registries[0].URL
	return c, nil
}

// A Build describes the running program.
type Build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// ThisBuild describes the running program. If version is empty, the Go module's version is used.
func ThisBuild(version string) Build {
	b := Build{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func (b Build) String() string { return "assay " + b.Version + " " + b.Platform + " " + b.Go }
