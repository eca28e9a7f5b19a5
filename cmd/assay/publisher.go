package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

func (a *app) publisher() *cobra.Command {
	return group("publisher", "Keep the allowlist of publishers",
		a.publisherRequest(), a.publisherAdd(), a.publisherApprove(), a.publisherBlock(), a.publisherList())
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

// grantCommand is [publisherCommand] with --namespace, for a command that also needs the file in key.
func grantCommand(use, short string, key *string, run func(*cobra.Command, registry.Grant) error) *cobra.Command {
	var namespaces []string
	cmd := publisherCommand(use, short, func(cmd *cobra.Command, id ledger.PublisherID) error {
		if *key == "" || len(namespaces) == 0 {
			return usage(cmd, "--key and --namespace are required")
		}
		g := registry.Grant{Signer: ledger.Signer{Publisher: id}}
		for _, text := range namespaces {
			namespace, err := ledger.ParseNamespace(text)
			if err != nil {
				return err
			}
			g.Namespaces = append(g.Namespaces, namespace)
		}
		return run(cmd, g)
	})
	cmd.Flags().StringSliceVar(&namespaces, "namespace", nil, "a `namespace` to publish in, such as com.acme; may be repeated")
	return cmd
}

func (a *app) publisherRequest() *cobra.Command {
	cmd := grantCommand("request ID --key KEY --namespace NS", "Ask to be enrolled, as the publisher", &a.keyFile, func(cmd *cobra.Command, g registry.Grant) error {
		key, err := a.signingKey(cmd.Context())
		if err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (ledger.Publisher, error) {
			anchor, err := c.Anchor(ctx)
			if err != nil {
				return ledger.Publisher{}, err
			}
			signed, err := ledger.Enrolment{Origin: anchor.Origin, Signer: g.Signer, Namespaces: g.Namespaces}.Sign(key)
			if err != nil {
				return ledger.Publisher{}, err
			}
			return c.RequestPublisher(ctx, signed)
		}, func(p ledger.Publisher) {
			if a.showPublishers(p); p.State == ledger.PublisherUnreviewed {
				notice("Tell an admin the key's fingerprint by another way; they run \"assay publisher approve %s\".", p.ID)
			}
		})
	})
	a.signingFlags(cmd.Flags())
	return cmd
}

func (a *app) publisherAdd() *cobra.Command {
	var publicKey string
	cmd := grantCommand("add ID --key PUB --namespace NS", "Enrol a publisher at once, or give one another key or namespace", &publicKey, func(cmd *cobra.Command, g registry.Grant) (err error) {
		if g.Identity, err = parseFile(publicKey, maxSmallFile, signing.ParsePublicKey); err != nil {
			return err
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (ledger.Publisher, error) {
			return c.AddPublisher(ctx, g)
		}, func(p ledger.Publisher) { a.showPublishers(p) })
	})
	cmd.Flags().StringVar(&publicKey, "key", "", "the publisher's public key `file`")
	return cmd
}

func (a *app) publisherApprove() *cobra.Command {
	return publisherCommand("approve ID", "Approve a request, or lift a block", func(cmd *cobra.Command, id ledger.PublisherID) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (ledger.Publisher, error) {
			return c.ApprovePublisher(ctx, id)
		}, func(p ledger.Publisher) { a.showPublishers(p) })
	})
}

func (a *app) publisherBlock() *cobra.Command {
	var reason string
	cmd := publisherCommand("block ID --reason TEXT", "Block a publisher, and quarantine its releases", func(cmd *cobra.Command, id ledger.PublisherID) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (registry.Block, error) {
			return c.BlockPublisher(ctx, id, reason)
		}, func(b registry.Block) {
			a.out.line("blocked %s, and quarantined %s", b.ID, plural(len(b.Quarantined), "release"))
			a.showStates(b.Quarantined...)
		})
	})
	reasonFlag(cmd, &reason)
	return cmd
}

func (a *app) publisherList() *cobra.Command {
	type publishers struct {
		Publishers []ledger.Publisher `json:"publishers"`
	}
	return &cobra.Command{Use: "list", Short: "List the publishers", Args: count(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (all publishers, err error) {
			all.Publishers, err = c.Publishers(ctx)
			return all, err
		}, func(all publishers) { a.showPublishers(all.Publishers...) })
	}}
}

func (a *app) showPublishers(publishers ...ledger.Publisher) {
	rows := [][]string{{"PUBLISHER", "STATE", "NAMESPACES", "IDENTITIES"}}
	for _, p := range publishers {
		var namespaces, identities []string
		for _, n := range p.Namespaces {
			namespaces = append(namespaces, string(n))
		}
		for _, id := range p.Identities {
			identities = append(identities, id.String())
		}
		rows = append(rows, []string{string(p.ID), string(p.State), strings.Join(namespaces, ", "), strings.Join(identities, ", ")})
	}
	a.out.table(rows...)
}
