package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	resourceSuffix = "oauth-protected-resource"
	// probeBody is a request that changes nothing and opens no session.
	probeBody = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
)

// challenge returns the parameters of a reply's Bearer challenge, or none.
func challenge(h http.Header) map[string]string {
	for _, value := range h.Values("WWW-Authenticate") {
		all, _ := oauthex.ParseWWWAuthenticate([]string{value})
		if i := slices.IndexFunc(all, func(c oauthex.Challenge) bool { return c.Scheme == "bearer" }); i >= 0 {
			return all[i].Params
		}
	}
	return nil
}

// probe sends the server a request without a token, and returns its challenge and its address. The server has shown
// its certificate at that address, so a name that only resolves to a private network does not open that network.
func probe(ctx context.Context, server string, header http.Header) (_ map[string]string, at netip.Addr, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) {
		peer, _ := netip.ParseAddrPort(c.Conn.RemoteAddr().String())
		at = peer.Addr()
	}})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server, strings.NewReader(probeBody))
	if err != nil {
		return nil, at, withoutURL(err)
	}
	maps.Copy(req.Header, header)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	transport := outbound.NewTransport()
	transport.DisableKeepAlives = true
	client := outbound.ClientWith(transport)
	client.CheckRedirect = outbound.CheckSameOriginRedirect
	resp, err := client.Do(req)
	if err != nil {
		return nil, at, fmt.Errorf("%w from the server: %w", ErrUnreachable, withoutURL(err))
	}
	defer resp.Body.Close()
	if proxy, _ := transport.Proxy(req); proxy != nil {
		at, _ = netip.ParseAddr(req.URL.Hostname())
	}
	if resp.StatusCode/100 == 3 {
		return nil, at, errors.New("the server redirects, and a token would not follow; give the final URL")
	}
	return challenge(resp.Header), at, nil
}

// wellKnown puts a suffix between a URL's host and its path, as RFC 8414 and RFC 9728 do.
func wellKnown(u *url.URL, suffix string) string {
	return u.Scheme + "://" + u.Host + "/.well-known/" + suffix + strings.TrimSuffix(u.EscapedPath(), "/")
}

// fetchDocument returns the first of the URLs that answers with JSON, and where that came from.
func fetchDocument[T any](ctx context.Context, f *fetcher, what string, urls ...string) (doc T, _ string, _ error) {
	var temporary error
	for _, u := range slices.Compact(urls) {
		a, err := f.call(ctx, u, http.Header{}, "")
		if errors.Is(err, ErrUnreachable) && a.status != 0 {
			temporary = err
		} else if err != nil {
			return doc, "", fmt.Errorf("%s: %w", what, err)
		}
		var found T
		if a.status == http.StatusOK && json.Unmarshal(a.body, &found) == nil {
			return found, a.from, nil
		}
	}
	return doc, "", fmt.Errorf("%s: %w", what, cmp.Or(temporary, errNoDocument))
}

var errNoDocument = errors.New("there is none, or it is not valid JSON")

// resourceMetadata is the document of RFC 9728.
type resourceMetadata struct {
	Resource string   `json:"resource"`
	Issuers  []string `json:"authorization_servers"`
	Scopes   []string `json:"scopes_supported"`
}

func (f *fetcher) resource(ctx context.Context, named string) (resourceMetadata, error) {
	urls := []string{named}
	if named == "" {
		origin := &url.URL{Scheme: f.server.Scheme, Host: f.server.Host}
		urls = []string{wellKnown(f.server, resourceSuffix), wellKnown(origin, resourceSuffix)}
	}
	m, from, err := fetchDocument[resourceMetadata](ctx, f, "the server's OAuth metadata", urls...)
	switch {
	case errors.Is(err, errNoDocument):
		err = fmt.Errorf("%w; check the URL, or if the server takes a key, "+
			"pass that with --header where you capture or pin it", err)
	case err != nil:
	case !covers(m.Resource, from, f.server):
		err = fmt.Errorf("the server asks for a token for %.200q, which is not its own URL", m.Resource)
	case len(m.Issuers) == 0:
		err = errors.New("the server's OAuth metadata names no authorization server")
	}
	return m, err
}

