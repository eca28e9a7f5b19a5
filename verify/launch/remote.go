package launch

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// urlVariable matches a {name} in a remote's URL, which real documents often leave undeclared.
var urlVariable = pattern(`\{[\w-]+\}`)

// FixedURL returns the remote's URL, or says why Assay cannot use it unchanged.
func (r Remote) FixedURL() (string, error) {
	url, fixed := Input{Value: r.URL, Variables: r.Variables}.fixedValue()
	switch {
	case r.Type != streamableHTTP:
		return "", fmt.Errorf("its remote speaks %.40q, and only streamable-http can be captured", r.Type)
	case r.URL == "":
		return "", errors.New("its remote has no URL")
	case !fixed || strings.Contains(url, "{"):
		return "", fmt.Errorf("its remote %.200q has a variable that only you can fill", r.URL)
	}
	return url, nil
}

// values returns what each {name} of the remote stands for in a URL: one label, one path segment or one placeholder.
func (r Remote) values(url string) ([]string, bool) {
	expression := "^"
	names := urlVariable().FindAllString(r.URL, maxVariables)
	for i, text := range urlVariable().Split(r.URL, maxVariables+1) {
		expression += regexp.QuoteMeta(text)
		if i == len(names) {
			break
		}
		expression += `([\w-]+|\$\{\w+\}`
		if v := r.variable(names[i]); v.Value != "" {
			expression += "|" + regexp.QuoteMeta(v.Value)
		}
		expression += ")"
	}
	compiled, err := regexp.Compile(expression + "$")
	if err != nil {
		return nil, false
	}
	if parts := compiled.FindStringSubmatch(url); parts != nil {
		return parts[1:], true
	}
	return nil, false
}

func (r Remote) variable(braced string) Input { return r.Variables[strings.Trim(braced, "{}")] }

// FindRemote returns the remote that matches a URL. The URL may hold placeholders.
func (d Document) FindRemote(url string) (Remote, bool) {
	if remotes := d.remotesAt(url); len(remotes) > 0 {
		return remotes[0], true
	}
	return Remote{}, false
}

// remotesAt returns the remotes that match a URL, with those that use Streamable HTTP first.
func (d Document) remotesAt(url string) []Remote {
	var streamable, others []Remote
	for _, r := range d.Remotes {
		if _, ok := r.values(url); ok && r.Type == streamableHTTP {
			streamable = append(streamable, r)
		} else if ok {
			others = append(others, r)
		}
	}
	return append(streamable, others...)
}

// A Request is a URL with its headers.
type Request struct {
	// URL has its placeholders unfilled.
	URL string
	// Getenv fills them in, and Header is filled in. Both are nil while the values are not known.
	Getenv func(string) string
	Header http.Header
}

// ErrNoRemote says that a URL is not among the document's remotes.
var ErrNoRemote = errors.New("the URL is none of the document's remotes")

// BindRemote is [Document.FindRemote], but also requires that the remote allows the values in the URL and in the
// declared headers. The errors repeat no value.
func (d Document) BindRemote(request Request) (Remote, error) {
	err := ErrNoRemote
	for _, r := range d.remotesAt(request.URL) {
		if err = r.check(request); err == nil {
			return r, nil
		}
	}
	return Remote{}, err
}

func (r Remote) check(request Request) error {
	values, _ := r.values(request.URL)
	for i, name := range urlVariable().FindAllString(r.URL, maxVariables) {
		value := values[i]
		if placeholder().MatchString(value) {
			if request.Getenv == nil {
				continue
			}
			value = request.Getenv(strings.Trim(value, "${}"))
		}
		if !r.variable(name).accepts(value) {
			return fmt.Errorf("the URL has a value for %.80s that the manifest's remote does not allow", name)
		}
	}
	if request.Getenv == nil {
		return nil
	}
	for _, at := range placeholder().FindAllStringIndex(request.URL, -1) {
		name := strings.Trim(request.URL[at[0]:at[1]], "${}")
		if !staysInPlace(request.URL[:at[0]], request.Getenv(name)) {
			return fmt.Errorf("the value of %s would lead the URL away from the manifest's remote", name)
		}
	}
	for _, in := range r.Headers {
		for _, value := range request.Header.Values(in.Name) {
			if !in.asVariable().accepts(value) {
				return fmt.Errorf("the value of the header %.80q is not one that the manifest's remote allows", in.Name)
			}
		}
	}
	return nil
}

