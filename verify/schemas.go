package verify

import (
	"fmt"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/schema"
)

// noteSchemas tells of the tools whose calls a guard cannot check, before anyone depends on one.
func (r *Release) noteSchemas() {
	for _, d := range r.manifest.Contents().Definitions {
		if d.Kind != manifest.KindTool {
			continue
		}
		if _, err := schema.CompileTool(d); err != nil {
			message := fmt.Sprintf("a guard will refuse calls to %s, whose schema cannot be compiled: %v", describe(d.Kind, d.Name), err)
			r.note(&Problem{Code: BadSchema, Kind: d.Kind, Name: d.Name, Message: message})
		}
	}
}
