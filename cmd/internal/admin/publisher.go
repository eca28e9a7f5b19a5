package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

func publisherCommand(a *cli.App) *cobra.Command {
	return cli.Group("publisher", "Enrol, change and block publishers",
		publisherRequestCommand(a), publisherAddCommand(a), publisherApproveCommand(a), publisherSetCommand(a), publisherRetireCommand(a), publisherBlockCommand(a), publisherListCommand(a))
}

// commandWithPublisherID returns a command whose one argument is a publisher's id.
func commandWithPublisherID(use, short string, run func(*cobra.Command, ledger.PublisherID) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cli.Args(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		id, err := ledger.ParsePublisherID(args[0])
		if err != nil {
			return err
		}
		return run(cmd, id)
	}}
}

func parseNamespaces(texts []string) ([]ledger.Namespace, error) {
	namespaces := make([]ledger.Namespace, len(texts))
	for i, text := range texts {
		if err := namespaces[i].UnmarshalText([]byte(text)); err != nil {
			return nil, err
		}
	}
	return namespaces, nil
}

const (
	namespaceHelp  = "a `namespace` to publish in, such as com.acme; may be repeated"
	maintainerHelp = "a `person` who may approve neither this publisher nor its releases; may be repeated"
	curatorHelp    = "let it publish third parties' servers, in namespaces that nobody holds"
)

func publisherRequestCommand(a *cli.App) *cobra.Command {
	var texts []string
	var k signer.KeylessFlags
	cmd := commandWithPublisherID("request ID (--key KEY | --keyless) --namespace NS", "Ask to be enrolled, as the publisher", func(cmd *cobra.Command, id ledger.PublisherID) error {
		if a.KeyFile == "" && !k.On || k.On && cmd.Flags().Changed("key") || len(texts) == 0 {
			return cli.UsageError(cmd, "--key and --namespace are required, or --keyless in place of --key")
		}
		namespaces, err := parseNamespaces(texts)
		if err != nil {
			return err
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (none model.PublisherInfo, err error) {
			anchor, err := c.Anchor(ctx)
			if err != nil {
				return none, err
			}
			s, err := signer.New(ctx, a, k)
			if err != nil {
				return none, err
			}
			signed, err := ledger.Enrolment{Origin: anchor.Origin, Signer: ledger.Signer{Publisher: id}, Namespaces: namespaces}.SignAs(s.Identity, s.Sign)
			if err != nil {
				return none, err
			}
			return c.RequestPublisher(ctx, signed)
		}, func(p model.PublisherInfo) {
			if showPublishers(a.Out, p); p.State == ledger.PublisherUnreviewed {
				cli.Notice("Tell an admin the key's fingerprint, or the identity, by another way; they run \"assay publisher approve %s\".", p.ID)
			}
		})
	})
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	signer.SigningFlags(a, cmd.Flags())
	k.Define(cmd.Flags())
	return cmd
}

func publisherAddCommand(a *cli.App) *cobra.Command {
	var g model.Grant
	var who signer.IdentityFlags
	var texts []string
	cmd := commandWithPublisherID("add ID (--key PUB | --issuer URL (--subject S | --repository URL --workflow PATH)) (--namespace NS | --curator)", "Enrol a publisher at once, or give one another identity or namespace", func(cmd *cobra.Command, id ledger.PublisherID) (err error) {
		if g.Publisher = id; !who.Given() {
			return cli.UsageError(cmd, "--key or --issuer is required")
		}
		if g.Namespaces, err = parseNamespaces(texts); err != nil {
			return err
		}
		if g.Identity, err = who.Identity(cmd); err != nil {
			return err
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.AddPublisher(ctx, g)
		}, amendmentPrinter(a.Out, false))
	})
	who.Define(cmd.Flags(), "the publisher's public key `file`")
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	cmd.Flags().StringSliceVar(&g.Maintainers, "maintainer", nil, maintainerHelp)
	cmd.Flags().BoolVar(&g.Curator, "curator", false, curatorHelp)
	return cmd
}

func publisherApproveCommand(a *cli.App) *cobra.Command {
	return commandWithPublisherID("approve ID", "Approve a request, or lift a block", func(cmd *cobra.Command, id ledger.PublisherID) error {
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.ApprovePublisher(ctx, id)
		}, amendmentPrinter(a.Out, false))
	})
}

func publisherListCommand(a *cli.App) *cobra.Command {
	type publishers struct {
		Publishers []model.PublisherInfo `json:"publishers"`
	}
	return &cobra.Command{Use: "list", Short: "List the publishers", Args: cli.Args(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (all publishers, err error) {
			all.Publishers, err = c.Publishers(ctx)
			return all, err
		}, func(all publishers) { showPublishers(a.Out, all.Publishers...) })
	}}
}

