package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/api/internal/issuer"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
	"github.com/assay-mcp/assay/verify/policy"
)

// OIDC says whose tokens identify a principal. With the zero value there is one principal, "local".
type OIDC struct {
	Issuer string
	// Audience must be used for this gateway alone, or a token for another service would be accepted.
	Audience string
	// GroupsClaim names the claim that lists a principal's groups. The default is "groups".
	GroupsClaim string
	// NameClaim names the claim by which principals are known. The default is a verified "email".
	NameClaim string
	// Scopes are those that a client should ask the issuer for, separated by spaces.
	Scopes string
	// PublicURL is the address of /mcp that clients are given. The default is from the audience, or from the request.
	PublicURL string
}

// A principal is who a request is from. It comes from the token, never from what a client says of itself.
type principal struct {
	policy.Principal
	// subject tells principals apart. Two of them may have the same ID.
	subject string
	expiry  time.Time
}

// untilExpiry keeps a stream from outliving the token that opened it.
func (p *principal) untilExpiry(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.expiry.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, p.expiry)
}

const (
	metadataPath  = "/.well-known/oauth-protected-resource"
	maxNameBytes  = 255
	subjectPrefix = "subject:"
)

var errNoToken = errors.New("there is none in the Authorization header")

// An authenticator decides which requests the gateway accepts, and whom they are from.
type authenticator struct {
	OIDC
	// issuer is nil without OIDC.
	issuer *issuer.Issuer
	// believed means that an organisation's policy may read the names and groups of the issuer's tokens.
	believed bool
	origins  []string
	notice   func(string)
}

func newAuthenticator(o OIDC, origins []string, notice func(string)) (*authenticator, error) {
	for _, origin := range origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || u.Scheme+"://"+u.Host != origin {
			return nil, fmt.Errorf("allow-origin: %.80q is not an origin, such as https://chat.acme.example", origin)
		}
	}
	a := &authenticator{OIDC: o, origins: origins, notice: notice}
	switch err := issuer.CheckURL(o.Issuer); {
	case o == OIDC{}:
		return a, nil
	case o.Issuer == "":
		return nil, errors.New("public-url and the other oidc settings need oidc-issuer")
	case err != nil:
		return nil, fmt.Errorf("oidc-issuer: %w", err)
	case strings.TrimSpace(o.Audience) == "":
		return nil, errors.New("oidc-issuer needs oidc-audience, a value that the issuer uses for this gateway alone")
	}
	if o.PublicURL != "" && issuer.CheckURL(o.PublicURL) != nil {
		return nil, errors.New("public-url: want the https URL that clients are given, without a query, " +
			"such as https://gateway.acme.example/mcp")
	}
	a.Scopes = strings.Join(strings.Fields(strings.ReplaceAll(o.Scopes, ",", " ")), " ")
	if strings.ContainsFunc(a.Scopes, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return nil, errors.New(`oidc-scopes: a scope is ASCII text without quotes or backslashes, such as "mcp:use"`)
	}
	a.issuer = issuer.New(o.Issuer, o.Audience, time.Now)
	return a, nil
}

// applyTrust decides whether the issuer is believed. See [verify.Trust.BelievesGateway].
func (a *authenticator) applyTrust(v *verify.Verifier) error {
	t, err := v.Trust()
	if a.believed = t.BelievesGateway(); err == nil && a.issuer != nil && !a.believed {
		a.notice(`the machine-wide trust file lacks "gateway": true, ` +
			`so an organisation's policy treats every caller as not signed in`)
	}
	return err
}

// owner returns the name under which a principal's logins and data are stored. They outlast a change of the issuer,
// and another issuer may give the same subject to another person.
func (a *authenticator) owner(subject string) string { return a.Issuer + " " + subject }

// isLocal reports false for other machines, and for web pages whose own host name points at this one.
func isLocal(req *http.Request) bool {
	return outbound.IsLoopbackURL("http://"+req.Host) && outbound.IsLoopbackURL("http://"+req.RemoteAddr)
}

