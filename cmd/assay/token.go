package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify"
)

func (a *app) token() *cobra.Command {
	type tokens struct {
		Tokens []model.Token `json:"tokens"`
	}
	list := &cobra.Command{Use: "list", Short: "List the tokens", Args: count(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (all tokens, err error) {
			all.Tokens, err = c.Tokens(ctx)
			return all, err
		}, func(all tokens) { a.showTokens(all.Tokens...) })
	}}
	revoke := &cobra.Command{Use: "revoke ID", Short: "End a token", Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.Token, error) {
			return c.RevokeToken(ctx, args[0])
		}, func(t model.Token) { a.showTokens(t) })
	}}
	return group("token", "Make and end API tokens", a.tokenCreate(), list, revoke)
}

func (a *app) tokenCreate() *cobra.Command {
	var role model.Role
	life := verify.Age(90 * 24 * time.Hour)
	cmd := &cobra.Command{Use: "create NAME --role ROLE", Short: "Make a token, and print it once", Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		if !role.Includes(model.Reader) {
			return usage(cmd, "--role must be reader, reviewer or admin")
		}
		return remote(a, cmd, func(ctx context.Context, c client.Client) (model.Token, error) {
			return c.CreateToken(ctx, args[0], role, time.Duration(life))
		}, func(t model.Token) {
			a.out.line("%s", t.Secret)
			notice("The token %s (%s) expires on %s. It cannot be shown again.", t.ID, t.Role, when(t.ExpiresAt))
		})
	}}
	cmd.Flags().StringVar((*string)(&role), "role", "", "`role`: reader, reviewer or admin")
	cmd.Flags().Var(textFlag("duration", &life), "expires", "how long it lives")
	return cmd
}

func (a *app) showTokens(tokens ...model.Token) {
	rows := [][]string{{"ID", "NAME", "ROLE", "EXPIRES"}}
	for _, t := range tokens {
		expires := when(t.ExpiresAt)
		if t.Revoked {
			expires = "revoked"
		}
		rows = append(rows, []string{t.ID, t.Name, string(t.Role), expires})
	}
	a.out.table(rows...)
}
