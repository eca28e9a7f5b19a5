package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// renewEarly is how long before its expiry a token is renewed. A short-lived token is renewed at half of its lifetime.
const renewEarly = time.Minute

type tokens struct {
	Access  string `json:"access,omitempty"`
	Refresh string `json:"refresh,omitempty"`
	// Both times are zero if the issuer gave no expiry.
	Expires time.Time `json:"expires,omitzero"`
	Renew   time.Time `json:"renew,omitzero"`
}

func (t tokens) valid(now time.Time) bool {
	return t.Access != "" && (t.Expires.IsZero() || now.Before(t.Expires))
}

func (t tokens) due(now time.Time) bool { return !t.Renew.IsZero() && !now.Before(t.Renew) }

// grant requests tokens, and puts them in r. Package oauth2 cannot do this, because it cannot name the resource in a
// refresh.
func (f *fetcher) grant(ctx context.Context, r *record, form url.Values) error {
	form.Set("resource", r.Resource)
	asked := time.Now().UTC()
	a, err := f.post(ctx, r.TokenURL, r.Client, form)
	if err != nil {
		return err
	}
	var got struct {
		Access  string `json:"access_token"`
		Type    string `json:"token_type"`
		Refresh string `json:"refresh_token"`
		Scope   string `json:"scope"`
		// Some issuers put this number in quotes.
		Life jsontext.Value `json:"expires_in"`
	}
	if a.status != http.StatusOK || json.Unmarshal(a.body, &got) != nil || got.Access == "" {
		return a.denial()
	}
	isInvisible := func(c rune) bool { return c <= ' ' || c > '~' }
	if !strings.EqualFold(got.Type, "bearer") || strings.ContainsFunc(got.Access, isInvisible) {
		return errors.New("the authorization server's token is not a bearer token")
	}
	r.Tokens = tokens{Access: got.Access, Refresh: cmp.Or(got.Refresh, r.Tokens.Refresh)}
	if seconds, err := strconv.ParseUint(strings.Trim(string(got.Life), `"`), 10, 32); err == nil && seconds > 0 {
		life := time.Duration(seconds) * time.Second
		r.Tokens.Expires, r.Tokens.Renew = asked.Add(life), asked.Add(life-min(renewEarly, life/2))
	}
	if got.Scope != "" {
		r.Scopes = scopes(got.Scope)
	}
	return nil
}

// An Error reports a login that could not be read or renewed. Its text may quote an authorization server.
type Error struct{ cause error }

func (e *Error) Error() string { return "the login cannot be used: " + e.cause.Error() }
func (e *Error) Unwrap() error { return e.cause }

// Do is like client.Do, but adds the token for the request's URL if there is one. After a 401 it renews the token and
// tries once more, so a 401 that it returns means that a login is needed. The client must not follow redirects. A
// request with its own Authorization or Host header is sent unchanged.
func (s *Store) Do(client *http.Client, req *http.Request) (*http.Response, error) {
	path := s.path(req.URL.String())
	if path == "" || req.Header.Get("Authorization") != "" || req.Host != req.URL.Host {
		return client.Do(req)
	}
	token, err := s.token(req, path, "")
	if err != nil {
		return nil, err
	}
	resp, err := send(client, req, token)
	if err == nil && resp.StatusCode == http.StatusUnauthorized && token != "" {
		var next string
		if next, err = s.token(req, path, token); err != nil || next != "" {
			_ = resp.Body.Close()
		}
		if next != "" {
			resp, err = send(client, req, next)
		}
	}
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusForbidden && Demanded(resp) && token != "" {
		noteWanted(path, challenge(resp.Header)["scope"])
	}
	return resp, nil
}

// Demanded reports whether a reply asks for a login, or for one with more scopes.
func Demanded(resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized ||
		resp.StatusCode == http.StatusForbidden && challenge(resp.Header)["error"] == "insufficient_scope"
}

func send(client *http.Client, req *http.Request, token string) (_ *http.Response, err error) {
	req = req.Clone(req.Context())
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	if req.GetBody != nil {
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	return client.Do(req)
}

// token returns an access token other than rejected, or none. It reads the file each time, so
// that a running guard follows a login, a logout and another process's renewal.
func (s *Store) token(req *http.Request, path, rejected string) (string, error) {
	r, err := readRecord(path)
	if r != nil && r.Tokens.Refresh != "" && (r.Tokens.due(time.Now()) || r.Tokens.Access == rejected) {
		// The request uses up the old refresh token, so its answer is needed even if the caller cancels.
		err = s.renew(context.WithoutCancel(req.Context()), req.URL.String(), path, r, rejected)
	}
	switch {
	case r != nil && r.Tokens.valid(time.Now()) && r.Tokens.Access != rejected:
		return r.Tokens.Access, nil
	case err != nil:
		return "", &Error{err}
	}
	return "", nil
}

// renew brings r up to date. An issuer that sees a refresh token twice assumes that it was stolen, and ends the login.
// So a process asks for new tokens only if it holds the lock and finds the file unchanged.
func (s *Store) renew(ctx context.Context, server, path string, r *record, rejected string) error {
	takeLock := lock
	if r.Tokens.valid(time.Now()) && r.Tokens.Access != rejected {
		takeLock = lockBriefly
	}
	unlock, err := takeLock(path)
	if err != nil {
		return err
	}
	defer unlock()
	seen := r.Tokens
	current, err := readRecord(path)
	if err != nil {
		return err
	}
	*r = *cmp.Or(current, &record{})
	if r.Tokens != seen {
		return nil
	}
	f, err := s.fetcher(server, r.Address)
	if err == nil {
		err = f.grant(ctx, r, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {seen.Refresh}})
	}
	if denied, ok := errors.AsType[*denial](err); ok && denied.isPermanent() {
		r.Tokens = tokens{}
	} else if err != nil {
		return fmt.Errorf("renewing its token: %w", err)
	}
	return r.write(path)
}

// noteWanted records scopes for the next login. It ignores failures, because the user can still give --scope.
func noteWanted(path, scope string) {
	unlock, err := lockBriefly(path)
	if err != nil {
		return
	}
	defer unlock()
	if r, _ := readRecord(path); r != nil {
		r.Wanted = scopes(append(r.Wanted, scope)...)
		_ = r.write(path)
	}
}
