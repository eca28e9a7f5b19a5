// Package oauth logs in to remote MCP servers, and keeps their tokens. docs/oauth.md describes the exchange.
//
// [Store.Login] needs a person and a browser. After it, [Store.Do] adds the token to requests for
// that very URL, and renews it; any number of processes may share one store. The files keep out
// other users, and not other programs of this one.
package oauth

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	mediaType      = "application/vnd.assay.login.v1+json"
	maxRecordBytes = 4 << 20
	// minHiddenBytes keeps a short token from blanking ordinary words.
	minHiddenBytes = 8
)

// A Store is a folder of logins, one for each server's URL. A nil Store has none for any URL.
type Store struct {
	Dir string
	// Allowed returns where trust lets a server send a login, beside public addresses. It may be nil.
	Allowed func() ([]Allowance, error)
}

// A record is one login, with all that a renewal needs: the server has no say after the login.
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
	// Wanted has the scopes that the server has missed since, for the next login to ask for.
	Wanted []string `json:"wanted,omitempty"`
	Tokens tokens   `json:"tokens,omitzero"`
}

// A State says what a login is good for.
type State string

// The states.
const (
	None State = "none"
	// Valid means that the access token has not expired. The server may still have revoked it.
	Valid State = "valid"
	// Renewable means that it has, and that the next request will try the refresh token.
	Renewable State = "renewable"
	// Ended means that only a new login helps.
	Ended State = "ended"
)

// A Status describes a login, and holds no secret. All but its State is untrusted text.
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
	s := Status{URL: r.Label, State: Ended, Issuer: r.Issuer, ClientID: r.Client.ID, Scopes: r.Scopes, Expires: r.Tokens.Expires}
	if r.Tokens.valid(now) {
		s.State = Valid
	} else if r.Tokens.Refresh != "" {
		s.State = Renewable
	}
	return s
}

// Status says where the login for a URL stands. It contacts nobody.
func (s *Store) Status(url string) (Status, error) {
	r, err := read(s.path(url))
	if r == nil {
		return Status{State: None}, err
	}
	return r.status(time.Now()), nil
}

// List returns every login, by URL.
func (s *Store) List() ([]Status, error) {
	paths, err := s.paths()
	var all []Status
	for _, path := range paths {
		r, failure := read(path)
		if err = cmp.Or(err, failure); r != nil {
			all = append(all, r.status(time.Now()))
		}
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.URL, b.URL) })
	return all, err
}

// Hide blanks the URL's access token in a text, since servers repeat what they are given.
func (s *Store) Hide(url, text string) string {
	if r, _ := read(s.path(url)); r != nil && len(r.Tokens.Access) >= minHiddenBytes {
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

func (s *Store) paths() (paths []string, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".json" {
			paths = append(paths, filepath.Join(s.Dir, e.Name()))
		}
	}
	return paths, err
}

// read returns nil if there is no login.
func read(path string) (*record, error) {
	if path == "" {
		return nil, nil
	}
	data, err := files.Read(path, maxRecordBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
		return nil, fmt.Errorf("%s is open to other users, so its token is not used", path)
	}
	r := new(record)
	// The parser's own error could quote a token.
	if json.Unmarshal(data, r) != nil || r.MediaType != mediaType {
		return nil, fmt.Errorf("%s is not a login that this version can read", path)
	}
	return r, nil
}

func (r *record) write(path string) error {
	data, err := files.Encode(r)
	if err != nil {
		return err
	}
	return files.WritePrivate(path, data)
}

// lock is held over each change to a login, and over the exchange that leads to it.
func lock(path string) (unlock func(), err error) { return files.Lock(path + ".lock") }

// lockBriefly is for a change that a request can do without. The lock's holder may be suspended.
func lockBriefly(path string) (unlock func(), err error) {
	return files.LockWithin(path+".lock", time.Second)
}
