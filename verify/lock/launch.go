package lock

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Launch says how a server is started or reached. It names secrets and never holds them:
// the command, the URL and the headers may have ${VAR} placeholders.
type Launch struct {
	Command []string `json:"command,omitempty"`
	// Dir is where the command runs, relative to the lockfile's folder, with forward slashes.
	Dir string `json:"dir,omitempty"`
	// Env names the variables that the command gets, beside a base that every program needs.
	Env []string `json:"env,omitempty"`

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
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	headerName   = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	headerValue  = regexp.MustCompile(`^([A-Za-z-]{1,16} )?` + placeholder.String() + `$`)
	plainWord    = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./${}-]+$`)

	// The errors repeat no value, which may be the very secret that must not be written down.
	errHeader = errors.New(`a header's value must come from the environment: write 'Authorization: Bearer ${TOKEN}', in single quotes`)
)

// ParseHeader reads "Name: ${VAR}" or "Name: Scheme ${VAR}".
func ParseHeader(s string) (Header, error) {
	name, value, _ := strings.Cut(s, ":")
	h := Header{strings.TrimSpace(name), strings.TrimSpace(value)}
	if !h.valid() {
		return Header{}, errHeader
	}
	return h, nil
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
	case l.URL == "" && len(l.Headers) > 0:
		return errors.New("headers go with a URL")
	case slices.ContainsFunc(l.Headers, func(h Header) bool { return !h.valid() }):
		return errHeader
	case slices.ContainsFunc(l.Env, func(name string) bool { return !variableName.MatchString(name) }):
		return errors.New("give an environment variable by its name alone; its value is read when the server starts")
	case l.URL != "" && !strings.HasPrefix(l.URL, "${") && !isHTTP(placeholder.ReplaceAllString(l.URL, "0")):
		return errors.New("the server's URL must start with http:// or https://")
	}
	for _, name := range l.Variables() {
		if ownSecret(name) {
			return fmt.Errorf("%s is Assay's own secret, and no server gets it", name)
		}
	}
	return nil
}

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
		l.URL == other.URL && slices.Equal(l.Headers, other.Headers)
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
	for _, h := range l.Headers {
		words = append(words, "("+h.Name+": "+h.Value+")")
	}
	return strings.Join(words, " ")
}

func quoted(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return strconv.QuoteToASCII(word)
}
