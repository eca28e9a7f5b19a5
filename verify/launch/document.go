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
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/lazy"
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

var (
	// braced matches what may name a variable in a value or a URL.
	braced      = lazy.Regexp(`\{([^{}]+)\}`)
	placeholder = lazy.Regexp(`\$\{\w+\}`)
	number      = lazy.Regexp(`^-?\d+(\.\d+)?$`)
)

// A template is a value, split at the variables that the user fills in. It has one more text than variables.
type template struct {
	texts     []string
	variables []Input
}

// template fills in the variables that have a value of their own. Braces that name no variable are text.
func (in Input) template() template {
	var t template
	var text strings.Builder
	end := 0
	for _, at := range braced().FindAllStringSubmatchIndex(in.Value, -1) {
		variable, declared := in.Variables[in.Value[at[2]:at[3]]]
		if !declared {
			continue
		}
		text.WriteString(in.Value[end:at[0]])
		end = at[1]
		// The limit keeps a short document from expanding into a long value. The user fills in such a variable.
		if variable.Value != "" && text.Len()+len(variable.Value) <= maxValueBytes {
			text.WriteString(variable.Value)
			continue
		}
		t.texts, t.variables = append(t.texts, text.String()), append(t.variables, variable)
		text.Reset()
		if len(t.variables) == maxVariables {
			break
		}
	}
	t.texts = append(t.texts, text.String()+in.Value[end:])
	return t
}

const (
	// maxValueBytes bounds what filling in variables makes of one value.
	maxValueBytes = 16 << 10
	// maxVariables bounds the open variables in one value. Any after those are text.
	maxVariables = 32
)

// fixedValue returns the input's value, and whether the document leaves no part of it to the user.
func (in Input) fixedValue() (string, bool) {
	t := in.template()
	return t.texts[0], in.Value != "" && len(t.variables) == 0
}

// IsRequired reports whether the document says that the input, or a variable in its value, must be given.
func (in Input) IsRequired() bool {
	return in.Required || slices.ContainsFunc(in.template().variables, func(v Input) bool { return v.Required })
}

// IsSecret reports whether the document says that the input, or a variable in its value, is a secret.
func (in Input) IsSecret() bool {
	return in.Secret || slices.ContainsFunc(in.template().variables, func(v Input) bool { return v.Secret })
}

// accepts reports whether the document allows this value: it fits the input's choices, format and template.
func (in Input) accepts(value string) bool {
	if fixed, ok := in.fixedValue(); ok {
		return value == fixed
	}
	switch {
	case in.Value != "" && !in.template().matches(value):
		return false
	case len(in.Choices) > 0:
		return slices.Contains(in.Choices, value)
	case in.Value != "":
		return true
	case in.Format == "boolean":
		return value == "true" || value == "false"
	case in.Format == "number":
		return number().MatchString(value)
	}
	return true
}

func (t template) matches(value string) bool {
	expression := "(?s)^" + regexp.QuoteMeta(t.texts[0])
	for i := range t.variables {
		expression += "(" + t.expression(i) + ")" + regexp.QuoteMeta(t.texts[i+1])
	}
	compiled, err := regexp.Compile(expression + "$")
	if err != nil {
		return false
	}
	parts := compiled.FindStringSubmatch(value)
	if parts == nil {
		return false
	}
	for i, part := range parts[1:] {
		// In "/data/{name}", the name must not lead out of /data.
		segments := strings.FieldsFunc(part, func(c rune) bool { return c == '/' || c == '\\' })
		if !t.variables[i].accepts(part) || strings.HasSuffix(t.texts[i], "/") && slices.Contains(segments, "..") {
			return false
		}
	}
	return true
}

// expression matches the values that a variable may have. They must not contain the template's own punctuation, or they
// could add a member to a JSON object, an option to a mount, or another host to a URL.
func (t template) expression(i int) string {
	if choices := t.variables[i].Choices; len(choices) > 0 {
		quoted := make([]string, len(choices))
		for j, choice := range choices {
			quoted[j] = regexp.QuoteMeta(choice)
		}
		return strings.Join(quoted, "|")
	}
	all, before := strings.Join(t.texts, ""), strings.Join(t.texts[:i+1], "")
	excluded := `\x00`
	for _, c := range `,;&"'` {
		if strings.ContainsRune(all, c) {
			excluded += string(c)
		}
	}
	if _, rest, isURL := strings.Cut(before, "://"); isURL && !strings.Contains(rest, "/") {
		excluded += `/?#@\\`
	} else if isURL {
		excluded += `?#&`
	}
	if strings.HasPrefix(t.texts[i+1], ":") {
		// A Windows path has a colon of its own.
		return `(?:[A-Za-z]:[\\/])?[^:` + excluded + `]+`
	}
	return `[^` + excluded + `]+`
}

