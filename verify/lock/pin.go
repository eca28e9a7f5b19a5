package lock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

// A Pin fixes one server to one release and one way of starting it.
type Pin struct {
	// File is the path of the lockfile that holds the pin.
	File string `json:"-"`

	ledger.Release
	// Registry and Signer are both unset in an unsigned pin.
	Registry ledger.Origin  `json:"registry,omitempty"`
	Signer   *ledger.Signer `json:"signer,omitempty"`
	// Follow takes the publisher's releases as the registry approves them, from this one on.
	Follow      bool         `json:"follow,omitzero"`
	Launch      Launch       `json:"launch,omitzero"`
	Guard       Guard        `json:"guard,omitzero"`
	Definitions []Definition `json:"definitions"`
	// PinnedBy says who made the pin. Nothing verifies it.
	PinnedBy string `json:"pinnedBy,omitempty"`

	// revision is the state of File when the pin was read. It is nil in a pin that was not read from one.
	revision fs.FileInfo
}

// A Definition is the digest of one greeting or definition of the pinned manifest.
type Definition struct {
	Kind   manifest.Kind   `json:"kind"`
	Name   string          `json:"name,omitempty"`
	Digest manifest.Digest `json:"digest"`
}

// NewPin returns an unsigned pin of m, without a launch.
func NewPin(file string, m *manifest.Manifest) Pin {
	pin := Pin{File: file, Release: ledger.Release{Ref: m.Ref(), Digest: m.Digest()}}
	for _, d := range m.Parts() {
		if d.Kind != manifest.KindServer && d.Kind != manifest.KindPermissions {
			pin.Definitions = append(pin.Definitions, Definition{d.Kind, d.Name, d.Digest})
		}
	}
	return pin
}

// Equal reports whether two pins are the same, apart from who made them and which lockfile holds them.
func (p Pin) Equal(other Pin) bool {
	p.PinnedBy, other.PinnedBy = "", ""
	a, errA := files.Encode(p)
	b, errB := files.Encode(other)
	return errA == nil && errB == nil && slices.Equal(a, b)
}

func (p Pin) check() error {
	if _, err := manifest.ParseRef(p.Ref.String()); err != nil || p.Version == "" || p.Digest.IsZero() {
		return errors.New("a pin needs a name, a version and a digest")
	}
	if (p.Registry == "") != (p.Signer == nil) {
		return fmt.Errorf("%s: a pin has both a registry and a signer, or neither", p.Name)
	}
	if p.Follow && p.Signer == nil {
		return fmt.Errorf("%s: an unsigned pin has no catalog to follow", p.Name)
	}
	if err := cmp.Or(p.Launch.Check(), p.Guard.check()); err != nil {
		return fmt.Errorf("%s: %w", p.Name, err)
	}
	return nil
}

// Guard has a pin's settings for the guard. The zero value is the strictest.
type Guard struct {
	// OnChange takes the place of the trust file's choice.
	OnChange OnChange `json:"onChange,omitempty"`
	// Methods are methods that the guard does not know. It passes them on unchecked, in both directions.
	Methods []string `json:"methods,omitempty"`
	// AllowUndeclared lets a call have arguments that the tool's schema does not mention.
	AllowUndeclared bool `json:"allowUndeclared,omitzero"`
	// CoerceArguments converts a string such as "2" to the type that the tool's schema wants.
	CoerceArguments bool `json:"coerceArguments,omitzero"`
}

// OnChange says what a guard does when a live definition differs from the signed one.
type OnChange string

// The choices, from the strictest.
const (
	// Block refuses the whole server until it is pinned again.
	Block OnChange = "block"
	// Withhold hides the one definition, and refuses calls to it.
	Withhold OnChange = "withhold"
	// ServeSigned shows the signed text, and lets calls through.
	ServeSigned OnChange = "serve-signed"
)

