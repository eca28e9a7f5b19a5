package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// LaunchFlags say how to reach a live server, and what to ask it.
type LaunchFlags struct {
	url                   string
	headers, env, Dynamic []string
}

func (l *LaunchFlags) Define(f *pflag.FlagSet) {
	f.StringVar(&l.url, "url", "", "`URL` of a Streamable HTTP server, in place of a command")
	f.StringArrayVar(&l.headers, "header", nil, "HTTP `header` with its value from the environment: 'Authorization: Bearer ${TOKEN}'")
	f.StringSliceVar(&l.env, "env", nil, "`name` of an environment variable that the command needs")
	f.StringSliceVar(&l.Dynamic, "dynamic", nil, "`resources`, if those are user data and so cannot be signed")
}

func (l *LaunchFlags) Launch(cmd *cobra.Command, args []string) (lock.Launch, error) {
	launch := lock.Launch{URL: l.url, Env: slices.Compact(slices.Sorted(slices.Values(l.env)))}
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		if launch.Command = args[dash:]; len(launch.Command) == 0 {
			return launch, UsageError(cmd, "no command follows --")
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

func (l *LaunchFlags) DynamicKinds() ([]manifest.Kind, error) {
	if len(l.Dynamic) == 0 {
		return nil, nil
	}
	if want := manifest.KindResource.List(); slices.ContainsFunc(l.Dynamic, func(list string) bool { return list != want }) {
		return nil, fmt.Errorf("--dynamic takes only %q", want)
	}
	return []manifest.Kind{manifest.KindResource}, nil
}

// WorkingDir returns the folder to record for a command that was typed here, and will be run from
// beside the lockfile. It is empty unless the command names a relative path.
func WorkingDir(command []string, lockfile string) (string, error) {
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
