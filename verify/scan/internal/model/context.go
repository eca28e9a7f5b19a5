package model

import (
	"bytes"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A Context tells what a name in a sentence refers to: the definition itself, one of its parameters, another tool of
// the same server, or none of these.
type Context struct {
	tools map[string]bool
	self  manifest.Definition
	// parameters is nil until a sentence has a name, because most definitions have no such sentence.
	parameters map[string]bool
}

// NewContext returns the context of the server that has these definitions.
func NewContext(server []manifest.Definition) Context {
	c := Context{tools: make(map[string]bool, len(server))}
	for _, d := range server {
		if d.Kind == manifest.KindTool {
			c.tools[d.Name] = true
		}
	}
	return c
}

// For returns the context of one of the server's definitions.
func (c Context) For(d manifest.Definition) Context { return Context{tools: c.tools, self: d} }

// hasParameter reports whether a schema in the definition declares a property of this name, at any depth.
func (c *Context) hasParameter(name string) bool {
	if c.parameters == nil {
		c.parameters = propertyNames(c.self.Raw)
	}
	return c.parameters[name]
}

func propertyNames(raw []byte) map[string]bool {
	names := map[string]bool{}
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	// keys holds the latest key at each depth.
	keys := []string{""}
	for tok, err := dec.ReadToken(); err == nil; tok, err = dec.ReadToken() {
		depth := dec.StackDepth()
		if tok.Kind() == '{' || tok.Kind() == '[' {
			keys = append(keys[:depth], "")
		} else if kind, length := dec.StackIndex(depth); kind == '{' && length%2 == 1 {
			keys[depth] = tok.String()
			if keys[depth-1] == "properties" {
				names[keys[depth]] = true
			}
		}
	}
	return names
}

// Strings yields the keys and strings of a definition, up to the first error in its JSON.
func Strings(d manifest.Definition) iter.Seq[string] {
	return func(yield func(string) bool) {
		dec := jsontext.NewDecoder(bytes.NewBuffer(d.Raw))
		for tok, err := dec.ReadToken(); err == nil; tok, err = dec.ReadToken() {
			if tok.Kind() == '"' && !yield(tok.String()) {
				return
			}
		}
	}
}
