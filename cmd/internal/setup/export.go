package setup

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
)

func exportAllowlistCommand(a *cli.App) *cobra.Command {
	type written struct {
		File    string          `json:"file"`
		Servers []manifest.Name `json:"servers"`
	}
	var editor, file string
	var pinnedOnly bool
	cmd := cli.Command("allowlist [NAME…]", nil,
		`Print managed settings that allow only guarded servers from the catalog

Without a NAME it lists every server that has an approved release. Deploy it
together with the file from "assay export trust". Otherwise any lockfile can
decide what a guard runs.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		e, err := editors.ParseEditor(editor)
		if err != nil {
			return cli.UsageError(cmd, "%v", err)
		}
		var names []manifest.Name
		if pinnedOnly || a.Global || cmd.Flags().Changed("lock") {
			names, err = pinnedNames(a, args)
		} else {
			names, err = approvedNames(cmd.Context(), a, args)
		}
		if err != nil {
			return err
		}
		f, err := editors.Allowlist(e, names, file)
		if err != nil {
			return err
		}
		if len(names) == 0 {
			cli.Warn("the catalog has no approved server, so these settings allow none")
		}
		if file != "" {
			if err := f.WriteManaged(); err != nil {
				return err
			}
			return cli.PrintLine(a.Out, written{file, names}, "%s allows %s", file, cli.Plural(len(names), "server"))
		}
		data, err := f.Bytes()
		if err == nil {
			_, err = os.Stdout.Write(data)
		}
		return err
	}
	f := cmd.Flags()
	f.StringVar(&editor, "editor", string(editors.ClaudeCode), "`editor` to write for: "+editors.AllowlistNames)
	f.StringVarP(&file, "output", "o", "", "put the list in this `file`, and keep its other settings")
	f.BoolVar(&pinnedOnly, "pinned", false, "list the servers in the lockfile instead of those in the catalog")
	a.LockFlags(f)
	return cmd
}

func pinnedNames(a *cli.App, args []string) (names []manifest.Name, err error) {
	_, pins, err := a.Pins(args)
	for _, pin := range pins {
		names = append(names, pin.Name)
	}
	return names, err
}

// approvedNames returns the catalog's spelling of each argument, or all approved names if there are no arguments.
func approvedNames(ctx context.Context, a *cli.App, args []string) (names []manifest.Name, err error) {
	c, err := a.Client()
	if err != nil {
		return nil, cli.WithHint(err, "set ASSAY_REGISTRY to its URL, or list a lockfile's servers with --pinned")
	}
	records, err := c.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		if _, err := editors.Argv(r.Name); err != nil {
			cli.Warn(err.Error())
		} else if !r.Withdrawn {
			names = append(names, r.Name)
		}
	}
	if len(args) == 0 {
		return names, nil
	}
	approved := map[string]manifest.Name{}
	for _, name := range names {
		approved[name.Lower()] = name
	}
	return cli.ParseEach(args, func(arg string) (manifest.Name, error) {
		if name, ok := approved[manifest.Name(arg).Lower()]; ok {
			return name, nil
		}
		return "", cli.Exitf(cli.Failed, "the catalog has no approved server %.200q", arg)
	})
}

func exportTrustCommand(a *cli.App) *cobra.Command {
	cmd := cli.Command("trust", cli.Args(0, 0), `Print the machine-wide trust file that goes with the allowlist

It limits a machine to the registries that you trust, to signed pins, and to the
commands and URLs that the signed manifests declare.`)
	cmd.RunE = func(*cobra.Command, []string) error {
		t, err := a.Trust()
		if err != nil {
			return err
		}
		if len(t.Registries) == 0 {
			return cli.WithHint(errors.New("no registry is trusted here"), `run "assay trust add trust.json" first`)
		}
		for _, r := range t.Registries {
			if r.URL == "" {
				cli.Warn(fmt.Sprintf("%s has no url, so users could keep their machines from asking it; "+
					`run "assay trust add" again with --registry`, r.Origin))
			}
		}
		t.AllowUnsigned, t.BoundLaunches = new(false), true
		file, err := t.Encode()
		if err != nil {
			return err
		}
		a.Out.JSON = true
		return cli.Print(a.Out, jsontext.Value(file), nil)
	}
	return cmd
}
