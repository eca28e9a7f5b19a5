// Package launch reads the packages and remotes of a server.json, and the npx, uvx and docker commands that
// run them. It is not supported API.
//
// [Parse] reads a document. [Package.Command] writes the command for one of its packages, [Document.Find] and
// [Document.Bind] hold a command against the document, and [MoveCommand] and [MoveURL] carry a launch over to a
// later document. [Document.Versions] says which code a document runs.
//
// The package does no I/O and decides nothing about trust: a document is only as good as its signature. A
// command is a list of words that may hold ${VAR} placeholders, and a document never gets to write one of those.
package launch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Document is the part of a server.json that says where the server comes from.
type Document struct {
	Packages []Package `json:"packages"`
	Remotes  []Remote  `json:"remotes"`
}

// A Registry is a kind of package registry. Documents name others too, such as nuget and mcpb.
type Registry string

// The registries whose packages Assay can start.
const (
	NPM  Registry = "npm"
	PyPI Registry = "pypi"
	OCI  Registry = "oci"
)

// The transports that Assay speaks.
const (
	Stdio          = "stdio"
	StreamableHTTP = "streamable-http"
)

// A Package is a server that runs on the user's machine.
type Package struct {
	Registry   Registry `json:"registryType"`
	BaseURL    string   `json:"registryBaseUrl"`
	Identifier string   `json:"identifier"`
	Version    string   `json:"version"`
	FileSHA256 string   `json:"fileSha256"`
	// RuntimeHint is not followed: the registry decides which runner starts a package.
	RuntimeHint string `json:"runtimeHint"`
	Transport   Remote `json:"transport"`
	// RuntimeArguments go to the runner, and Arguments go to the server.
	RuntimeArguments []Input `json:"runtimeArguments"`
	Arguments        []Input `json:"packageArguments"`
	// Variables are as the document lists them. [Package.Environment] adds those among the runtime arguments.
	Variables []Input `json:"environmentVariables"`
}

// A Remote is a server at a URL, or the transport of a package.
type Remote struct {
	Type    string  `json:"type"`
	URL     string  `json:"url"`
	Headers []Input `json:"headers"`
	// Variables describe the {names} in the URL.
	Variables map[string]Input `json:"variables"`
}

// An Input is an argument, an environment variable, a header, or a {variable} in the value of one of those.
type Input struct {
	// Type is "named" for an option. Any other argument is positional.
	Type string `json:"type"`
	Name string `json:"name"`
	// Value is the publisher's to choose, except for the {names} in it that Variables has.
	Value     string           `json:"value"`
	Variables map[string]Input `json:"variables"`
	// Default is only a suggestion, so no launch gets it.
	Default  string   `json:"default"`
	Choices  []string `json:"choices"`
	Format   string   `json:"format"`
	Required bool     `json:"isRequired"`
	Secret   bool     `json:"isSecret"`
	Repeated bool     `json:"isRepeated"`

	Description string `json:"description"`
	ValueHint   string `json:"valueHint"`
	Placeholder string `json:"placeholder"`
}

// These bound the work of comparing a command with a document, and two documents with each other.
const maxSources, maxInputs = 256, 1024

// Parse reads the packages and remotes of a server.json.
func Parse(server []byte) (Document, error) {
	var d Document
	if json.Unmarshal(server, &d, looseScalars) != nil {
		return Document{}, errors.New("its packages or remotes do not follow the server.json schema")
	}
	tooLong := func(p Package) bool { return len(p.RuntimeArguments)+len(p.Arguments)+len(p.Variables) > maxInputs }
	if len(d.Packages)+len(d.Remotes) > maxSources || slices.ContainsFunc(d.Packages, tooLong) {
		return Document{}, fmt.Errorf("it has more than %d packages and remotes, or a package with more than %d inputs",
			maxSources, maxInputs)
	}
	return d, nil
}

// looseScalars accepts two slips of real documents: 8080 for "8080", and "true" for true.
var looseScalars = json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFunc(func(value []byte, s *string) error {
		if kind := jsontext.Value(value).Kind(); kind == '"' || kind == 'n' {
			return json.Unmarshal(value, s)
		}
		*s = string(value)
		return nil
	}),
	json.UnmarshalFunc(func(value []byte, b *bool) error {
		if text := string(value); text == `"true"` || text == `"false"` {
			value = value[1 : len(value)-1]
		}
		return json.Unmarshal(value, b)
	}),
))

// IsZero reports whether the document names no package and no remote.
func (d Document) IsZero() bool { return len(d.Packages)+len(d.Remotes) == 0 }

func (p Package) isStdio() bool { return p.Transport.Type == "" || p.Transport.Type == Stdio }