// UnmarshalText accepts the three choices.
func (c *OnChange) UnmarshalText(text []byte) error {
	choice := OnChange(text)
	if choice != Block && choice != Withhold && choice != ServeSigned {
		return fmt.Errorf("%.40q is none of %s, %s and %s", text, Block, Withhold, ServeSigned)
	}
	*c = choice
	return nil
}

var methodName = lazy.Regexp(`^[\w$./:-]{1,128}$`)

func (g Guard) check() error {
	for _, method := range g.Methods {
		if !methodName().MatchString(method) {
			return fmt.Errorf("%.40q is not the name of a method, such as skills/list", method)
		}
	}
	if g.OnChange == "" {
		return nil
	}
	return g.OnChange.UnmarshalText([]byte(g.OnChange))
}

// A Launch says how a server is started or reached. It names secrets and never holds them:
// the command, the URL and the headers may have ${VAR} placeholders.
type Launch struct {
	Command []string `json:"command,omitempty"`
	// Dir is where the command runs, relative to the lockfile's folder, with forward slashes.
	Dir string `json:"dir,omitempty"`
	// Env names the variables that the command gets, in addition to those that every program needs.
	Env []string `json:"env,omitempty"`
	// Optional names the placeholders that may be unset or empty. A header with such a value is then left out.
	Optional []string `json:"optional,omitempty"`
	// Unlocked uses the launch as it is written, although the release has a code lock.
	Unlocked bool `json:"unlocked,omitzero"`
	// Permissions, if set, make the command run confined. They are granted in addition to the release's.
	Permissions *manifest.Permissions `json:"permissions,omitzero"`

	URL     string   `json:"url,omitempty"`
	Headers []Header `json:"headers,omitempty"`
}

// A Header is an HTTP header whose value comes from the environment.
type Header struct {
	Name string `json:"name"`
	// Value is one placeholder, after an optional scheme: "${KEY}" or "Bearer ${TOKEN}".
	Value string `json:"value"`
}

var (
	placeholder  = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)
	variableName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	headerName   = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	headerValue  = regexp.MustCompile(`^([A-Za-z-]{1,16} )?` + placeholder.String() + `$`)
	plainWord    = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./${}-]+$`)

	// The error does not repeat the value, which may be a secret.
	errHeader = errors.New(`a header's value must come from the environment: ` +
		`write 'Authorization: Bearer ${TOKEN}', in single quotes`)
)

// optionalPlaceholder matches ${VAR:-}, which is how people write a variable that may be unset.
var optionalPlaceholder = lazy.Regexp(`\$\{([A-Za-z_]\w*):-\}`)

// ParseHeaders returns the launch with headers that are each written as "Name: ${VAR}" or "Name: Scheme ${VAR}".
// A variable that is always written as ${VAR:-} is optional.
func (l Launch) ParseHeaders(lines []string) (Launch, error) {
	required := l.Variables()
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		h := Header{strings.TrimSpace(name), optionalPlaceholder().ReplaceAllString(strings.TrimSpace(value), "$${$1}")}
		if !h.valid() {
			return Launch{}, errHeader
		}
		l.Headers = append(l.Headers, h)
		if variable := placeholder.FindStringSubmatch(h.Value)[1]; optionalPlaceholder().MatchString(value) {
			l.Optional = append(l.Optional, variable)
		} else {
			required = append(required, variable)
		}
	}
	isRequired := func(name string) bool { return slices.Contains(required, name) }
	l.Optional = slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(l.Optional, isRequired))))
	return l, nil
}

// WithHeadersOf returns the launch with the headers of another, and with that one's choice of which are optional.
func (l Launch) WithHeadersOf(other Launch) Launch {
	l.Headers = nil
	inRest, inHeaders := l.Variables(), Launch{Headers: other.Headers}.Variables()
	optional := slices.Concat(
		slices.DeleteFunc(slices.Clone(l.Optional), func(name string) bool { return !slices.Contains(inRest, name) }),
		slices.DeleteFunc(slices.Clone(other.Optional), func(name string) bool {
			return !slices.Contains(inHeaders, name) || slices.Contains(inRest, name)
		}))
	l.Headers, l.Optional = other.Headers, slices.Sorted(slices.Values(optional))
	return l
}

