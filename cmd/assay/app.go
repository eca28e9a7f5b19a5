package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const defaultTimeout = 30 * time.Second

// app holds the settings that several commands share.
type app struct {
	out                  *output
	home, config         string
	registry, apiToken   string
	timeout              verify.Age
	maxAge               verify.Age
	offline              bool
	limits               manifest.Limits
	scanRules            string
	lockfile             string
	global               bool
	keyFile, keyPassword string
	maxPages, maxMessage int
	protocol             string
	capabilities         []string
}

func (a *app) globalFlags(flags *pflag.FlagSet) {
	a.timeout = verify.Age(defaultTimeout)
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.home, "home", "", "`folder` for the client's trust and state (default: assay in the user's configuration folder)")
		f.StringVar(&a.config, "config", "", "configuration `file` (default: config.yaml in that folder)")
		f.StringVar(&a.registry, "registry", "", "the registry's `URL`")
		f.StringVar(&a.apiToken, "token", "", "API `token`; prefer ASSAY_TOKEN, which other users cannot see")
		f.Var(textFlag("duration", &a.timeout), "timeout", "limit on one call to the registry, or one connection to a server")
		f.BoolVar(&a.out.json, "json", false, "print the result as JSON")
	})
}

func (a *app) limitFlags(flags *pflag.FlagSet) {
	a.limits = manifest.Limits{}.WithDefaults()
	settings(flags, func(f *pflag.FlagSet) {
		f.Var((*positive)(&a.limits.Bytes), "max-manifest-bytes", "limit on a manifest's size")
		f.Var((*positive)(&a.limits.Definitions), "max-definitions", "limit on the definitions in a manifest")
		f.Var((*positive)(&a.limits.Depth), "max-depth", "limit on a manifest's nesting")
	})
}

func (a *app) verifier() (*verify.Verifier, error) {
	return verify.New(verify.Options{
		Home: a.home, Registry: a.registry, Token: a.apiToken, Offline: a.offline,
		MaxAge: a.maxAge, Timeout: time.Duration(a.timeout), Limits: a.limits,
	})
}

// client calls the registry that the settings name, or else the one that is trusted.
func (a *app) client() (client.Client, error) {
	c := client.Client{Endpoint: endpoint.Endpoint{URL: a.registry, Token: a.apiToken, Timeout: time.Duration(a.timeout)}}
	if c.URL != "" {
		return c, endpoint.CheckURL(c.URL)
	}
	_, t, err := a.trusted()
	if err != nil {
		return c, err
	}
	if len(t.Registries) != 1 || t.Registries[0].URL == "" {
		return c, hinted{errors.New("no registry is named"), "set ASSAY_REGISTRY to its URL, such as http://127.0.0.1:8080"}
	}
	c.URL = t.Registries[0].URL
	return c, nil
}

func (a *app) trusted() (*verify.Verifier, verify.Trust, error) {
	v, err := a.verifier()
	if err != nil {
		return nil, verify.Trust{}, err
	}
	t, err := v.Trust()
	return v, t, err
}