// admit returns the principal of a request to /mcp. It returns nil if it has answered the request.
func (a *authenticator) admit(x *mcp.Exchange, w http.ResponseWriter) *principal {
	origin := x.HTTP.Header.Get("Origin")
	listed := slices.ContainsFunc(a.origins, func(o string) bool { return strings.EqualFold(o, origin) })
	allowed := listed || origin == ""
	if a.issuer == nil {
		allowed = isLocal(x.HTTP) && (allowed || outbound.IsLoopbackURL(origin))
	}
	if !allowed {
		x.Finish(failure(mcp.CodeInvalidRequest, "this Origin or Host is not allowed"), http.StatusForbidden)
		return nil
	}
	if listed {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", mcp.SessionHeader+", WWW-Authenticate, Retry-After")
		w.Header().Set("Vary", "Origin")
	}
	if listed && x.HTTP.Method == http.MethodOptions {
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
		w.Header().Set("Access-Control-Allow-Headers", x.HTTP.Header.Get("Access-Control-Request-Headers"))
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if a.issuer == nil {
		return &principal{Principal: policy.Principal{ID: "local"}, subject: "local"}
	}
	p, err := a.authenticate(x.HTTP)
	if err != nil {
		text, status := a.challenge(w, x.HTTP, err)
		x.Finish(failure(mcp.CodeRefused, "%s", text), status)
	}
	return p
}

// challenge returns the reply to a request that [authenticator.authenticate] has refused, and sets the
// header that tells the client where to get a token.
func (a *authenticator) challenge(w http.ResponseWriter, req *http.Request, cause error) (text string, status int) {
	if errors.Is(cause, issuer.ErrUnavailable) {
		a.notice(cause.Error())
		return "the token cannot be checked now; the gateway's log has the cause", http.StatusServiceUnavailable
	}
	challenge := fmt.Sprintf("Bearer resource_metadata=%q", a.publicBase(req)+metadataPath+"/mcp")
	if a.Scopes != "" {
		challenge += fmt.Sprintf(", scope=%q", a.Scopes)
	}
	if !errors.Is(cause, errNoToken) {
		challenge += `, error="invalid_token"`
	}
	w.Header().Set("WWW-Authenticate", challenge)
	text = fmt.Sprintf("a valid bearer token is needed: %.300s", strings.TrimPrefix(cause.Error(), "oidc: "))
	return text, http.StatusUnauthorized
}

// authenticate returns the principal that a request's bearer token names. There must be an issuer.
func (a *authenticator) authenticate(req *http.Request) (*principal, error) {
	scheme, raw, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, errNoToken
	}
	token, err := a.issuer.Verify(req.Context(), strings.TrimSpace(raw))
	if err != nil {
		return nil, err
	}
	person, err := issuer.ReadPerson(token, a.NameClaim, a.GroupsClaim)
	if err != nil {
		return nil, err
	}
	// The prefix keeps a subject that looks like an email address from being taken for that person.
	name := person.Name
	if name == "" || strings.HasPrefix(name, subjectPrefix) {
		name = subjectPrefix + person.Subject
	}
	if len(name) > maxNameBytes || strings.ContainsFunc(name, func(r rune) bool { return unicode.Is(unicode.C, r) }) {
		return nil, errors.New("its name or subject is not 1 to 255 visible characters")
	}
	known := policy.Principal{ID: name, Groups: person.Groups, GroupsError: person.GroupsError, Verified: a.believed}
	return &principal{Principal: known, subject: person.Subject, expiry: token.Expiry}, nil
}

// publicBase is where clients reach the gateway, without the final /mcp. Behind a proxy, only a setting shows that.
func (a *authenticator) publicBase(req *http.Request) string {
	if a.PublicURL != "" {
		return strings.TrimSuffix(strings.TrimRight(a.PublicURL, "/"), "/mcp")
	}
	if u, err := url.Parse(a.Audience); err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http") {
		return u.Scheme + "://" + u.Host
	}
	if req.TLS == nil && outbound.IsLoopbackURL("http://"+req.Host) {
		return "http://" + req.Host
	}
	return "https://" + req.Host
}

// serveMetadata tells a client where to get a token (RFC 9728).
func (a *authenticator) serveMetadata(w http.ResponseWriter, req *http.Request) {
	if a.issuer == nil {
		http.NotFound(w, req)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Access-Control-Allow-Origin", "*")
	var scopes jsontext.Value
	if a.Scopes != "" {
		scopes = mcp.Strings(strings.Fields(a.Scopes)...)
	}
	_, _ = w.Write(mcp.Object(
		mcp.Member{Key: "resource", Value: mcp.Quote(a.publicBase(req) + "/mcp")},
		mcp.Member{Key: "authorization_servers", Value: mcp.Strings(a.Issuer)},
		mcp.Member{Key: "scopes_supported", Value: scopes},
		mcp.Member{Key: "bearer_methods_supported", Value: mcp.Strings("header")}))
}
