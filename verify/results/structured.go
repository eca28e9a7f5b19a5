package results

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
)

// This file keeps structured content within its tool's output schema. Clients reject a result that breaks it.

const (
	keyStructured = "structuredContent"
	// maxPaths bounds the places of one message that are looked up in the schemas. Other places count as restricted.
	maxPaths = 50_000
	// maxPathBytes bounds the keys that lead to a string, since they are read again for each string below them.
	maxPathBytes = 1024
)

// structuredContent is what a filter knows about the structured content of its message.
type structuredContent struct {
	// rules has the answers so far, by path. It is nil until the schemas have been asked for.
	rules   map[string]schema.TextRule
	schemas []*schema.Schema
	// hasHidden says that a credential was hidden in it.
	hasHidden bool
}

func isStructured(at mcp.Place) bool { return slices.Contains(at.Path, keyStructured) }

func (f *Filter) outputSchemas() []*schema.Schema {
	s := &f.structured
	if s.rules == nil && f.OutputSchemas != nil {
		s.rules, s.schemas = map[string]schema.TextRule{}, f.OutputSchemas()
	}
	return s.schemas
}

// textRule returns what the output schemas demand of the text at a place.
func (f *Filter) textRule(at mcp.Place) schema.TextRule {
	if !isStructured(at) || f.outputSchemas() == nil {
		return schema.TextRule{Free: true}
	}
	path, size := at.Path[slices.Index(at.Path, keyStructured)+1:], 0
	for _, key := range path {
		size += len(key) + 1
	}
	if at.IsKey || size > maxPathBytes {
		return schema.TextRule{}
	}
	s, key := &f.structured, string(mcp.Strings(path...))
	rule, known := s.rules[key]
	if !known && len(s.rules) < maxPaths {
		rule = schema.TextAt(s.schemas, path)
		s.rules[key] = rule
	}
	return rule
}

// keepValid returns the edited result. If hiding a credential has made its structured content break the schema, it
// turns that content into the text of an error, which clients pass to the model without checking it.
func (f *Filter) keepValid(original, edited jsontext.Value) jsontext.Value {
	before, after := mcp.Parse(original), mcp.Parse(edited)
	if !after.Has(keyStructured) && after.Has("result") {
		// This is a task, which holds the tool's result.
		return after.With("result", f.keepValid(before.Get("result"), after.Get("result"))).JSON()
	}
	isBroken := func(s *schema.Schema) bool {
		return !s.Accepts(after.Get(keyStructured)) && s.Accepts(before.Get(keyStructured))
	}
	if !slices.ContainsFunc(f.structured.schemas, isBroken) {
		return edited
	}
	const note = "The tool has run. Its structured content held a credential, and does not fit the tool's " +
		"output schema with that hidden:"
	content := string(after.Get(keyStructured))
	if f.Mark {
		content = f.wrap(spellOut(content))
	}
	block := mcp.Members{}.WithText("type", "text").WithText("text", note+"\n"+content)
	after = after.With("content", mcp.Array(append(after.Items("content"), block.JSON())))
	return after.Without(keyStructured).With("isError", []byte("true")).JSON()
}