func (h Header) valid() bool {
	return headerName.MatchString(h.Name) && headerValue.MatchString(h.Value)
}

// IsZero reports whether there is nothing to start or reach.
func (l Launch) IsZero() bool { return len(l.Command) == 0 && l.URL == "" }

// Check reports whether the launch is well formed.
func (l Launch) Check() error {
	switch {
	case len(l.Command) > 0 && l.URL != "":
		return errors.New("give a command or a URL, not both")
	case len(l.Command) > 0 && l.Command[0] == "":
		return errors.New("the command is empty")
	case len(l.Command) == 0 && (len(l.Env) > 0 || l.Dir != ""):
		return errors.New("environment variables and a folder go with a command")
	case len(l.Command) == 0 && l.Permissions != nil:
		return errors.New("only a server that is started by a command can be confined")
	case l.URL == "" && len(l.Headers) > 0:
		return errors.New("headers go with a URL")
	case slices.ContainsFunc(l.Headers, func(h Header) bool { return !h.valid() }):
		return errHeader
	case slices.ContainsFunc(slices.Concat(l.Env, l.Optional), isNoVariableName):
		return errors.New("give an environment variable by its name alone; its value is read when the server starts")
	case l.URL != "" && !strings.HasPrefix(l.URL, "${") && !isHTTP(placeholder.ReplaceAllString(l.URL, "0")):
		return errors.New("the server's URL must start with http:// or https://")
	}
	for _, name := range l.Variables() {
		if isAssaySecret(name) {
			return fmt.Errorf("%s is Assay's own secret, and no server gets it", name)
		}
	}
	return l.Permissions.Check()
}

func isNoVariableName(name string) bool { return !variableName.MatchString(name) }

func isHTTP(s string) bool {
	u, err := url.Parse(s)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// Variables returns, sorted, every environment variable whose value the server would receive by name.
func (l Launch) Variables() []string {
	names := slices.Clone(l.Env)
	texts := append(slices.Clone(l.Command), l.URL)
	for _, h := range l.Headers {
		texts = append(texts, h.Value)
	}
	for _, text := range texts {
		for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Equal reports whether two launches are the same in every part.
func (l Launch) Equal(other Launch) bool {
	return slices.Equal(l.Command, other.Command) && l.Dir == other.Dir && slices.Equal(l.Env, other.Env) &&
		slices.Equal(l.Optional, other.Optional) && l.Permissions.Equal(other.Permissions) &&
		l.Unlocked == other.Unlocked && l.URL == other.URL && slices.Equal(l.Headers, other.Headers)
}

// String returns the whole launch on one line, in ASCII, with its placeholders unfilled.
func (l Launch) String() string {
	if l.IsZero() {
		return "(none)"
	}
	var words []string
	for _, word := range l.Command {
		words = append(words, quoted(word))
	}
	if l.URL != "" {
		words = append(words, quoted(l.URL))
	}
	if l.Dir != "" {
		words = append(words, "(in "+quoted(l.Dir)+")")
	}
	if len(l.Env) > 0 {
		words = append(words, "(with "+strings.Join(l.Env, ", ")+")")
	}
	if l.Permissions != nil {
		words = append(words, "("+l.Permissions.String()+")")
	}
	if l.Unlocked {
		words = append(words, "(unlocked)")
	}
	for _, h := range l.Headers {
		words = append(words, "("+h.Name+": "+h.Value+")")
	}
	if len(l.Optional) > 0 {
		words = append(words, "(optional: "+strings.Join(l.Optional, ", ")+")")
	}
	return strings.Join(words, " ")
}

func quoted(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return strconv.QuoteToASCII(word)
}
