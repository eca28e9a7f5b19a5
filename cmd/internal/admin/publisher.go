package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

const (
	namespaceHelp  = "`namespace` to publish in, such as com.acme; may be repeated"
	maintainerHelp = "`person` who maintains the publisher, and so cannot approve it or its releases; may be repeated"
	curatorHelp    = "let it publish other people's servers, in namespaces that no publisher holds"
)

func publisherCommand(a *cli.App) *cobra.Command {
	type publisherList struct {
		Publishers []model.PublisherInfo `json:"publishers"`
	}
	approve := cli.Command("approve ID", cli.Args(1, 1), "Approve a publisher's request, or lift a block")
	approve.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) error {
		return send(a, cmd, client.Client.ApprovePublisher, id, showPublisherChange)
	})
	list := cli.Command("list", cli.Args(0, 0), "List the publishers")
	list.RunE = withClient(a, func(ctx context.Context, c client.Client) error {
		all, err := c.Publishers(ctx)
		if err != nil {
			return err
		}
		return cli.Print(a.Out, publisherList{all}, func() { showPublishers(a.Out, all...) })
	})
	return cli.Group("publisher", "Add, change and block publishers", approve, list,
		requestCommand(a), addCommand(a), setCommand(a), retireCommand(a), refuseCommand(a), blockCommand(a))
}

// withPublisherID returns the RunE of a command whose only argument is a publisher's id.
func withPublisherID(run func(*cobra.Command, ledger.PublisherID) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		id, err := ledger.ParsePublisherID(args[0])
		if err != nil {
			return err
		}
		return run(cmd, id)
	}
}

func requestCommand(a *cli.App) *cobra.Command {
	var texts []string
	var flags signer.Flags
	cmd := cli.Command("request ID (--key KEY | --keyless) --namespace NS", cli.Args(1, 1), "Ask to become a publisher")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) error {
		keyless := flags.Keyless.On
		if flags.Key.File == "" && !keyless || keyless && cmd.Flags().Changed("key") || len(texts) == 0 {
			return cli.UsageError(cmd, "--key and --namespace are required, or --keyless in place of --key")
		}
		namespaces, err := cli.ParseEach(texts, cli.ParseText[ledger.Namespace])
		if err != nil {
			return err
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		anchor, err := c.Anchor(cmd.Context())
		if err != nil {
			return err
		}
		s, err := flags.Signer(cmd.Context(), a)
		if err != nil {
			return err
		}
		request := ledger.Enrolment{Origin: anchor.Origin, Signer: ledger.Signer{Publisher: id}, Namespaces: namespaces}
		signed, err := request.Sign(s.Identity, s.Sign)
		if err != nil {
			return err
		}
		return send(a, cmd, client.Client.RequestPublisher, signed, func(out *cli.Output, p model.PublisherInfo) {
			showPublishers(out, p)
			if p.State == ledger.PublisherUnreviewed {
				cli.Notice("Send an admin the key's fingerprint, or the identity, through another channel. "+
					`They then run "assay publisher approve %s".`, p.ID)
			}
		})
	})
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	flags.Define(cmd.Flags())
	return cmd
}

func addCommand(a *cli.App) *cobra.Command {
	var g model.Grant
	var who signer.IdentityFlags
	var texts []string
	cmd := cli.Command("add ID (--key PUB | --issuer URL (--subject S | --repository URL --workflow PATH)) "+
		"(--namespace NS | --curator)",
		cli.Args(1, 1), "Add a publisher, or add a key, identity or namespace to an existing one")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) (err error) {
		if !who.Given() {
			return cli.UsageError(cmd, "--key or --issuer is required")
		}
		g.Publisher = id
		if g.Namespaces, err = cli.ParseEach(texts, cli.ParseText[ledger.Namespace]); err != nil {
			return err
		}
		if g.Identity, err = who.Identity(cmd); err != nil {
			return err
		}
		return send(a, cmd, client.Client.AddPublisher, g, showPublisherChange)
	})
	who.Define(cmd.Flags(), "public key `file` of the publisher")
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	cmd.Flags().StringSliceVar(&g.Maintainers, "maintainer", nil, maintainerHelp)
	cmd.Flags().BoolVar(&g.Transfer, "transfer", false, "take the namespaces from blocked publishers that hold them")
	cmd.Flags().BoolVar(&g.Curator, "curator", false, curatorHelp)
	return cmd
}

