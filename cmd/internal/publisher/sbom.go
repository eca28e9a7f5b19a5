package publisher

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify/sbom"
)

func sbomCommand(a *cli.App) *cobra.Command {
	var output string
	cmd := cli.Command("sbom (FILE | NAME@VERSION) [-o FILE]", cli.Args(1, 1),
		"Export the locked packages of a manifest or a release, as a CycloneDX SBOM")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		d, err := loadDocument(cmd.Context(), a, args[0])
		if err != nil {
			return err
		}
		if d.manifest == nil {
			return cli.Exitf(cli.Failed, "%s is a saved list, which has no code lock", args[0])
		}
		data, err := sbom.CycloneDX(d.manifest)
		if err != nil {
			return cli.Exit(cli.Failed, err)
		}
		if output != "-" {
			return cli.WriteFile(output, data, 0o644)
		}
		_, err = os.Stdout.Write(data)
		return err
	}
	cmd.Flags().StringVarP(&output, "output", "o", "-", "`file` to write, or - for standard output")
	a.LimitFlags(cmd.Flags())
	return cmd
}
