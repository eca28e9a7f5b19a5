// Package launch reads the packages and remotes of a server.json, and the npx, uvx and docker commands that run them.
// It is not supported API.
//
// [Parse] reads a document. [Package.Command] writes the command for one of its packages. [Document.Find] and
// [Document.Bind] compare a command with the document. [MoveCommand] and [MoveURL] update a launch for a later
// document. [Document.Versions] says which code a document runs.
//
// The package does no I/O and checks no signature. A command is a list of words that may hold ${VAR} placeholders. A
// document is never allowed to add a placeholder, since that would let it read the user's environment.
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
	stdio          = "stdio"
	streamableHTTP = "streamable-http"
)

// A Package is a server that runs on the user's machine. Its registry, not its runtimeHint, decides the runner.
type Package struct {
	Registry   Registry `json:"registryType"`
	BaseURL    string   `json:"registryBaseUrl"`
	Identifier string   `json:"identifier"`
	Version    string   `json:"version"`
	FileSHA256 string   `json:"fileSha256"`
	Transport  Remote   `json:"transport"`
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
	// Value is chosen by the publisher, except for the {names} in it that Variables declares.
	Value     string           `json:"value"`
	Variables map[string]Input `json:"variables"`
	Choices   []string         `json:"choices"`
	Format    string           `json:"format"`
	Required  bool             `json:"isRequired"`
	Secret    bool             `json:"isSecret"`
	Repeated  bool             `json:"isRepeated"`

	// Default is only a suggestion, so no server is given it.
	Default     string `json:"default"`
	Description string `json:"description"`
	ValueHint   string `json:"valueHint"`
}

// These limits bound the work of comparing a command with a document, and two documents with each other.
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

// looseScalars accepts two common mistakes in real documents: 8080 for "8080", and "true" for true.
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

func (p Package) isStdio() bool { return p.Transport.Type == "" || p.Transport.Type == stdio }