func showAmendment(out *cli.Output, m model.PublisherChange) {
	if showPublishers(out, m.PublisherInfo); m.State == ledger.PublisherBlocked || len(m.Quarantined) > 0 {
		out.Line("quarantined %s", cli.Plural(len(m.Quarantined), "release"))
		showStates(out, m.Quarantined...)
	}
}

func amendmentPrinter(out *cli.Output, dryRun bool) func(model.PublisherChange) {
	if !dryRun {
		return func(m model.PublisherChange) { showAmendment(out, m) }
	}
	return func(m model.PublisherChange) {
		showOutcome(out, model.AllowlistChange{Changes: formatEach(string(m.ID)+" %s", m.Changes), Quarantined: m.Quarantined}, true)
	}
}

func formatEach[T any](format string, items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, fmt.Sprintf(format, item))
	}
	return texts
}

func showPublishers(out *cli.Output, publishers ...model.PublisherInfo) {
	rows := [][]string{{"PUBLISHER", "STATE", "NAMESPACES", "IDENTITIES", "MAINTAINERS"}}
	for _, p := range publishers {
		namespaces := formatEach("%s", p.Namespaces)
		if p.Curator {
			namespaces = append(namespaces, "(curator)")
		}
		identities := slices.Concat(formatEach("%s", p.Identities), formatEach("%s (retired)", p.Retired), formatEach("%s (leaked)", p.Leaked))
		rows = append(rows, []string{string(p.ID), string(p.State), strings.Join(namespaces, ", "), strings.Join(identities, ", "), strings.Join(p.Maintainers, ", ")})
	}
	out.Table(rows...)
	for _, p := range publishers {
		out.Matches("the publisher "+string(p.ID), p.Matches)
	}
}

func publisherSetCommand(a *cli.App) *cobra.Command {
	var texts, maintainers []string
	var curator, packageUpdates bool
	cmd := commandWithPublisherID("set ID", "Replace a publisher's namespaces, maintainers or rights", func(cmd *cobra.Command, id ledger.PublisherID) error {
		namespaces, err := parseNamespaces(texts)
		if err != nil {
			return err
		}
		s := model.Settings{
			Publisher: id, Namespaces: ifChanged(cmd, "namespace", &namespaces), Maintainers: ifChanged(cmd, "maintainer", &maintainers),
			Curator: ifChanged(cmd, "curator", &curator), PackageUpdates: ifChanged(cmd, "package-updates", &packageUpdates),
		}
		if s == (model.Settings{Publisher: id}) {
			return cli.UsageError(cmd, "give --namespace, --maintainer, --curator or --package-updates")
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.SetPublisher(ctx, s)
		}, func(m model.PublisherChange) {
			showOutcome(a.Out, model.AllowlistChange{Changes: formatEach(string(id)+" %s", m.Changes)}, false)
		})
	})
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	cmd.Flags().StringSliceVar(&maintainers, "maintainer", nil, maintainerHelp)
	cmd.Flags().BoolVar(&curator, "curator", false, curatorHelp)
	cmd.Flags().BoolVar(&packageUpdates, "package-updates", false, "let a new version of its packages pass without a review")
	return cmd
}

func ifChanged[T any](cmd *cobra.Command, flag string, value *T) *T {
	if cmd.Flags().Changed(flag) {
		return value
	}
	return nil
}

func publisherRetireCommand(a *cli.App) *cobra.Command {
	var end model.Retirement
	var who signer.IdentityFlags
	cmd := commandWithPublisherID("retire ID (--key PUB | --issuer URL …) [--leaked --reason TEXT]", "Retire a key or a keyless identity, or mark it as leaked", func(cmd *cobra.Command, id ledger.PublisherID) (err error) {
		if end.Publisher = id; !who.Given() || end.Leaked && strings.TrimSpace(end.Reason) == "" {
			return cli.UsageError(cmd, "--key or --issuer is required, and with --leaked so is --reason")
		}
		if end.Key, err = who.Fingerprint(cmd); err != nil {
			return err
		}
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.RetireKey(ctx, end)
		}, amendmentPrinter(a.Out, end.DryRun))
	})
	who.Define(cmd.Flags(), "the public key's `file`, or its fingerprint")
	cmd.Flags().BoolVar(&end.Leaked, "leaked", false, "also quarantine all that it has signed; this is final")
	dryRunFlag(cmd, &end.DryRun)
	cmd.Flags().StringVar(&end.Reason, "reason", "", "why; this `text` goes into the ledger")
	return cmd
}

func publisherBlockCommand(a *cli.App) *cobra.Command {
	var block model.Block
	cmd := commandWithPublisherID("block ID --reason TEXT", "Block a publisher, and quarantine its releases", func(cmd *cobra.Command, id ledger.PublisherID) error {
		return callRegistry(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			block.Publisher = id
			return c.BlockPublisher(ctx, block)
		}, amendmentPrinter(a.Out, block.DryRun))
	})
	reasonFlag(cmd, &block.Reason)
	dryRunFlag(cmd, &block.DryRun)
	return cmd
}
