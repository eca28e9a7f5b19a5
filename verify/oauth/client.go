package oauth

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"
)

// The ways in which a client shows its secret.
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
)

// A client is what one issuer knows Assay as. The first members are those of RFC 7591.
type client struct {
	ID     string `json:"client_id"`
	Secret string `json:"client_secret,omitempty"`
	Method string `json:"token_endpoint_auth_method,omitempty"`
	// Redirect is set for a client that a person has registered, which the next login uses again.
	Redirect string `json:"redirect,omitempty"`
}

// method returns how to show a secret. An issuer that names no way takes Basic.
func (m issuerMetadata) method() string {
	if slices.Contains(m.AuthMethods, authPost) && !slices.Contains(m.AuthMethods, authBasic) {
		return authPost
	}
	return authBasic
}

func (f *fetcher) register(ctx context.Context, m issuerMetadata, redirect string) (c client, err error) {
	const byHand = "register a client there, and give --client-id"
	if m.Register == "" {
		return c, fmt.Errorf("%.200q does not register clients by itself; %s", m.Issuer, byHand)
	}
	method := authNone
	if len(m.AuthMethods) > 0 && !slices.Contains(m.AuthMethods, authNone) {
		method = m.method()
	}
	body, err := json.Marshal(struct {
		Name      string   `json:"client_name"`
		Type      string   `json:"application_type"`
		Redirects []string `json:"redirect_uris"`
		Grants    []string `json:"grant_types"`
		Responses []string `json:"response_types"`
		Method    string   `json:"token_endpoint_auth_method"`
	}{"Assay", "native", []string{redirect}, []string{"authorization_code", "refresh_token"}, []string{"code"}, method})
	if err != nil {
		return c, err
	}
	a, err := f.call(ctx, m.Register, http.Header{"Content-Type": {"application/json"}}, string(body))
	if err != nil {
		return c, fmt.Errorf("registering a client: %w", err)
	}
	if a.status/100 != 2 || json.Unmarshal(a.body, &c) != nil || c.ID == "" {
		return c, fmt.Errorf("no client was registered: %w; %s", a.denial(), byHand)
	}
	return client{ID: c.ID, Secret: c.Secret, Method: cmp.Or(c.Method, m.method())}, nil
}

// post sends a form in the client's name.
func (f *fetcher) post(ctx context.Context, to string, c client, form url.Values) (answer, error) {
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	form.Set("client_id", c.ID)
	switch {
	case c.Secret == "" || c.Method == authNone:
	case c.Method == authPost:
		form.Set("client_secret", c.Secret)
	default:
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(url.QueryEscape(c.ID)+":"+url.QueryEscape(c.Secret))))
	}
	return f.call(ctx, to, header, form.Encode())
}

// A denial is an authorization server's error. Its description is not read, since it may repeat a secret.
type denial struct {
	status int
	Code   string `json:"error"`
}

func (d *denial) Error() string {
	if d.Code == "" {
		return fmt.Sprintf("the authorization server's answer (HTTP %d) is not what OAuth specifies", d.status)
	}
	return fmt.Sprintf("the authorization server answered %.40q", d.Code)
}

// final reports whether the same request can never succeed.
func (d *denial) final() bool {
	return slices.Contains([]string{"invalid_grant", "invalid_client", "unauthorized_client", "unsupported_grant_type"}, d.Code)
}

func (a answer) denial() *denial {
	d := &denial{status: a.status}
	_ = json.Unmarshal(a.body, d)
	return d
}
