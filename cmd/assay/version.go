package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set when a release is linked.
var version string

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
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

func (a *app) version() *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Print this program's version", Args: count(0, 0), RunE: func(*cobra.Command, []string) error {
		b := thisBuild()
		return result(a.out, b, func() { a.out.line("%s", b) })
	}}
}
