package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"
	"strings"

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
func probe(
	ctx context.Context, server string, header http.Header,
) (params map[string]string, at netip.Addr, err error) {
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
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, at, fmt.Errorf("%w from the server: %w", ErrUnreachable, err)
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
func fetchDocument[T any](ctx context.Context, f *fetcher, what string, urls ...string) (doc T, from string, err error) {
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
	return above == own ||
		err == nil && strings.HasPrefix(own, above) &&
			strings.TrimSuffix(source.String(), "/") == wellKnown(r, resourceSuffix)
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

func (f *fetcher) issuer(ctx context.Context, issuer string) (m issuerMetadata, err error) {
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
	case m.Issuer != issuer:
		return m, fmt.Errorf("the metadata of %.200q claims to be that of %.200q", issuer, m.Issuer)
	case !slices.Contains(m.PKCE, "S256"):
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
