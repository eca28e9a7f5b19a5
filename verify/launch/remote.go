package launch

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

// urlVariable matches a {name} in a remote's URL, which real documents often leave undeclared.
var urlVariable = lazy.Regexp(`\{[\w-]+\}`)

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

// valueExpression matches what a variable may stand for, between the parts of the URL that come before and after it.
func valueExpression(before, after string) string {
	const host, port = `[\w-]+(?:\.[\w-]+)*`, `(?::\d+)?`
	endsHost := after == "" || after[0] == '/'
	switch {
	case before == "" && endsHost:
		return `https?://` + host + port + `(?:/[\w~-][\w.~-]*)*`
	case strings.HasSuffix(before, "://") && endsHost:
		return host + port
	case strings.HasSuffix(before, "://") && after[0] == ':':
		return host
	case strings.Count(before, "/") > 2 || strings.Contains(before, "?"):
		return `[\w~-][\w.~-]*`
	}
	return `[\w-]+`
}

// values returns what each {name} of the remote stands for in a URL: a placeholder, one of its choices, one label, one
// path segment, or the whole host or start of the URL where the remote leaves that open.
func (r Remote) values(url string) ([]string, bool) {
	expression := "^"
	names := urlVariable().FindAllString(r.URL, maxVariables)
	places := urlVariable().FindAllStringIndex(r.URL, maxVariables)
	for i, text := range urlVariable().Split(r.URL, maxVariables+1) {
		expression += regexp.QuoteMeta(text)
		if i == len(names) {
			break
		}
		expression += "(" + valueExpression(r.URL[:places[i][0]], r.URL[places[i][1]:]) + `|\$\{\w+\}`
		for _, value := range r.variable(names[i]).listedValues() {
			expression += "|" + regexp.QuoteMeta(value)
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

// listedValues returns the values that the document itself gives for a variable.
func (in Input) listedValues() []string {
	return slices.DeleteFunc(append(slices.Clone(in.Choices), in.Value), func(value string) bool { return value == "" })
}

// IdentifiesURL is like [Document.FindRemote], but ignores a remote that leaves its host to the user. Any server's URL
// could match that.
func (d Document) IdentifiesURL(url string) bool {
	return slices.ContainsFunc(d.remotesAt(url), func(r Remote) bool { return r.checkPlaces(Request{URL: url}) == nil })
}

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

// filledValues calls f for each variable of the remote whose value is known, with the part of the URL before it.
func (r Remote) filledValues(request Request, f func(name, before, value string) error) error {
	values, _ := r.values(request.URL)
	for i, at := range urlVariable().FindAllStringIndex(r.URL, maxVariables) {
		value := values[i]
		if placeholder().MatchString(value) {
			if request.Getenv == nil {
				continue
			}
			value = request.Getenv(strings.Trim(value, "${}"))
		}
		if err := f(r.URL[at[0]:at[1]], r.URL[:at[0]], value); err != nil {
			return err
		}
	}
	return nil
}

// checkPlaces fails if a value that the document does not list decides where the URL leads.
func (r Remote) checkPlaces(request Request) error {
	return r.filledValues(request, func(name, before, value string) error {
		if slices.Contains(r.variable(name).listedValues(), value) || staysInPlace(before, value) {
			return nil
		}
		return fmt.Errorf("the value of %.80s would lead the URL away from the manifest's remote; "+
			"the publisher can list it among the variable's choices", name)
	})
}

func (r Remote) check(request Request) error {
	err := r.filledValues(request, func(name, _, value string) error {
		if !r.variable(name).accepts(value) {
			return fmt.Errorf("the URL has a value for %.80s that the manifest's remote does not allow", name)
		}
		return nil
	})
	if err := cmp.Or(err, r.checkPlaces(request)); err != nil {
		return err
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

var hostLabel = lazy.Regexp(`^[\w-]*$`)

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
	headerName = lazy.Regexp(`^[A-Za-z0-9_-]+$`)
	// reservedHeader matches the headers that belong to the connection, the protocol or the user's login.
	reservedHeader = lazy.Regexp(`(?i)^(host|authorization|accept|accept-encoding|connection|upgrade|` +
		`transfer-encoding|last-event-id|(content|proxy|mcp)-.*)$`)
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
var urlVersion = lazy.Regexp(`([/=])(v\d+(\.\d+)*((alpha|beta)\d*)?|\d+(\.\d+)+|\d{4}-\d\d-\d\d)([/?&]|$)`)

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
