package catalog

import (
	"encoding/binary"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/internal/oci"
)

// These bound what is shown and searched of each server.
const (
	maxDescriptionBytes = 300
	maxSearchedBytes    = 64 << 10
)

// An outline has the parts of a manifest that the catalog uses. Nothing else is decoded, because the manifest was
// checked in full when it was pushed, and the digest proves that these are the same bytes.
type outline struct {
	Server jsontext.Value `json:"server"`
	Tools  []described    `json:"tools"`
}

type described struct {
	Name        looseText `json:"name"`
	Description looseText `json:"description"`
}

// looseText is the start of a string. It is empty for any other value, which only makes the server harder to find.
type looseText string

func (t *looseText) UnmarshalJSON(data []byte) error {
	if text, err := jsontext.AppendUnquote(nil, data); err == nil {
		*t = looseText(truncate(string(text), maxDescriptionBytes))
	}
	return nil
}

func (o outline) description() string {
	var server described
	_ = json.Unmarshal(o.Server, &server)
	return string(server.Description)
}

// searchedTexts returns the server's description, then the tools' names, then the tools' descriptions.
func (o outline) searchedTexts() []string {
	texts := []string{o.description()}
	for _, tool := range o.Tools {
		texts = append(texts, string(tool.Name))
	}
	for _, tool := range o.Tools {
		texts = append(texts, string(tool.Description))
	}
	size := 0
	for i, text := range texts {
		if size += len(text); size > maxSearchedBytes {
			return texts[:i]
		}
	}
	return texts
}

// A summary is what a list shows of a release: the number of tools in four bytes, and then the description.
type summary []byte

func (o outline) summary() summary {
	// The variants of a tool have the same name, and count once.
	names := map[looseText]bool{}
	for _, tool := range o.Tools {
		names[tool.Name] = true
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(names))), o.description()...)
}

func (s summary) tools() int { return int(binary.BigEndian.Uint32(s)) }

func (s summary) description() string { return string(s[4:]) }

func (r *renderer) summary(l *listing) (summary, error) {
	if done := l.rendered.Load(); done != nil {
		if s, err := r.summaries.Append(nil, done.summary); err == nil {
			return s, nil
		}
	}
	_, s, err := r.render(l, r.blobs.Get)
	if errors.Is(err, oci.ErrCorrupt) {
		// One damaged blob must not take the catalog away. Its own page says what is wrong.
		return outline{}.summary(), nil
	}
	return s, err
}
