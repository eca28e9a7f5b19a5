package oauth

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"os"
)

// A Logout says what became of a login. It is gone from this machine either way.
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
	if _, err := os.Lstat(path); path == "" || errors.Is(err, fs.ErrNotExist) {
		return Logout{}, nil
	}
	unlock, err := lock(path)
	if err != nil {
		return Logout{}, err
	}
	r, kept := read(path)
	err = os.Remove(path)
	unlock()
	if err != nil {
		return Logout{}, err
	}
	if r != nil {
		kept = s.revoke(ctx, server, r)
	}
	out := Logout{Found: true, Revoked: kept == nil}
	if kept != nil {
		out.Reason = kept.Error()
	}
	return out, nil
}

func (s *Store) revoke(ctx context.Context, server string, r *record) error {
	if r.Revoke == "" {
		return errors.New("the authorization server offers no revocation")
	}
	u, err := parseServer(server)
	if err != nil {
		return err
	}
	f, err := s.fetcher(u, r.Address)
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