var variableName = lazy.Regexp(`^[A-Za-z_][\w.-]*$`)

// Environment returns the variables that the package declares, including those that it gives to Docker with -e.
func (p Package) Environment() []Input {
	// A name's first entry counts, so one with a value comes before one without.
	all := slices.Concat(p.Variables, p.runtime().variables)
	var variables []Input
	at := map[string]int{}
	for _, in := range all {
		i, seen := at[in.Name]
		if !seen {
			at[in.Name], variables = len(variables), append(variables, in)
		} else if variables[i].Value == "" && in.Value != "" {
			in.Required = in.Required || variables[i].Required
			variables[i] = in
		}
	}
	return variables
}

// OpenVariables returns the variables of [Package.Environment] whose values the user may give.
func (p Package) OpenVariables() []Input {
	return slices.DeleteFunc(p.Environment(), func(in Input) bool { return !in.isUserSupplied() })
}

// undeclaredKey matches "{key}" or "Bearer {key}". Many real documents write that and forget to declare the key.
var undeclaredKey = lazy.Regexp(`^(\w+ )?\$?\{[\w-]+\}$`)

// isUserSupplied reports whether the user gives the value of a variable or a header.
func (in Input) isUserSupplied() bool {
	value, fixed := in.fixedValue()
	return !fixed || in.Secret || undeclaredKey().MatchString(value)
}

// A variable is an environment variable or a header, with the value that the document fixes.
type variable struct{ name, value string }

func (v variable) option() Option { return envOption(v.name + "=" + v.value) }

func (p Package) fixedVariables() []variable { return fixedValues(p.Environment()) }

func fixedValues(inputs []Input) (fixed []variable) {
	for _, in := range inputs {
		value, _ := in.fixedValue()
		if !in.isUserSupplied() && in.Name != "" && !strings.ContainsAny(in.Name, "=\x00") {
			fixed = append(fixed, variable{in.Name, value})
		}
	}
	return fixed
}

// Environ returns env, a list of NAME=value, with the values that the package fixes. The user's own value is kept only
// for a variable that the launch names. A runner's setting is never taken from a document.
func (p Package) Environ(env, named []string) []string {
	if !p.isStdio() {
		return env
	}
	env = slices.Clone(env)
	for _, v := range p.fixedVariables() {
		isNamed := slices.Contains(named, v.name)
		// A container gets a value through the command, unless the launch passes that variable by name.
		if IsRunnerSetting(v.name) || isNamed && lookup(env, v.name) != "" || p.Registry == OCI && !isNamed {
			continue
		}
		env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, v.name+"=") })
		env = append(env, v.name+"="+v.value)
	}
	return env
}

// CheckRequired fails if the launch names a variable that the package requires, and env has no value for it. Such a
// server often starts with other tools, which would look like a change. One with a default may do without a value.
func (p Package) CheckRequired(env, named []string) error {
	var unset []string
	for _, in := range p.OpenVariables() {
		if in.IsRequired() && in.Default == "" && slices.Contains(named, in.Name) && lookup(env, in.Name) == "" {
			unset = append(unset, in.Name)
		}
	}
	if len(unset) > 0 {
		return fmt.Errorf("the launch needs the environment variable %s, which is not set",
			strings.Join(unset, " and "))
	}
	return nil
}

func lookup(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

var runnerSetting = lazy.Regexp(`(?i)^((NPM_CONFIG|UV|PIP|PIPX|DOCKER|LD|DYLD|XDG|ASSAY|SSL_CERT)_.*|` +
	`(HTTP|HTTPS|ALL|NO)_PROXY|PATH|PATHEXT|COMSPEC|SHELL|BASH_ENV|HOME|USERPROFILE|APPDATA|LOCALAPPDATA|` +
	`PROGRAMDATA|NETRC|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_REJECT_UNAUTHORIZED)|PYTHON(PATH|HOME)|` +
	`(REQUESTS|CURL)_CA_BUNDLE)$`)

// IsRunnerSetting reports whether a variable decides which program runs, where a package comes from, or whom the
// runner trusts.
func IsRunnerSetting(name string) bool { return runnerSetting().MatchString(name) }

func runnerSettingError(name string) error {
	return fmt.Errorf("it sets the variable %.80q, which could make other code run than its package", name)
}
