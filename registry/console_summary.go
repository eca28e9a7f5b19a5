package registry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/signing/manifest"
)

// These bound what is kept of each server, and searched.
const (
	maxSummaryBytes     = 300
	maxSummaryToolBytes = 64 << 10
)

// A summary is what the console shows and searches of a release: the number of tools, the length of
// the description, the description, and then all of its text in lower case.
type summary []byte

const summaryHead = 8

func (s summary) tools() int { return int(binary.BigEndian.Uint32(s)) }

func (s summary) textAt() int { return summaryHead + int(binary.BigEndian.Uint32(s[4:])) }

func (s summary) description() string { return string(s[summaryHead:s.textAt()]) }

func (s summary) has(words [][]byte) bool {
	for _, word := range words {
		if !bytes.Contains(s[s.textAt():], word) {
			return false
		}
	}
	return true
}

type described struct {
	Name        looseText `json:"name"`
	Description looseText `json:"description"`
}

// looseText is empty for what is not a string, which only makes the server harder to find.
type looseText string

func (t *looseText) UnmarshalJSON(data []byte) error {
	text, _ := jsontext.AppendUnquote(nil, data)
	if jsontext.Value(data).Kind() == '"' {
		*t = looseText(text)
	}
	return nil
}

func summarize(name manifest.Name, document []byte, tools []described) summary {
	cut := func(s string, n int) string { return strings.ToValidUTF8(s[:min(len(s), n)], "") }
	var about described
	_ = json.Unmarshal(document, &about)
	var names, descriptions []string
	for _, tool := range tools {
		names, descriptions = append(names, string(tool.Name)), append(descriptions, cut(string(tool.Description), maxSummaryBytes))
	}
	description := cut(string(about.Description), maxSummaryBytes)
	text := string(name) + "\n" + description + "\n" + cut(strings.Join(append(names, descriptions...), "\n"), maxSummaryToolBytes)
	s := binary.BigEndian.AppendUint32(make(summary, 0, summaryHead+len(description)+len(text)), uint32(len(tools)))
	s = binary.BigEndian.AppendUint32(s, uint32(len(description)))
	return append(append(s, description...), strings.ToLower(text)...)
}

// summary returns that of a release that stands for its server, in buffer's place if it can.
func (c *Catalog) summary(buffer []byte, l *listing) (summary, error) {
	if r := l.rendered.Load(); r != nil {
		if s, err := c.summaries.Append(buffer[:0], r.summary); err == nil {
			return s, nil
		}
	}
	_, s, err := c.render(l, c.registry.blobs.Get)
	if errors.Is(err, oci.ErrCorrupt) {
		// One damaged blob must not take the catalog away. Its own page says what is wrong.
		return summarize(l.ref.Name, nil, nil), nil
	}
	return s, err
}
