// Package oauth logs in to remote MCP servers, and keeps their tokens. docs/oauth.md describes the exchange.
//
// [Store.Login] needs a person and a browser. After it, [Store.Do] adds the token to requests for exactly that URL,
// and renews it. Any number of processes may share one store. The files are protected from other users, but not from
// the same user's other programs.
//
// Only the WWW-Authenticate header is parsed by go-sdk's oauthex. Its discovery functions cannot replace the ones
// here. They refuse private addresses even where the user's trust allows them, accept any PKCE method, and turn errors
// into text, so that a refused address looks like a network failure. They also need a second request to accept a
// resource above the server's URL. Wrapping them to keep these checks would take more code than it saves.
package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	mediaType      = "application/vnd.assay.login.v1+json"
	maxRecordBytes = 4 << 20
	// minHiddenBytes keeps a very short token from hiding ordinary words.
	minHiddenBytes = 8
)

// A Store is a folder of logins, one for each server's URL. A nil Store has none for any URL.
type Store struct {
	Dir string
	// Storage, if set, keeps the logins in place of the folder. [Store.List] does not see it.
	Storage Storage
	// Allowed returns the places that a login may reach in addition to public addresses. It may be nil.
	Allowed func() ([]Allowance, error)
	// OnToken is given each access token before [Store.Do] sends it. It may be nil.
	OnToken func(token string)
}

// A record is one login, with everything that a renewal needs, so that the server cannot redirect a renewal.
type record struct {
	MediaType string `json:"mediaType"`
	// Label is the URL as it was written, with any placeholder unfilled.
	Label string `json:"label"`
	// Address is where the server answered, unless a proxy hid that.
	Address  netip.Addr `json:"address,omitzero"`
	Resource string     `json:"resource"`
	Issuer   string     `json:"issuer"`
	TokenURL string     `json:"tokenEndpoint"`
	Revoke   string     `json:"revocationEndpoint,omitempty"`
	Client   client     `json:"client"`
	Scopes   []string   `json:"scopes,omitempty"`
	// Wanted has the scopes that the server has asked for since the login. The next login requests them.
	Wanted []string `json:"wanted,omitempty"`
	Tokens tokens   `json:"tokens,omitzero"`
}

// A State says whether a login can be used.
type State string

// The states.
const (
	None State = "none"
	// Valid means that the access token has not expired. The server may still have revoked it.
	Valid State = "valid"
	// Renewable means that the access token has expired, and the next request will try the refresh token.
	Renewable State = "renewable"
	// Ended means that the user has to log in again.
	Ended State = "ended"
)

// A Status describes a login, and holds no secret. Every field except State is untrusted text.
type Status struct {
	URL      string    `json:"url"`
	State    State     `json:"state"`
	Issuer   string    `json:"issuer,omitempty"`
	ClientID string    `json:"clientId,omitempty"`
	Scopes   []string  `json:"scopes,omitempty"`
	Expires  time.Time `json:"expires,omitzero"`
}

// Usable reports whether a request would carry a token.
func (s Status) Usable() bool { return s.State == Valid || s.State == Renewable }

func (r *record) status(now time.Time) Status {
	s := Status{URL: r.Label, State: Ended, Issuer: r.Issuer, ClientID: r.Client.ID, Scopes: r.Scopes,
		Expires: r.Tokens.Expires}
	if r.Tokens.valid(now) {
		s.State = Valid
	} else if r.Tokens.Refresh != "" {
		s.State = Renewable
	}
	return s
}

// Status describes the login for a URL, without using the network.
func (s *Store) Status(url string) (Status, error) {
	r, err := s.read(s.path(url))
	if r == nil {
		return Status{State: None}, err
	}
	return r.status(time.Now()), nil
}

// List returns every login, by URL.
func (s *Store) List() ([]Status, error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []Status
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".json" {
			continue
		}
		r, failure := s.read(filepath.Join(s.Dir, e.Name()))
		err = cmp.Or(err, failure)
		if r != nil {
			all = append(all, r.status(time.Now()))
		}
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.URL, b.URL) })
	return all, err
}

// Hide removes the URL's access token from a text, because a server may repeat the token in an error.
func (s *Store) Hide(url, text string) string {
	if r, _ := s.read(s.path(url)); r != nil && len(r.Tokens.Access) >= minHiddenBytes {
		return strings.ReplaceAll(text, r.Tokens.Access, "[hidden]")
	}
	return text
}

