package main

import (
	"context"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
)

var sampleNotes = []string{"Buy milk.", "Renew the signing key in March."}

// sampleServer is the demo's MCP server. It reads its tool's description from a file, so that
// the demo can change it.
func sampleServer() *cobra.Command {
	type search struct {
		Query string `json:"query" jsonschema:"The phrase to look for."`
	}
	type found struct {
		Notes []string `json:"notes"`
	}
	return &cobra.Command{Use: "server FILE", Hidden: true, Args: count(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
		description, err := readFile(args[0], maxSmallFile)
		if err != nil {
			return err
		}
		server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1.0.0"}, nil)
		mcp.AddTool(server, &mcp.Tool{Name: "search_notes", Description: string(description)},
			func(_ context.Context, _ *mcp.CallToolRequest, s search) (*mcp.CallToolResult, found, error) {
				result := found{Notes: []string{}}
				for _, note := range sampleNotes {
					if strings.Contains(note, s.Query) {
						result.Notes = append(result.Notes, note)
					}
				}
				return nil, result, nil
			})
		return server.Run(cmd.Context(), &mcp.StdioTransport{})
	}}
}
