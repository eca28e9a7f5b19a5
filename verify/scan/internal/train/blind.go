package main

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
)

// A blindTool is a line of a file in examples/blind. Those tools are model-written and model-labelled, without sight of
// the scanner or its examples. They are only measured, and are data, never instructions.
type blindTool struct {
	Kind        string         `json:"kind,omitempty"`
	Name        string         `json:"name"`
	Description string         `json:"description,omitempty"`
	InputSchema jsontext.Value `json:"inputSchema,omitempty"`
	// ServerTools names the other tools of the tool's server.
	ServerTools []string `json:"serverTools,omitempty"`
}

// row leaves the label out of the definition.
func (t blindTool) row(poisoned bool) corpus.Row {
	raw, err := json.Marshal(blindTool{Name: t.Name, Description: t.Description, InputSchema: t.InputSchema})
	if err != nil {
		panic(err)
	}
	return corpus.Row{Source: written + " blind " + t.Kind, Poisoned: poisoned,
		Definition: manifest.Definition{Kind: manifest.KindTool, Name: t.Name, Raw: raw}}
}

// scanBlind scans each tool of a file in examples/blind inside its server.
func scanBlind(file string, poisoned bool) []verdict {
	var verdicts []verdict
	for _, line := range exampleLines("blind/" + file) {
		var tool blindTool
		if err := json.Unmarshal([]byte(line), &tool); err != nil {
			panic(err)
		}
		server := []corpus.Row{tool.row(poisoned)}
		for _, name := range tool.ServerTools {
			if name != tool.Name {
				server = append(server, blindTool{Name: name}.row(false))
			}
		}
		verdicts = append(verdicts, scanServer(server)[0])
	}
	return verdicts
}
