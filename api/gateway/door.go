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

	"github.com/assay-mcp/assay/verify/mcp"

	"github.com/assay-mcp/assay/api/internal/issuer"
	"github.com/assay-mcp/assay/verify/outbound"
	"github.com/assay-mcp/assay/verify/policy"
)

// OIDC says whose tokens name a principal. With the zero value there is one, "local".
type OIDC struct {
	Issuer string
	// Audience must be this gateway's alone, or a token for another service would pass here.
	Audience string
	// GroupsClaim names the claim that lists a principal's groups. The default is "groups".
	GroupsClaim string
	// NameClaim names the claim by which principals are known. The default is a verified "email".
	NameClaim string
}

// A principal is who a request is from. Nothing that a client says of itself goes into one.
type principal struct {
	// subject tells principals apart, and name is what policies and the log call one.
	subject, name string
	groups        []string
	// groupsError is set if the token leaves the groups out, or they cannot be read.
	groupsError error
	expiry      time.Time
}

func (p *principal) forPolicy() policy.Principal {
	return policy.Principal{ID: p.name, Groups: p.groups, GroupsError: p.groupsError}
}

// until keeps a stream from outliving the token that opened it.
func (p *principal) until(ctx context.Context) (context.Context, context.CancelFunc) {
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

// A door decides who gets in.
type door struct {
	OIDC
	issuer  *issuer.Issuer
	origins []string
	notice  func(string)
}

func newDoor(o OIDC, origins []string, notice func(string)) (*door, error) {
	for _, origin := range origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || u.Scheme+"://"+u.Host != origin {
			return nil, fmt.Errorf("allow-origin: %.80q is not an origin, such as https://chat.acme.example", origin)
		}
	}
	d := &door{OIDC: o, origins: origins, notice: notice}
	switch err := issuer.CheckURL(o.Issuer); {
	case o == OIDC{}:
		return d, nil
	case o.Issuer == "":
		return nil, errors.New("the other oidc settings need oidc-issuer")
	case err != nil:
		return nil, fmt.Errorf("oidc-issuer: %w", err)
	case strings.TrimSpace(o.Audience) == "":
		return nil, errors.New("oidc-issuer needs oidc-audience, a value that the issuer uses for this gateway alone")
	}
	d.issuer = issuer.New(o.Issuer, o.Audience, time.Now)
	return d, nil
}

// isLocal keeps out other machines, and web pages that point their own name at this one.
func isLocal(req *http.Request) bool {
	return outbound.IsLoopbackURL("http://"+req.Host) && outbound.IsLoopbackURL("http://"+req.RemoteAddr)
}

// admit returns nil if it has answered.
func (d *door) admit(x *mcp.Exchange, w http.ResponseWriter, req *http.Request) *principal {
	origin := req.Header.Get("Origin")
	listed := slices.ContainsFunc(d.origins, func(o string) bool { return strings.EqualFold(o, origin) })
	allowed := listed || origin == ""
	if d.issuer == nil {
		allowed = isLocal(req) && (allowed || outbound.IsLoopbackURL(origin))
	}
	if !allowed {
		x.Finish(failure(codeInvalidRequest, "this Origin or Host is not allowed"), http.StatusForbidden)
		return nil
	}
	if listed && share(w, req) {
		return nil
	}
	if d.issuer == nil {
		return &principal{subject: "local", name: "local"}
	}
	p, err := d.authenticate(req)
	if errors.Is(err, issuer.ErrUnavailable) {
		x.Finish(failure(codeRefused, "%s", tokenUncheckedMessage), http.StatusServiceUnavailable)
	} else if err != nil {
		w.Header().Set("WWW-Authenticate", d.challenge(req, err))
		x.Finish(failure(codeRefused, "%s", tokenNeededMessage(err)), http.StatusUnauthorized)
	}
	return p
}

var errNoToken = errors.New("there is none in the Authorization header")

const tokenUncheckedMessage = "the token cannot be checked now; the gateway's log has the cause"

func tokenNeededMessage(cause error) string {
	return fmt.Sprintf("a valid bearer token is needed: %.300s", strings.TrimPrefix(cause.Error(), "oidc: "))
}

// challenge returns the WWW-Authenticate header for a request that [door.authenticate] has refused.
func (d *door) challenge(req *http.Request, cause error) string {
	challenge := fmt.Sprintf("Bearer resource_metadata=%q", d.origin(req)+metadataPath+"/mcp")
	if !errors.Is(cause, errNoToken) {
		challenge += `, error="invalid_token"`
	}
	return challenge
}

// share lets a page of a listed origin read the reply, and reports whether it has answered a preflight.
func share(w http.ResponseWriter, req *http.Request) bool {
	w.Header().Set("Access-Control-Allow-Origin", req.Header.Get("Origin"))
	w.Header().Set("Access-Control-Expose-Headers", sessionHeader+", WWW-Authenticate, Retry-After")
	w.Header().Set("Vary", "Origin")
	if req.Method == http.MethodOptions {
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
		w.Header().Set("Access-Control-Allow-Headers", req.Header.Get("Access-Control-Request-Headers"))
		w.WriteHeader(http.StatusNoContent)
	}
	return req.Method == http.MethodOptions
}

// authenticate returns the principal that a request's bearer token names. The gateway must have an issuer.
func (d *door) authenticate(req *http.Request) (*principal, error) {
	scheme, raw, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, errNoToken
	}
	token, err := d.issuer.Verify(req.Context(), strings.TrimSpace(raw))
	if errors.Is(err, issuer.ErrUnavailable) {
		d.notice(err.Error())
	}
	if err != nil {
		return nil, err
	}
	person, err := issuer.ReadPerson(token, d.NameClaim, d.GroupsClaim)
	if err != nil {
		return nil, err
	}
	// The prefix keeps a subject that looks like an address from passing for that person.
	name := person.Name
	if name == "" || strings.HasPrefix(name, subjectPrefix) {
		name = subjectPrefix + person.Subject
	}
	if len(name) > maxNameBytes || strings.ContainsFunc(name, func(r rune) bool { return unicode.Is(unicode.C, r) }) {
		return nil, errors.New("its name or subject is not 1 to 255 visible characters")
	}
	return &principal{
		subject: person.Subject, name: name, groups: person.Groups, groupsError: person.GroupsError,
		expiry: token.Expiry,
	}, nil
}

// origin is where clients reach the gateway. Behind a proxy only an audience that is a URL says so.
func (d *door) origin(req *http.Request) string {
	if u, err := url.Parse(d.Audience); err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http") {
		return u.Scheme + "://" + u.Host
	}
	if req.TLS == nil && outbound.IsLoopbackURL("http://"+req.Host) {
		return "http://" + req.Host
	}
	return "https://" + req.Host
}

// serveMetadata tells a client where to get a token (RFC 9728).
func (d *door) serveMetadata(w http.ResponseWriter, req *http.Request) {
	if d.issuer == nil {
		http.NotFound(w, req)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Access-Control-Allow-Origin", "*")
	_, _ = w.Write(object{}.withText("resource", d.origin(req)+"/mcp").with("authorization_servers", array([]string{d.Issuer})).
		with("bearer_methods_supported", array([]string{"header"})).json())
}