// covers keeps a server from asking for another server's token. The resource must be the server's URL. It may be a URL
// above that, if the metadata came from the well-known address of that URL.
func covers(resource, from string, server *url.URL) bool {
	r, err := parseServer(resource)
	if err != nil || strings.Contains(resource, "#") || r.Scheme != server.Scheme || r.Host != server.Host ||
		r.RawQuery != "" && r.RawQuery != server.RawQuery {
		return false
	}
	above, own := strings.TrimSuffix(r.EscapedPath(), "/")+"/", strings.TrimSuffix(server.EscapedPath(), "/")+"/"
	source, err := parseServer(from)
	fromResource := err == nil && strings.TrimSuffix(source.String(), "/") == wellKnown(r, resourceSuffix)
	return above == own || fromResource && strings.HasPrefix(own, above)
}

// issuerMetadata is the document of RFC 8414, or of OpenID Connect discovery.
type issuerMetadata struct {
	Issuer       string   `json:"issuer"`
	Authorize    string   `json:"authorization_endpoint"`
	Token        string   `json:"token_endpoint"`
	Register     string   `json:"registration_endpoint"`
	Revoke       string   `json:"revocation_endpoint"`
	Scopes       []string `json:"scopes_supported"`
	AuthMethods  []string `json:"token_endpoint_auth_methods_supported"`
	PKCE         []string `json:"code_challenge_methods_supported"`
	AnswersAsIss bool     `json:"authorization_response_iss_parameter_supported"`
}

// sameIssuer ignores a final slash, on which real servers and their issuers often disagree. Both spellings have their
// metadata at the same address.
func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

func (f *fetcher) issuer(ctx context.Context, issuer string, assumePKCE bool) (m issuerMetadata, err error) {
	u, err := f.rules.CheckURL(issuer)
	if err != nil {
		return m, fmt.Errorf("the authorization server: %w", err)
	}
	m, _, err = fetchDocument[issuerMetadata](ctx, f, fmt.Sprintf("the metadata of %.200q", issuer),
		wellKnown(u, "oauth-authorization-server"), wellKnown(u, "openid-configuration"),
		strings.TrimSuffix(issuer, "/")+"/.well-known/openid-configuration")
	switch {
	case err != nil:
		return m, err
	case !sameIssuer(m.Issuer, issuer):
		return m, fmt.Errorf("the metadata of %.200q claims to be that of %.200q", issuer, m.Issuer)
	case len(m.PKCE) == 0 && !assumePKCE:
		return m, fmt.Errorf("%.200q does not say that it offers PKCE, without which a login is not safe; "+
			"if you know that it checks S256, as Entra ID does, give --assume-pkce", issuer)
	case len(m.PKCE) > 0 && !slices.Contains(m.PKCE, "S256"):
		return m, fmt.Errorf("%.200q does not offer PKCE with S256, without which a login is not safe", issuer)
	}
	if _, err := f.rules.CheckURL(m.Token); err != nil {
		return m, fmt.Errorf("the token endpoint: %w", err)
	}
	// The browser connects to the sign-in page, so its address can only be checked in advance.
	if u, err = f.rules.CheckURL(m.Authorize); err == nil {
		_, err = f.rules.Resolve(ctx, u)
		err = withTrustHint(err)
	}
	if err != nil {
		return m, fmt.Errorf("the sign-in page: %w", err)
	}
	return m, nil
}

const (
	// callTimeout is shorter than the wait for a lock, so that a process can wait for another one's renewal.
	callTimeout    = 20 * time.Second
	maxAnswerBytes = 1 << 20
)

// A fetcher makes the calls whose URLs a server has chosen, each under the address rules.
type fetcher struct {
	server *url.URL
	rules  outbound.Rules
}

func (s *Store) fetcher(server string, peer netip.Addr) (*fetcher, error) {
	u, err := parseServer(server)
	if err != nil {
		return nil, err
	}
	var allowed []Allowance
	if s.Allowed != nil {
		allowed, err = s.Allowed()
	}
	return &fetcher{u, newRules(u, peer, allowed)}, err
}

// An answer is a reply that has been read.
type answer struct {
	status int
	body   []byte
	// from is the URL that gave it, after any redirect.
	from string
}

// ErrUnreachable is wrapped by a temporary failure, which does not show whether the login is valid.
var ErrUnreachable = errors.New("no answer")

