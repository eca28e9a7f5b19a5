// Package manifest reads and writes the document that a publisher signs: everything that one
// release of an MCP server may say at discovery. docs/manifest.md specifies the format.
//
// [Parse] reads a manifest and [Build] makes one. Definitions are never decoded into a struct, so members that this
// package does not know are kept, and count in the digest. Parsing checks no signature. The package is not supported
// API.
package manifest

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// MediaType marks a manifest.
const MediaType = "application/vnd.assay.manifest.v1+json"

// A Listing is what a server says at discovery.
type Listing struct {
	Greetings   []Greeting
	Definitions []Definition
}

// Contents is everything in a manifest. A name may appear several times, once for each variant.
type Contents struct {
	// Server is the server.json document.
	Server stdjson.RawMessage
	Listing
	// Dynamic has the kinds whose lists are user data, and so are not signed. Only [KindResource] may be.
	Dynamic []Kind
	// Code is the lock of the code that the definitions were captured from, or nil.
	Code *Code
	// Permissions is nil for a release that runs unconfined.
	Permissions *Permissions
}

// A Manifest is a parsed manifest file. Callers must not change the slices that it returns.
type Manifest struct {
	raw      []byte
	digest   Digest
	ref      Ref
	contents Contents
	parts    []Definition
}

// Bytes returns the file, exactly as it is signed.
func (m *Manifest) Bytes() []byte { return m.raw }

// Digest returns the release digest: the SHA-256 of the file.
func (m *Manifest) Digest() Digest { return m.digest }

// Ref returns the release's name and version.
func (m *Manifest) Ref() Ref { return m.ref }

// Contents returns what the manifest says, with the definitions sorted.
func (m *Manifest) Contents() Contents { return m.contents }

// Parts returns the server document, as [KindServer], any permissions, and then [Listing.Parts].
func (m *Manifest) Parts() []Definition { return m.parts }

// Parse reads a manifest file, and keeps data.
func Parse(data []byte, limits Limits) (*Manifest, error) {
	limits = limits.WithDefaults()
	if len(data) > limits.Bytes {
		return nil, limits.errBytes()
	}
	if err := strictjson.Check(data, limits.Depth); err != nil {
		return nil, err
	}
	members, err := strictjson.Members(data)
	var mediaType string
	if err != nil || json.Unmarshal(memberOf(members, "mediaType"), &mediaType) != nil {
		return nil, errors.New(`not a manifest: it has no mediaType ("assay capture" makes a manifest)`)
	}
	if mediaType != MediaType {
		return nil, fmt.Errorf("not a manifest that this version can read: its mediaType is %.80q, not %q",
			mediaType, MediaType)
	}
	m := &Manifest{raw: data, digest: Sum(data)}
	m.contents.Server = memberOf(members, "server")
	if m.ref, err = parseServer(m.contents.Server); err != nil {
		return nil, err
	}
	for _, member := range members {
		if err := m.contents.read(member, limits); err != nil {
			return nil, err
		}
	}
	if err := m.index(); err != nil {
		return nil, err
	}
	return m, nil
}

// read parses one member of the file. An unknown member is refused, because nothing would scan or show it.
func (c *Contents) read(member strictjson.Member, limits Limits) (err error) {
	switch member.Key {
	case "mediaType", "server":
		return nil
	case "code":
		c.Code, err = parseCode(member.Value)
		return err
	case "permissions":
		c.Permissions, err = parsePermissions(member.Value)
		return err
	}
	list := slices.IndexFunc(ListKinds(), func(k Kind) bool { return k.List() == member.Key })
	if list < 0 && member.Key != "greetings" && member.Key != "dynamic" {
		return fmt.Errorf("a manifest has no member %.80q", member.Key)
	}
	if kind := jsontext.Value(member.Value).Kind(); kind != '[' && kind != 'n' {
		return fmt.Errorf("%q must be an array", member.Key)
	}
	for item := range items(member.Value) {
		switch {
		case list >= 0:
			var d Definition
			d, err = ParseDefinition(ListKinds()[list], item)
			c.Definitions = append(c.Definitions, d)
		case member.Key == "greetings":
			err = c.readGreeting(item)
		case string(item) == `"resources"`:
			c.Dynamic = []Kind{KindResource}
		default:
			err = errors.New(`only "resources" may be dynamic`)
		}
		if err != nil {
			return err
		}
		if max(len(c.Definitions), len(c.Greetings)) > limits.Definitions {
			return fmt.Errorf("the manifest has more than the limit of %d definitions (max-definitions)",
				limits.Definitions)
		}
	}
	return nil
}

func (c *Contents) readGreeting(raw []byte) error {
	g, err := ParseGreeting(raw)
	if err != nil {
		return err
	}
	members, _ := strictjson.Members(raw)
	for _, member := range members {
		if !slices.Contains(greetingKeys, member.Key) {
			return fmt.Errorf("a greeting has no member %.80q", member.Key)
		}
	}
	c.Greetings = append(c.Greetings, g)
	return nil
}

// index sorts the definitions and gathers the parts.
func (m *Manifest) index() error {
	server, err := newDefinition(KindServer, string(m.ref.Name), m.contents.Server)
	if err != nil {
		return err
	}
	definitions := m.contents.Definitions
	slices.SortFunc(definitions, compareDefinitions)
	for i := 1; i < len(definitions); i++ {
		if d := definitions[i]; compareDefinitions(definitions[i-1], d) == 0 {
			return fmt.Errorf("duplicate %s %.80q: it appears twice with the same content", d.Kind, d.Name)
		}
	}
	m.parts = []Definition{server}
	if p := m.contents.Permissions; p != nil {
		part, err := p.part()
		if err != nil {
			return err
		}
		m.parts = append(m.parts, part)
	}
	parts, err := m.contents.Parts()
	m.parts = append(m.parts, parts...)
	return err
}

// items yields the elements of a checked array, one at a time so that a limit can stop it early.
func items(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		dec := jsontext.NewDecoder(bytes.NewBuffer(array))
		if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '[' {
			return
		}
		for {
			item, err := dec.ReadValue()
			if err != nil || !yield(item.Clone()) {
				return
			}
		}
	}
}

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
