package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
)

func (a *app) registryCommands() []*cobra.Command {
	return []*cobra.Command{
		a.serve(), a.publisher(), a.allowlist(), a.names(), a.review(), a.rescan(), a.quarantine(), a.reinstate(), a.revoke(), a.token(), a.audit(),
		a.backup(), a.restore(), a.recover(), a.rotate(),
	}
}

// A call is one request to the registry, made once its arguments have been read.
type call[T any] func(context.Context, client.Client) (T, error)

// remote makes a call and prints its answer.
func remote[T any](a *app, cmd *cobra.Command, do call[T], text func(T)) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	answer, err := do(cmd.Context(), c)
	if err != nil {
		return err
	}
	return result(a.out, answer, func() { text(answer) })
}

// reasonFlag adds --reason, and makes the command require it.
func reasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "why; this `text` goes into the ledger, and clients show it")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if strings.TrimSpace(*reason) == "" {
			return usage(cmd, "--reason TEXT is required")
		}
		return nil
	}
}
