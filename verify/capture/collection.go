package capture

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

type listedName struct {
	kind manifest.Kind
	name string
}

// A collection gathers one listing, and stops as soon as that could not become a manifest.
type collection struct {
	listing manifest.Listing
	limits  manifest.Limits
	names   map[listedName]bool
	bytes   int
}

func newCollection(g manifest.Greeting, limits manifest.Limits) (*collection, error) {
	c := &collection{listing: manifest.Listing{Greetings: []manifest.Greeting{g}}, limits: limits, names: map[listedName]bool{}}
	return c, c.grow(len(g.ServerInfo) + len(g.Capabilities) + len(g.Instructions))
}

// add takes a checked array. Null is empty: that is how Go servers spell a nil slice.
func (c *collection) add(kind manifest.Kind, items jsontext.Value) error {
	if items.Kind() == 'n' {
		return nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(items))
	if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '[' {
		return fmt.Errorf("%q must be an array", kind.List())
	}
	for dec.PeekKind() != ']' {
		item, err := dec.ReadValue()
		if err != nil {
			return err
		}
		d, err := manifest.ParseDefinition(kind, item)
		if err != nil {
			return err
		}
		name := listedName{kind, d.Name}
		if c.names[name] {
			return &DuplicateError{Kind: kind, Name: d.Name}
		}
		if len(c.names) >= c.limits.Definitions {
			return fmt.Errorf("there are more than the limit of %d definitions (max-definitions)", c.limits.Definitions)
		}
		if err := c.grow(len(d.Raw)); err != nil {
			return err
		}
		c.names[name] = true
		c.listing.Definitions = append(c.listing.Definitions, d)
	}
	return nil
}

func (c *collection) grow(n int) error {
	if c.bytes += n; c.bytes > c.limits.Bytes {
		return fmt.Errorf("the listing is larger than the limit of %d bytes (max-manifest-bytes)", c.limits.Bytes)
	}
	return nil
}
