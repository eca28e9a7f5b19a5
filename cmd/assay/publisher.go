package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

func (a *app) publisher() *cobra.Command {
	return group("publisher", "Enrol, change and block publishers",
		a.publisherRequest(), a.publisherAdd(), a.publisherApprove(), a.publisherSet(), a.publisherRetire(), a.publisherBlock(), a.publisherList())
}

// publisherCommand returns a command whose one argument is a publisher's id.
func publisherCommand(use, short string, run func(*cobra.Command, ledger.PublisherID) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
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

func (a *app) publisherRequest() *cobra.Command {
	var texts []string
	var k keylessFlags
	cmd := publisherCommand("request ID (--key KEY | --keyless) --namespace NS", "Ask to be enrolled, as the publisher", func(cmd *cobra.Command, id ledger.PublisherID) error {
		if a.keyFile == "" && !k.on || k.on && cmd.Flags().Changed("key") || len(texts) == 0 {
			return usage(cmd, "--key and --namespace are required, or --keyless in place of --key")
		}
		namespaces, err := parseNamespaces(texts)
		if err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (none model.PublisherInfo, err error) {
			anchor, err := c.Anchor(ctx)
			if err != nil {
				return none, err
			}
			s, err := a.signer(ctx, k)
			if err != nil {
				return none, err
			}
			signed, err := ledger.Enrolment{Origin: anchor.Origin, Signer: ledger.Signer{Publisher: id}, Namespaces: namespaces}.SignAs(s.identity, s.sign)
			if err != nil {
				return none, err
			}
			return c.RequestPublisher(ctx, signed)
		}, func(p model.PublisherInfo) {
			if a.showPublishers(p); p.State == ledger.PublisherUnreviewed {
				notice("Tell an admin the key's fingerprint, or the identity, by another way; they run \"assay publisher approve %s\".", p.ID)
			}
		})
	})
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	a.signingFlags(cmd.Flags())
	k.define(cmd.Flags())
	return cmd
}

func (a *app) publisherAdd() *cobra.Command {
	var g model.Grant
	var who identityFlags
	var texts []string
	cmd := publisherCommand("add ID (--key PUB | --issuer URL (--subject S | --repository URL --workflow PATH)) (--namespace NS | --curator)", "Enrol a publisher at once, or give one another identity or namespace", func(cmd *cobra.Command, id ledger.PublisherID) (err error) {
		if g.Publisher = id; !who.given() {
			return usage(cmd, "--key or --issuer is required")
		}
		if g.Namespaces, err = parseNamespaces(texts); err != nil {
			return err
		}
		if g.Identity, err = who.identity(cmd); err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.AddPublisher(ctx, g)
		}, a.showAmendment)
	})
	who.define(cmd.Flags(), "the publisher's public key `file`")
	cmd.Flags().StringSliceVar(&texts, "namespace", nil, namespaceHelp)
	cmd.Flags().StringSliceVar(&g.Maintainers, "maintainer", nil, maintainerHelp)
	cmd.Flags().BoolVar(&g.Curator, "curator", false, curatorHelp)
	return cmd
}

func (a *app) publisherApprove() *cobra.Command {
	return publisherCommand("approve ID", "Approve a request, or lift a block", func(cmd *cobra.Command, id ledger.PublisherID) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.PublisherChange, error) {
			return c.ApprovePublisher(ctx, id)
		}, a.showAmendment)
	})
}

func (a *app) publisherList() *cobra.Command {
	type publishers struct {
		Publishers []model.PublisherInfo `json:"publishers"`
	}
	return &cobra.Command{Use: "list", Short: "List the publishers", Args: count(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (all publishers, err error) {
			all.Publishers, err = c.Publishers(ctx)
			return all, err
		}, func(all publishers) { a.showPublishers(all.Publishers...) })
	}}
}

func (a *app) showAmendment(m model.PublisherChange) {
	if a.showPublishers(m.PublisherInfo); m.State == ledger.PublisherBlocked || len(m.Quarantined) > 0 {
		a.out.line("quarantined %s", plural(len(m.Quarantined), "release"))
		a.showStates(m.Quarantined...)
	}
}

func (a *app) amendmentPrinter(dryRun bool) func(model.PublisherChange) {
	if !dryRun {
		return a.showAmendment
	}
	return func(m model.PublisherChange) {
		a.showOutcome(model.AllowlistChange{Changes: words(string(m.ID)+" %s", m.Changes), Quarantined: m.Quarantined}, true)
	}
}

func words[T any](format string, items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, fmt.Sprintf(format, item))
	}
	return texts
}

func (a *app) showPublishers(publishers ...model.PublisherInfo) {
	rows := [][]string{{"PUBLISHER", "STATE", "NAMESPACES", "IDENTITIES", "MAINTAINERS"}}
	for _, p := range publishers {
		namespaces := words("%s", p.Namespaces)
		if p.Curator {
			namespaces = append(namespaces, "(curator)")
		}
		identities := slices.Concat(words("%s", p.Identities), words("%s (retired)", p.Retired), words("%s (leaked)", p.Leaked))
		rows = append(rows, []string{string(p.ID), string(p.State), strings.Join(namespaces, ", "), strings.Join(identities, ", "), strings.Join(p.Maintainers, ", ")})
	}
	a.out.table(rows...)
	for _, p := range publishers {
		a.out.matches("the publisher "+string(p.ID), p.Matches)
	}
}
