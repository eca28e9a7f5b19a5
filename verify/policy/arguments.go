package policy

import (
	"errors"
	"fmt"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
)

// A Schema is a tool's compiled inputSchema. It is safe for concurrent use.
type Schema struct{ compiled *schema.Schema }

// CompileSchema reads the inputSchema of a signed tool, in draft-07 or 2020-12. It never fetches
// a $ref: one that leaves the schema is an error. A tool without a schema takes any arguments.
func CompileSchema(tool manifest.Definition) (*Schema, error) {
	f, err := mcp.Fields(tool.Raw, "inputSchema")
	if err != nil {
		return nil, err
	}
	raw := f["inputSchema"]
	if !mcp.IsSet(raw) {
		raw = []byte("true")
	}
	compiled, err := schema.Compile(raw)
	if err != nil {
		return nil, err
	}
	return &Schema{compiled}, nil
}

// Check holds a call's arguments against the schema. Unless allowUndeclared, it also refuses an
// argument that a schema with properties neither declares nor allows outright. The error may quote
// the names of arguments, but no value.
func (s *Schema) Check(arguments []byte, allowUndeclared bool) error {
	args, err := parseArguments(arguments)
	if err != nil {
		return err
	}
	if err := s.compiled.Declares(args, allowUndeclared); err != nil {
		return err
	}
	return s.compiled.Validate(args)
}

// parseArguments takes missing arguments for none.
func parseArguments(raw []byte) (map[string]any, error) {
	if len(raw) == 0 {
		return map[string]any{}, nil
	}
	v, err := schema.Parse(raw)
	if err != nil {
		return nil, fmt.Errorf("the arguments cannot be read: %w", err)
	}
	if v == nil {
		return map[string]any{}, nil
	}
	args, ok := v.(map[string]any)
	if !ok {
		return nil, errors.New("the arguments must be an object")
	}
	return args, nil
}