var hostLabel = pattern(`^[\w-]*$`)

// staysInPlace reports whether a value that follows the start of a URL is one label of the host, one segment of the
// path or one value of the query.
func staysInPlace(start, value string) bool {
	switch {
	case strings.Contains(start, "?"):
		return !strings.ContainsAny(value, "&#")
	case strings.Count(start, "/") > 2:
		return !strings.ContainsAny(value, `/\?#%`) && strings.Trim(value, ".") != ""
	}
	return hostLabel().MatchString(value)
}

var (
	headerName = pattern(`^[A-Za-z0-9_-]+$`)
	// reservedHeader matches the headers that belong to the connection, the protocol or the user's login.
	reservedHeader = pattern(`(?i)^(host|authorization|accept|accept-encoding|connection|upgrade|transfer-encoding|` +
		`last-event-id|(content|proxy|mcp)-.*)$`)
)

// OpenHeaders returns the headers whose values the user gives.
func (r Remote) OpenHeaders() []Input {
	return slices.DeleteFunc(slices.Clone(r.Headers), func(in Input) bool { return !in.isUserSupplied() })
}

// AddHeaders adds the headers whose values the remote fixes. One that the launch sets itself stays.
func (r Remote) AddHeaders(header http.Header) {
	for _, h := range fixedValues(r.Headers) {
		if headerName().MatchString(h.name) && !reservedHeader().MatchString(h.name) && header.Get(h.name) == "" {
			header.Set(h.name, h.value)
		}
	}
}

// urlVersion matches a segment of a path, or a value of a query, that is a version or a date.
var urlVersion = pattern(`([/=])(v\d+(\.\d+)*((alpha|beta)\d*)?|\d+(\.\d+)+|\d{4}-\d\d-\d\d)([/?&]|$)`)

func withoutURLVersions(url string) string {
	scheme, rest, _ := strings.Cut(url, "://")
	host, path, _ := strings.Cut(rest, "/")
	return scheme + "://" + host + urlVersion().ReplaceAllString("/"+path, "$1#$7")
}

// MoveURL returns the later document's URL for one of the earlier document's. That is the same URL if the later
// document has it, or else the only one that differs in a version such as /v2/. A server's only remote may also move
// anywhere, unless the launch sends credentials, because only the user decides where those go.
func MoveURL(earlier, later Document, url string, sendsCredentials bool) (string, error) {
	_, was := earlier.FindRemote(url)
	if _, is := later.FindRemote(url); is || !was {
		return url, nil
	}
	sameButVersion := func(other string) bool { return withoutURLVersions(other) == withoutURLVersions(url) }
	onlyOne := func(string) bool { return !sendsCredentials }
	for _, alike := range []func(string) bool{sameButVersion, onlyOne} {
		before, after := earlier.urls(alike), later.urls(alike)
		if len(before) == 1 && before[0] == url && len(after) == 1 && !strings.Contains(after[0], "{") {
			return after[0], nil
		}
	}
	return "", errors.New("it no longer has the pinned URL")
}

// urls returns the distinct URLs of the remotes that Assay can speak to.
func (d Document) urls(keep func(string) bool) (urls []string) {
	for _, r := range d.Remotes {
		url, err := r.FixedURL()
		if err != nil {
			url = r.URL
		}
		if r.Type == streamableHTTP && url != "" && keep(url) {
			urls = append(urls, url)
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}
