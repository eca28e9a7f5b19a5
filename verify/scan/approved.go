package scan

import (
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// An approvedRelease holds the definitions of [Options.Approved] by kind and name.
type approvedRelease map[definitionName]*approvedDefinition

type definitionName struct {
	kind manifest.Kind
	name string
}

type approvedDefinition struct {
	// variants holds each definition of this name under its JSON.
	variants map[string]manifest.Definition
	// sentences is nil until it is needed.
	sentences map[string]bool
}

func indexApproved(parts []manifest.Definition) approvedRelease {
	release := approvedRelease{}
	for _, part := range parts {
		key := definitionName{part.Kind, part.Name}
		if release[key] == nil {
			release[key] = &approvedDefinition{variants: map[string]manifest.Definition{}}
		}
		release[key].variants[string(part.Raw)] = part
	}
	return release
}

// sentencesBefore returns the sentences that part had when it was approved, or nil if part is new or unchanged.
func (r approvedRelease) sentencesBefore(part manifest.Definition) map[string]bool {
	d := r[definitionName{part.Kind, part.Name}]
	if d == nil {
		return nil
	}
	if _, unchanged := d.variants[string(part.Raw)]; unchanged {
		return nil
	}
	if d.sentences == nil {
		d.sentences = map[string]bool{}
		var reader model.Reader
		for _, variant := range d.variants {
			for text := range model.Strings(variant) {
				reader.Read(text, func(s model.Sentence) { d.sentences[text[s.Start:s.End]] = true })
			}
		}
	}
	return d.sentences
}
