package publisher

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/curate"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// sandboxFlags say how a server is confined. The commands import and capture share them.
type sandboxFlags struct {
	cli.GrantFlags
	noSandbox bool
}

func (s *sandboxFlags) defineSandbox(f *pflag.FlagSet) {
	s.DefineGrants(f)
	defineNoSandbox(f, &s.noSandbox)
}

func defineNoSandbox(flags *pflag.FlagSet, off *bool) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(off, "no-sandbox", false, "capture with all your rights, also for install scripts")
	})
}

// confinement reads the flags, and adds the variables of the secrets to the launch.
func (s *sandboxFlags) confinement(l *lock.Launch) (c curate.Confinement, err error) {
	c.Off = s.noSandbox
	if c.Grants, err = s.Grants(""); c.Grants == nil || err != nil {
		return c, err
	}
	if l.URL != "" {
		return c, errors.New("only a server that is started by a command can be confined")
	}
	here, err := os.Getwd()
	for _, folders := range [][]manifest.Folder{c.Grants.Read, c.Grants.Write} {
		if i := slices.Index(folders, manifest.Folder(filepath.Clean(here))); i >= 0 {
			folders[i] = manifest.Project
		}
	}
	for _, secret := range c.Grants.Secrets {
		l.Env = append(l.Env, secret.Variable)
	}
	l.Env = slices.Compact(slices.Sorted(slices.Values(l.Env)))
	return c, err
}