// path is empty for a URL that can have no login.
func (s *Store) path(url string) string {
	u, err := parseServer(url)
	if s == nil || err != nil {
		return ""
	}
	return filepath.Join(s.Dir, manifest.Sum([]byte(u.String())).Hex()+".json")
}

// read returns nil if there is no login.
func (s *Store) read(path string) (*record, error) {
	if path == "" {
		return nil, nil
	}
	data, err := s.storage().Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r := new(record)
	// The parser's own error could quote a token.
	if json.Unmarshal(data, r) != nil || r.MediaType != mediaType {
		return nil, fmt.Errorf("%s is not a login that this version can read", path)
	}
	return r, nil
}

func (s *Store) write(path string, r *record) error {
	data, err := files.Encode(r)
	if err != nil {
		return err
	}
	return s.storage().Write(path, data)
}

func (s *Store) storage() Storage {
	if s.Storage == nil {
		return folder{}
	}
	return s.Storage
}

// A Logout is the result of [Store.Logout]. The login is removed from this machine even if it was not revoked.
type Logout struct {
	// Found is false if there was none.
	Found bool `json:"found"`
	// Revoked means that the issuer has ended its tokens too. If not, Reason says why.
	Revoked bool   `json:"revoked"`
	Reason  string `json:"reason,omitempty"`
}

// Logout deletes the login for a URL, and asks its issuer to revoke the tokens (RFC 7009).
func (s *Store) Logout(ctx context.Context, server string) (Logout, error) {
	path := s.path(server)
	if r, err := s.read(path); r == nil && err == nil {
		return Logout{}, nil
	}
	unlock, err := s.storage().Lock(path, false)
	if err != nil {
		return Logout{}, err
	}
	r, revokeErr := s.read(path)
	err = s.storage().Remove(path)
	unlock()
	if err != nil {
		return Logout{}, err
	}
	if r != nil {
		revokeErr = s.revoke(ctx, server, r)
	}
	out := Logout{Found: true, Revoked: revokeErr == nil}
	if revokeErr != nil {
		out.Reason = revokeErr.Error()
	}
	return out, nil
}

func (s *Store) revoke(ctx context.Context, server string, r *record) error {
	if r.Revoke == "" {
		return errors.New("the authorization server offers no revocation")
	}
	f, err := s.fetcher(server, r.Address)
	if err != nil {
		return err
	}
	for _, token := range []string{r.Tokens.Refresh, r.Tokens.Access} {
		if token == "" {
			continue
		}
		if a, err := f.post(ctx, r.Revoke, r.Client, url.Values{"token": {token}}); err != nil {
			return err
		} else if a.status != http.StatusOK {
			return a.denial()
		}
	}
	return nil
}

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
	if r.Resource != "" {
		form.Set("resource", r.Resource)
	}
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
// tries once more, so a 401 that it returns means that a login is needed. The client must follow no redirect to
// another origin. A request with its own Authorization or Host header is sent unchanged.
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
		s.noteWanted(path, challenge(resp.Header)["scope"])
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
	r, err := s.read(path)
	if r != nil && r.Tokens.Refresh != "" && (r.Tokens.due(time.Now()) || r.Tokens.Access == rejected) {
		// The request uses up the old refresh token, so its answer is needed even if the caller cancels.
		err = s.renew(context.WithoutCancel(req.Context()), req.URL.String(), path, r, rejected)
	}
	switch {
	case r != nil && r.Tokens.valid(time.Now()) && r.Tokens.Access != rejected:
		if s.OnToken != nil {
			s.OnToken(r.Tokens.Access)
		}
		return r.Tokens.Access, nil
	case err != nil:
		return "", &Error{err}
	}
	return "", nil
}

// renew brings r up to date. An issuer that sees a refresh token twice assumes that it was stolen, and ends the login.
// So a process asks for new tokens only if it holds the lock and finds the file unchanged.
func (s *Store) renew(ctx context.Context, server, path string, r *record, rejected string) error {
	unlock, err := s.storage().Lock(path, r.Tokens.valid(time.Now()) && r.Tokens.Access != rejected)
	if err != nil {
		return err
	}
	defer unlock()
	seen := r.Tokens
	current, err := s.read(path)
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
	return s.write(path, r)
}

// noteWanted records scopes for the next login. It ignores failures, because the user can still give --scope.
func (s *Store) noteWanted(path, scope string) {
	unlock, err := s.storage().Lock(path, true)
	if err != nil {
		return
	}
	defer unlock()
	if r, _ := s.read(path); r != nil {
		r.Wanted = scopes(append(r.Wanted, scope)...)
		_ = s.write(path, r)
	}
}
