package setup

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

func exportAllowlistCommand(a *cli.App) *cobra.Command {
	var editor, file string
	var pinnedOnly bool
	cmd := &cobra.Command{
		Use:   "allowlist [NAME…]",
		Short: "Print managed settings that allow only the guards of the catalog's servers",
		Long: `Without a NAME it lists every server that has an approved release. Deploy it with
the file from "assay export trust", or a lockfile decides what each guard runs.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := editors.ParseEditor(editor)
			if err != nil {
				return cli.UsageError(cmd, "%v", err)
			}
			names, err := allowedNames(a, cmd, args, pinnedOnly || a.Global || cmd.Flags().Changed("lock"))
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
				written := struct {
					File    string          `json:"file"`
					Servers []manifest.Name `json:"servers"`
				}{file, names}
				return cli.Print(a.Out, written, func() { a.Out.Line("%s allows %s", file, cli.Plural(len(names), "server")) })
			}
			data, err := f.Bytes()
			if err == nil {
				_, err = os.Stdout.Write(data)
			}
			return err
		},
	}
	f := cmd.Flags()
	f.StringVar(&editor, "editor", string(editors.ClaudeCode), "the `editor`: claude-code, copilot or vscode")
	f.StringVarP(&file, "output", "o", "", "put the list in this `file`, and keep its other settings")
	f.BoolVar(&pinnedOnly, "pinned", false, "list the lockfile's servers, instead of the catalog's")
	a.LockFlag(f)
	return cmd
}

func allowedNames(a *cli.App, cmd *cobra.Command, args []string, pinnedOnly bool) (names []manifest.Name, err error) {
	if pinnedOnly {
		_, pins, err := a.Pins(args)
		for _, pin := range pins {
			names = append(names, pin.Name)
		}
		return names, err
	}
	c, err := a.Client()
	if err != nil {
		return nil, cli.WithHint(err, "set ASSAY_REGISTRY to its URL, or list a lockfile's servers with --pinned")
	}
	records, err := editors.Catalog(cmd.Context(), c.Endpoint)
	if err != nil {
		return nil, err
	}
	approved := map[string]manifest.Name{}
	for _, r := range records {
		if _, err := editors.Argv(r.Name); err != nil {
			cli.Warn(err.Error())
		} else if !r.Withdrawn {
			approved[r.Name.Lower()], names = r.Name, append(names, r.Name)
		}
	}
	if len(args) > 0 {
		names = nil
	}
	for _, arg := range args {
		name, ok := approved[manifest.Name(arg).Lower()]
		if !ok {
			return nil, cli.Exit(cli.Failed, fmt.Errorf("the catalog has no approved server %.200q", arg))
		}
		names = append(names, name)
	}
	return names, nil
}

func exportTrustCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "trust",
		Short: "Print the machine-wide trust file that goes with the allowlist",
		Long: `It limits a machine to the registries that you trust, to signed pins, and to
launches that the signature binds.`,
		Args: cli.Args(0, 0),
		RunE: func(*cobra.Command, []string) error {
			_, t, err := a.Trusted()
			if err != nil {
				return err
			}
			if len(t.Registries) == 0 {
				return cli.WithHint(errors.New("no registry is trusted here"), `run "assay trust add trust.json" first`)
			}
			t.AllowUnsigned, t.BoundLaunches = new(false), true
			a.Out.JSON = true
			return cli.Print(a.Out, machineTrust{"application/vnd.assay.client-trust.v1+json", t}, nil)
		},
	}
}

type machineTrust struct {
	MediaType string `json:"mediaType"`
	verify.Trust
}