// call sends a GET if body is empty, and otherwise a POST. A POST holds secrets, so it follows no redirect.
func (f *fetcher) call(ctx context.Context, to string, header http.Header, body string) (answer, error) {
	if _, err := f.rules.CheckURL(to); err != nil {
		return answer{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, to, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Header = header
	req.Header.Set("Accept", "application/json")
	a := answer{from: to}
	client := outbound.ClientWith(f.rules)
	if body == "" {
		client.CheckRedirect = outbound.CheckRedirect
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		a.status = resp.StatusCode
		if resp.Request.Response != nil {
			a.from = resp.Request.URL.String()
		}
		a.body, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes+1))
	}
	if refusal, ok := errors.AsType[*outbound.Refusal](err); ok {
		return a, withTrustHint(refusal)
	}
	switch {
	case err != nil:
		return a, fmt.Errorf("%w from %.200q: %w", ErrUnreachable, req.URL.Host, withTrustHint(withoutURL(err)))
	case a.status >= http.StatusInternalServerError || a.status == http.StatusTooManyRequests:
		return a, fmt.Errorf("%w from %.200q but HTTP %d", ErrUnreachable, req.URL.Host, a.status)
	case len(a.body) > maxAnswerBytes:
		return a, fmt.Errorf("the answer from %.200q is larger than the limit of %d bytes",
			req.URL.Host, maxAnswerBytes)
	}
	return a, nil
}

// withoutURL drops the URL that net/http puts in an error, since a server's may hold a secret.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// An Allowance lets a login reach a place that is refused by default. It is an address, a range such as 10.20.0.0/16,
// or "proxy" for any name that the HTTPS proxy resolves.
type Allowance string

const byProxy Allowance = "proxy"

// UnmarshalText accepts "proxy", an address or a range.
func (a *Allowance) UnmarshalText(text []byte) error {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		ip = outbound.Canonical(ip)
		*a = Allowance(netip.PrefixFrom(ip, ip.BitLen()).String())
	} else if prefix, err := netip.ParsePrefix(string(text)); err == nil {
		*a = Allowance(prefix.Masked().String())
	} else if Allowance(text) == byProxy {
		*a = byProxy
	} else {
		return fmt.Errorf("%.60q is not an address, a range such as 10.20.0.0/16, or %q", text, byProxy)
	}
	return nil
}

// Within reports whether limit allows everything that a allows.
func (a Allowance) Within(limit Allowance) bool {
	inner, _ := netip.ParsePrefix(string(a))
	outer, _ := netip.ParsePrefix(string(limit))
	return a == limit || outer.Contains(inner.Addr()) && outer.Bits() <= inner.Bits()
}

// newRules returns the address rules for the calls of one server's login. The server answered from the address
// peer, if that is known.
func newRules(server *url.URL, peer netip.Addr, allowed []Allowance) outbound.Rules {
	rules := outbound.Rules{Peer: peer, PeerHost: server.Host, LoopbackHTTP: outbound.IsLoopback(server.Hostname())}
	for _, a := range allowed {
		if a == byProxy {
			rules.ProxyMode = outbound.ProxyResolves
		} else if prefix, err := netip.ParsePrefix(string(a)); err == nil {
			rules.Allowed = append(rules.Allowed, prefix)
		}
	}
	return rules
}

// withTrustHint adds to an error of the address rules the trust setting that would allow the call.
func withTrustHint(err error) error {
	const proxyHint = "if the proxy must resolve names, and keeps them from private addresses, " +
		"run `assay trust set --login-allow proxy`"
	refusal, refused := errors.AsType[*outbound.Refusal](err)
	switch {
	case refused && refusal.Address.IsValid():
		return fmt.Errorf("%w, and the server is not there itself; if your organisation's sign-in is, "+
			"run `assay trust set --login-allow %s`", err, refusal.Address)
	case refused && refusal.Unresolved, errors.Is(err, outbound.ErrProxyByAddress):
		return fmt.Errorf("%w; %s", err, proxyHint)
	}
	return err
}

// parseServer returns the normal form of a server's URL, under which its login is stored.
func parseServer(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil {
		return nil, errors.New("a login needs a URL without credentials, such as https://example.com/mcp")
	}
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	u.Fragment, u.RawFragment = "", ""
	if u.Path == "/" {
		u.Path = ""
	}
	if !outbound.IsConfidential(u) {
		return nil, errors.New("a token is sent only over https, or to a loopback address")
	}
	return u, nil
}