func setCommand(a *cli.App) *cobra.Command {
	var texts, maintainers []string
	var curator, packageUpdates bool
	cmd := cli.Command("set ID", cli.Args(1, 1), "Replace a publisher's namespaces, maintainers or rights")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) error {
		namespaces, err := cli.ParseEach(texts, cli.ParseText[ledger.Namespace])
		if err != nil {
			return err
		}
		s := model.Settings{
			Publisher:      id,
			Namespaces:     cli.IfChanged(cmd, "namespace", &namespaces),
			Maintainers:    cli.IfChanged(cmd, "maintainer", &maintainers),
			Curator:        cli.IfChanged(cmd, "curator", &curator),
			PackageUpdates: cli.IfChanged(cmd, "package-updates", &packageUpdates),
		}
		if s == (model.Settings{Publisher: id}) {
			return cli.UsageError(cmd, "give --namespace, --maintainer, --curator or --package-updates")
		}
		return send(a, cmd, client.Client.SetPublisher, s, func(out *cli.Output, m model.PublisherChange) {
			showAllowlistChange(out, model.AllowlistChange{Changes: formatEach(string(id)+" %s", m.Changes)}, false)
		})
	})
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	cmd.Flags().StringSliceVar(&maintainers, "maintainer", nil, maintainerHelp)
	cmd.Flags().BoolVar(&curator, "curator", false, curatorHelp)
	cmd.Flags().BoolVar(&packageUpdates, "package-updates", false, "approve new package versions automatically")
	return cmd
}

func retireCommand(a *cli.App) *cobra.Command {
	var r model.Retirement
	var who signer.IdentityFlags
	cmd := cli.Command("retire ID (--key PUB | --issuer URL …) [--leaked --reason TEXT]", cli.Args(1, 1),
		"Retire a key or a keyless identity, or mark it as leaked")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) (err error) {
		if !who.Given() || r.Leaked && strings.TrimSpace(r.Reason) == "" {
			return cli.UsageError(cmd, "--key or --issuer is required, and with --leaked so is --reason")
		}
		r.Publisher = id
		if r.Key, err = who.Fingerprint(cmd); err != nil {
			return err
		}
		return send(a, cmd, client.Client.RetireKey, r, changePrinter(r.DryRun))
	})
	who.Define(cmd.Flags(), "public key `file`, or the key's fingerprint")
	cmd.Flags().BoolVar(&r.Leaked, "leaked", false, "also quarantine everything that it has signed; this is final")
	cmd.Flags().BoolVar(&r.DryRun, "dry-run", false, dryRunHelp)
	cmd.Flags().StringVar(&r.Reason, "reason", "", reasonHelp)
	return cmd
}

func refuseCommand(a *cli.App) *cobra.Command {
	var d model.PublisherDecision
	cmd := cli.Command("refuse ID --reason TEXT", cli.Args(1, 1), "Refuse a request, which may then be sent again")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) error {
		d.Publisher = id
		return send(a, cmd, client.Client.RefusePublisher, d, showPublisherChange)
	})
	requireReason(cmd, &d.Reason)
	return cmd
}

func blockCommand(a *cli.App) *cobra.Command {
	var block model.Block
	cmd := cli.Command("block ID --reason TEXT", cli.Args(1, 1), "Block a publisher and quarantine its releases")
	cmd.RunE = withPublisherID(func(cmd *cobra.Command, id ledger.PublisherID) error {
		block.Publisher = id
		return send(a, cmd, client.Client.BlockPublisher, block, changePrinter(block.DryRun))
	})
	requireReason(cmd, &block.Reason)
	cmd.Flags().BoolVar(&block.DryRun, "dry-run", false, dryRunHelp)
	return cmd
}

// changePrinter returns the function that prints a change, or in a dry run what would change.
func changePrinter(dryRun bool) func(*cli.Output, model.PublisherChange) {
	if !dryRun {
		return showPublisherChange
	}
	return func(out *cli.Output, m model.PublisherChange) {
		changes := formatEach(string(m.ID)+" %s", m.Changes)
		report := model.AllowlistChange{Changes: changes, Quarantined: m.Quarantined, Code: m.Code, Notes: m.Notes}
		showAllowlistChange(out, report, true)
	}
}

func showPublisherChange(out *cli.Output, m model.PublisherChange) {
	showPublishers(out, m.PublisherInfo)
	if m.State == ledger.PublisherBlocked || len(m.Quarantined) > 0 {
		out.Line("quarantined %s", cli.Plural(len(m.Quarantined), "release"))
	}
	for _, r := range m.Quarantined {
		out.Line("%s is %s%s", r.Ref, r.State, m.Code.Beside(r))
	}
	showNotes(out, m.Notes)
}

func showPublishers(out *cli.Output, publishers ...model.PublisherInfo) {
	rows := [][]string{{"PUBLISHER", "STATE", "NAMESPACES", "IDENTITIES", "MAINTAINERS"}}
	join := func(lists ...[]string) string { return strings.Join(slices.Concat(lists...), ", ") }
	for _, p := range publishers {
		namespaces := formatEach("%s", p.Namespaces)
		if p.Curator {
			namespaces = append(namespaces, "(curator)")
		}
		identities := join(
			formatEach("%s", p.Identities), formatEach("%s (retired)", p.Retired), formatEach("%s (leaked)", p.Leaked))
		rows = append(rows, []string{string(p.ID), string(p.State), join(namespaces), identities, join(p.Maintainers)})
	}
	out.Table(rows...)
	for _, p := range publishers {
		show.Matches(out, "the publisher "+string(p.ID), p.Matches)
		for _, claim := range p.Competing {
			out.Line("the request of %s competes: %s", p.ID, claim)
		}
	}
}

func formatEach[T any](format string, items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, fmt.Sprintf(format, item))
	}
	return texts
}
