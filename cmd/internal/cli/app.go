// Package cli holds what all commands share: settings, output, prompts and the exit status.
//
// A command gets an [App], defines its flags with the App's methods, and prints its result with [Print]. All text that
// goes through this package has its invisible characters spelled out. The package makes no security decision.
package cli

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/scan"
)

const DefaultTimeout = 30 * time.Second

// App holds the settings that several commands share.
type App struct {
	Build build
	// SettingNames returns the names of the settings of all commands.
	SettingNames         func() []string
	Out                  *Output
	Home, Config         string
	Registry, apiToken   string
	Timeout              verify.Age
	maxAge               verify.Age
	Offline              bool
	Limits               manifest.Limits
	scanRules            string
	Lockfile             string
	Global               bool
	KeyFile, KeyPassword string
	MaxPages, MaxMessage int
	Protocol             string
	Capabilities         []string
}

func (a *App) GlobalFlags(flags *pflag.FlagSet) {
	a.Timeout = verify.Age(DefaultTimeout)
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.Home, "home", "", "`folder` for the client's trust and state (default: assay in the user's configuration folder)")
		f.StringVar(&a.Config, "config", "", "configuration `file` (default: config.yaml in that folder)")
		f.StringVar(&a.Registry, "registry", "", "the registry's `URL`")
		f.StringVar(&a.apiToken, "token", "", "API `token`; prefer ASSAY_TOKEN, which other users cannot see")
		f.Var(TextFlag("duration", &a.Timeout), "timeout", "limit on one call to the registry, or one connection to a server")
		f.BoolVar(&a.Out.JSON, "json", false, "print the result as JSON")
	})
}

func (a *App) LimitFlags(flags *pflag.FlagSet) {
	a.Limits = manifest.Limits{}.WithDefaults()
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.Var((*Positive)(&a.Limits.Bytes), "max-manifest-bytes", "limit on a manifest's size")
		f.Var((*Positive)(&a.Limits.Definitions), "max-definitions", "limit on the definitions in a manifest")
		f.Var((*Positive)(&a.Limits.Depth), "max-depth", "limit on a manifest's nesting")
	})
}

func (a *App) Verifier() (*verify.Verifier, error) {
	return verify.New(verify.Options{
		Home: a.Home, Registry: a.Registry, Token: a.apiToken, Offline: a.Offline,
		MaxAge: a.maxAge, Timeout: time.Duration(a.Timeout), Limits: a.Limits,
	})
}

// Client calls the registry that the settings name, or else the one that is trusted.
func (a *App) Client() (client.Client, error) {
	c := client.Client{Endpoint: endpoint.Endpoint{URL: a.Registry, Token: a.apiToken, Timeout: time.Duration(a.Timeout)}}
	if c.URL != "" {
		return c, endpoint.CheckURL(c.URL)
	}
	_, t, err := a.Trusted()
	if err != nil {
		return c, err
	}
	if len(t.Registries) != 1 || t.Registries[0].URL == "" {
		return c, WithHint(errors.New("no registry is named"), "set ASSAY_REGISTRY to its URL, such as http://127.0.0.1:8080")
	}
	c.URL = t.Registries[0].URL
	return c, nil
}

func (a *App) Trusted() (*verify.Verifier, verify.Trust, error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, verify.Trust{}, err
	}
	t, err := v.Trust()
	return v, t, err
}

func (a *App) StatusFlags(flags *pflag.FlagSet) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&a.Offline, "offline", false, "rely on the last status instead of asking the registry")
		f.Var(TextFlag("duration", &a.maxAge), "max-age", "a shorter max_age than the trust's")
	})
}

func (a *App) ListingFlags(flags *pflag.FlagSet) {
	a.WireFlags(flags)
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.Protocol, "protocol", "", "speak only this `revision` of MCP, such as 2025-11-25 (default: both eras)")
		f.StringSliceVar(&a.Capabilities, "client-capabilities", nil, "`names` to declare to the server: roots, sampling, elicitation")
	})
}

func (a *App) WireFlags(flags *pflag.FlagSet) {
	a.LimitFlags(flags)
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.Var((*Positive)(&a.MaxPages), "max-pages", "limit on the pages of one list (default 1000)")
		f.Var((*Positive)(&a.MaxMessage), "max-message-bytes", "limit on one JSON-RPC message (default 33554432)")
	})
}

func (a *App) CaptureOptions(dynamic []manifest.Kind) (capture.Options, error) {
	o := capture.Options{
		Protocol: a.Protocol, Capabilities: a.Capabilities, Dynamic: dynamic, Timeout: time.Duration(a.Timeout),
		Limits: a.Limits, MaxPages: a.MaxPages, MaxMessageBytes: a.MaxMessage, Warn: Warn,
	}
	// Without a home there is no login, and a capture needs nothing else from one.
	if v, err := verify.New(verify.Options{Home: a.Home}); err == nil {
		o.Logins = v.Logins()
	}
	return o, o.Check()
}

func (a *App) ScanFlags(flags *pflag.FlagSet) {
	DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.scanRules, "scan-rules", "", "YAML `file` that adds rules to the scanner and sets severities")
	})
}

// ScanOptions reads the file that [app.scanFlags] names, if any.
func (a *App) ScanOptions() (o scan.Options, err error) {
	if a.scanRules != "" {
		o.Rules, err = ParseFile(a.scanRules, MaxSmallFile, scan.ParseRules)
	}
	return o, err
}

func (a *App) Resolve(ctx context.Context, ref manifest.Ref) (*verify.Release, error) {
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	return v.Resolve(ctx, ref)
}

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func ThisBuild(version string) build {
	b := build{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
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

func (b build) String() string { return "assay " + b.Version + " " + b.Platform + " " + b.Go }
