package manifest

import (
	"cmp"
	"fmt"
)

const (
	defaultBytes       = 8 << 20
	defaultDefinitions = 5000
	defaultDepth       = 128
)

// Limits bound a manifest. A zero field takes its default.
type Limits struct {
	Bytes       int // of the file; 8 MiB
	Definitions int // in all lists together; 5,000
	Depth       int // of nesting; 128
}

// WithDefaults fills the zero fields.
func (l Limits) WithDefaults() Limits {
	return Limits{
		Bytes:       cmp.Or(l.Bytes, defaultBytes),
		Definitions: cmp.Or(l.Definitions, defaultDefinitions),
		Depth:       cmp.Or(l.Depth, defaultDepth),
	}
}

func (l Limits) errBytes() error {
	return fmt.Errorf("the manifest is larger than the limit of %d bytes (max-manifest-bytes)", l.Bytes)
}

func (l Limits) errDefinitions() error {
	return fmt.Errorf("the manifest has more than the limit of %d definitions (max-definitions)", l.Definitions)
}
