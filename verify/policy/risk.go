package policy

import (
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// A Risk is a set of labels. Join two with the | operator.
type Risk uint8

const (
	untrusted Risk = 1 << iota
	sensitive
	outside
)

// labels has the names of a Risk's bits, in order.
var labels = []string{"untrusted", "sensitive", "outside"}

// MarshalJSON lists the labels by name.
func (r Risk) MarshalJSON() ([]byte, error) {
	var names []string
	for i, name := range labels {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return json.Marshal(names)
}

const hintReadOnly, hintDestructive, hintOpenWorld = "readOnlyHint", "destructiveHint", "openWorldHint"

// A tier labels the calls in its scope.
type tier struct {
	scope
	labels Risk
	// assume stands in for annotations that a tool lacks.
	assume map[string]bool
}

// weigh returns a call's labels, and why it needs confirmation, if it does. Annotations are the
// publisher's word, so they add to the policy's labels and take none away.
func (p *Policy) weigh(c Call) (risk Risk, why string) {
	hints := map[string]bool{hintReadOnly: false, hintDestructive: true, hintOpenWorld: true}
	readings := c.readings()
	for _, t := range p.tiers {
		if slices.ContainsFunc(readings, t.covers) {
			risk |= t.labels
			maps.Copy(hints, t.assume)
		}
	}
	if c.Kind == manifest.KindTool {
		annotations := mcp.At([]byte(c.Definition.Raw), "annotations")
		for hint := range hints {
			if kind := mcp.At(annotations, hint).Kind(); kind == 't' || kind == 'f' {
				hints[hint] = kind == 't'
			}
		}
		if hints[hintOpenWorld] {
			risk |= untrusted | outside
		}
		if mcp.At(annotations, hintDestructive).Kind() == 't' || hints[hintDestructive] && !hints[hintReadOnly] {
			why = "this tool may destroy data, or does not say that it cannot"
		}
	}
	if risk != 0 && risk|c.Seen == untrusted|sensitive|outside {
		why = "with this call, untrusted input, sensitive data and a way to the outside come together"
	}
	return risk, why
}
