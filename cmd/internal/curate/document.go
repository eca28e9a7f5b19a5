// Package curate imports other people's servers into a registry, and keeps them up to date.
//
// [Book.Plan] derives a launch from each server.json, and starts and contacts nothing. After the curator has confirmed
// the launches, [Curator.Import] captures, signs and submits the servers, and records them in the [Book].
// [Curator.Refresh] runs only launches from the book. [Curator.Resign] signs releases again after a key has leaked.
//
// A confirmed command runs with all the rights of the curator's account.
package curate

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	// MaxDocumentBytes bounds one server.json.
	MaxDocumentBytes = 1 << 20
	// maxDocumentDepth leaves room for the book around a document.
	maxDocumentDepth = 48
	// noVersion is used for a manifest that is built only to be checked or compared.
	noVersion manifest.Version = "0.0.0"
)

// An Entry is one server.json that was offered for import.
type Entry struct {
	// Label names the entry in a report until its document has given it a name. It is untrusted text.
	Label    string
	Document []byte
	// Upstream is the registry that supplied the document; empty for the curator's own file.
	Upstream string
	// Status is what the upstream reports: active, deprecated or deleted.
	Status string
	// Err says why there is no document.
	Err error
}

const (
	statusDeleted    = "deleted"
	statusDeprecated = "deprecated"
)

// A document is the part of a server.json that a plan reads.
type document struct {
	// Ref has no version if the document has none.
	manifest.Ref
	launch.Document
}

// parseDocument checks a server.json. If the name could be read, it is returned even with an error.
func parseDocument(data []byte) (d document, err error) {
	if len(data) > MaxDocumentBytes {
		return d, fmt.Errorf("the document is larger than the limit of %d bytes", MaxDocumentBytes)
	}
	if err := strictjson.Check(data, maxDocumentDepth); err != nil {
		return d, err
	}
	var head struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	if json.Unmarshal(data, &head) != nil || head.Name == "" {
		return d, errors.New(`not a server.json: want an object with a "name", ` +
			`in which "name" and "version" are strings`)
	}
	if d.Name, err = manifest.ParseName(head.Name); err != nil {
		return d, err
	}
	if head.Version != "" && !strings.EqualFold(head.Version, "latest") {
		if d.Version, err = manifest.ParseVersion(head.Version); err != nil {
			return d, err
		}
	}
	// Find anything that would keep the manifest from being signed before a server is started.
	m, err := build(manifest.Contents{Server: data}, noVersion, manifest.Limits{})
	if err != nil {
		return d, err
	}
	if d.Document, err = launch.Parse(data); err != nil {
		return d, err
	}
	return d, lock.RefuseSecrets(m)
}

// requestedInputs returns the variables that the document asks for, or the headers if the launch is a URL.
func (d document) requestedInputs(l lock.Launch) (inputs []launch.Input) {
	if l.URL != "" {
		remote, _ := d.FindRemote(l.URL)
		return remote.OpenHeaders()
	}
	for _, p := range d.Packages {
		inputs = append(inputs, p.OpenVariables()...)
	}
	return inputs
}

// declares reports whether the launch is one of the document's remotes, or the command of one of its packages.
func (d document) declares(l lock.Launch) bool {
	if l.URL != "" {
		_, ok := d.FindRemote(l.URL)
		return ok
	}
	_, err := d.Runs(l.Command)
	return err == nil
}

func build(c manifest.Contents, version manifest.Version, limits manifest.Limits) (m *manifest.Manifest, err error) {
	if c.Server, err = manifest.ServerJSON(c.Server, manifest.Ref{Version: version}); err != nil {
		return nil, err
	}
	return manifest.Build(c, limits)
}

// sameJSON ignores spacing and the order of members, which an upstream is free to change.
func sameJSON(a, b jsontext.Value) bool {
	a, b = a.Clone(), b.Clone()
	return a.Canonicalize() == nil && b.Canonicalize() == nil && bytes.Equal(a, b)
}
