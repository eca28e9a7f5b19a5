package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

// launchFlags say how to reach a live server, and what to ask it.
type launchFlags struct {
	url                   string
	headers, env, dynamic []string
}

func (l *launchFlags) add(f *pflag.FlagSet) {
	f.StringVar(&l.url, "url", "", "`URL` of a Streamable HTTP server, in place of a command")
	f.StringArrayVar(&l.headers, "header", nil, "HTTP `header` with its value from the environment: 'Authorization: Bearer ${TOKEN}'")
	f.StringSliceVar(&l.env, "env", nil, "`name` of an environment variable that the command needs")
	f.StringSliceVar(&l.dynamic, "dynamic", nil, "`resources`, if those are user data and so cannot be signed")
}

func (l *launchFlags) launch(cmd *cobra.Command, args []string) (lock.Launch, error) {
	launch := lock.Launch{URL: l.url, Env: slices.Compact(slices.Sorted(slices.Values(l.env)))}
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		if launch.Command = args[dash:]; len(launch.Command) == 0 {
			return launch, usage(cmd, "no command follows --")
		}
	}
	for _, text := range l.headers {
		h, err := lock.ParseHeader(text)
		if err != nil {
			return launch, err
		}
		launch.Headers = append(launch.Headers, h)
	}
	return launch, nil
}

func (l *launchFlags) dynamicKinds() ([]manifest.Kind, error) {
	if len(l.dynamic) == 0 {
		return nil, nil
	}
	if want := manifest.KindResource.List(); slices.ContainsFunc(l.dynamic, func(list string) bool { return list != want }) {
		return nil, fmt.Errorf("--dynamic takes only %q", want)
	}
	return []manifest.Kind{manifest.KindResource}, nil
}

// workingDir returns the folder to record for a command that was typed here, and will be run from
// beside the lockfile. It is empty unless the command names a relative path.
func workingDir(command []string, lockfile string) (string, error) {
	relative := slices.ContainsFunc(command, func(word string) bool {
		if _, value, found := strings.Cut(word, "="); found {
			word = value
		}
		_, err := os.Stat(word)
		return err == nil && !filepath.IsAbs(word)
	})
	if !relative {
		return "", nil
	}
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	if lockfile, err = filepath.Abs(lockfile); err != nil {
		return "", err
	}
	dir, err := filepath.Rel(filepath.Dir(lockfile), here)
	if dir == "." {
		dir = ""
	}
	return filepath.ToSlash(dir), err
}

func (a *app) listingFlags(flags *pflag.FlagSet) {
	a.wireFlags(flags)
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.protocol, "protocol", "", "speak only this `revision` of MCP, such as 2025-11-25 (default: both eras)")
		f.StringSliceVar(&a.capabilities, "client-capabilities", nil, "`names` to declare to the server: roots, sampling, elicitation")
	})
}

func (a *app) wireFlags(flags *pflag.FlagSet) {
	a.limitFlags(flags)
	settings(flags, func(f *pflag.FlagSet) {
		f.Var((*positive)(&a.maxPages), "max-pages", "limit on the pages of one list (default 1000)")
		f.Var((*positive)(&a.maxMessage), "max-message-bytes", "limit on one JSON-RPC message (default 33554432)")
	})
}

func (a *app) captureOptions(dynamic []manifest.Kind) (capture.Options, error) {
	o := capture.Options{
		Protocol: a.protocol, Capabilities: a.capabilities, Dynamic: dynamic, Timeout: time.Duration(a.timeout),
		Limits: a.limits, MaxPages: a.maxPages, MaxMessageBytes: a.maxMessage, Warn: warn,
	}
	// Without a home there is no login, and a capture needs nothing else from one.
	if v, err := verify.New(verify.Options{Home: a.home}); err == nil {
		o.Logins = v.Logins()
	}
	return o, o.Check()
}
