package gateway

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	minLoginKeyLength = 32
	// leaseTime is longer than a token request may take. An instance that dies or freezes holds a login no longer.
	leaseTime, leasePoll = 40 * time.Second, 50 * time.Millisecond
	// logoutMemory is how long an instance may be cut off from the database, and still learn of a logout.
	logoutMemory = time.Hour
)

// A sealer encrypts with the key that all instances share. A purpose binds the text to one use and one owner.
type sealer struct{ aead cipher.AEAD }

func newSealer(secret string) (sealer, error) {
	if secret = strings.TrimSpace(secret); len(secret) < minLoginKeyLength {
		const text = `login-key must have at least %d random characters; make one with "openssl rand -base64 32"`
		return sealer{}, fmt.Errorf(text, minLoginKeyLength)
	}
	key, err := hkdf.Key(sha256.New, []byte(secret), nil, "assay gateway logins", 32)
	if err != nil {
		return sealer{}, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return sealer{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return sealer{aead}, err
}

func (s sealer) seal(purpose string, data []byte) []byte {
	return s.aead.Seal(nil, nil, data, []byte(purpose))
}

func (s sealer) open(purpose string, sealed []byte) ([]byte, error) {
	return s.aead.Open(nil, nil, sealed, []byte(purpose))
}

// A vault is the [oauth.Storage] of one principal for one server. It is one row in Postgres, which holds one login
// together with that login's name. The name stands for the server's URL, so no token follows a pin to another URL.
type vault struct {
	database *database
	sealer   sealer
	server   *server
	// id is a hash of the issuer, the subject and the server's name.
	id string
	// optional lets a server that has never wanted a login be used without the database.
	optional bool
	wasRead  atomic.Bool
}

func (v *vault) Read(name string) ([]byte, error) {
	needed := !v.optional || v.server.wantsLogin.Load()
	if v.wasRead.Swap(true) && !needed {
		return nil, fs.ErrNotExist
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	var sealed []byte
	const query = `SELECT (SELECT sealed FROM gateway_logins WHERE id = $1)`
	if err := v.database.db.QueryRow(ctx, query, v.id).Scan(&sealed); err != nil && needed {
		v.server.warn(fmt.Sprintf("a login cannot be read, since the database failed: %v", err))
		return nil, ErrDatabase
	}
	if sealed == nil {
		return nil, fs.ErrNotExist
	}
	return v.open(name, sealed)
}

func (v *vault) seal(name string, login []byte) []byte {
	return v.sealer.seal("login "+v.id, append([]byte(name+"\n"), login...))
}

// open undoes [vault.seal]. A login of another name, owner or key does not exist.
func (v *vault) open(name string, sealed []byte) ([]byte, error) {
	data, err := v.sealer.open("login "+v.id, sealed)
	if err != nil {
		v.server.warn("a stored login was encrypted with another login-key, so its owner must log in again")
	}
	login, found := bytes.CutPrefix(data, []byte(name+"\n"))
	if !found {
		return nil, fs.ErrNotExist
	}
	v.server.wantsLogin.Store(true)
	return login, nil
}

// Write changes the row that [vault.Lock] has made.
func (v *vault) Write(name string, login []byte) error {
	const update = `UPDATE gateway_logins SET sealed = $2 WHERE id = $1 RETURNING 1`
	_, err := v.database.query(context.Background(), update, v.id, v.seal(name, login))
	return err
}

// Remove also records the logout, for every instance to find.
func (v *vault) Remove(string) error {
	const update = `UPDATE gateway_logins SET sealed = NULL, logged_out_at = now() WHERE id = $1 RETURNING 1`
	_, err := v.database.query(context.Background(), update, v.id)
	return err
}

// discard removes the login without reading it, and reports whether there was one.
func (v *vault) discard(ctx context.Context) (found bool, err error) {
	n, err := v.database.query(ctx, `SELECT count(sealed) FROM gateway_logins WHERE id = $1`, v.id)
	if n == 0 {
		return false, err
	}
	unlock, err := v.Lock("", false)
	if err != nil {
		return false, err
	}
	defer unlock()
	return true, v.Remove("")
}

// recentLogouts returns when each login was removed, by this machine's clock.
func (d *database) recentLogouts(ctx context.Context) (map[string]time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// An error of the query is also returned when its rows are read.
	rows, _ := d.db.Query(ctx, `SELECT id, now() - logged_out_at FROM gateway_logins
		WHERE logged_out_at > now() - $1::interval`, logoutMemory)
	logouts := map[string]time.Time{}
	var id string
	var age time.Duration
	_, err := pgx.ForEachRow(rows, []any{&id, &age}, func() error {
		logouts[id] = time.Now().Add(-age)
		return nil
	})
	return logouts, err
}

// Lock takes a lease. A lock of Postgres would hold a connection for as long as an issuer takes to answer.
func (v *vault) Lock(_ string, briefly bool) (unlock func(), err error) {
	ctx, id, holder := context.Background(), v.id, rand.Text()
	deadline := time.Now().Add(leaseTime)
	if briefly {
		deadline = time.Now().Add(time.Second)
	}
	for ; time.Now().Before(deadline); time.Sleep(leasePoll) {
		taken, err := v.database.query(ctx, `WITH taken AS (
				INSERT INTO gateway_logins AS login (id, locked_by, locked_until) VALUES ($1, $2, now() + $3::interval)
				ON CONFLICT (id) DO UPDATE SET locked_by = $2, locked_until = now() + $3::interval
				WHERE login.locked_until IS NULL OR login.locked_until < now() RETURNING 1
			) SELECT count(*) FROM taken`, id, holder, leaseTime)
		if err != nil {
			return nil, err
		}
		if taken == 1 {
			return func() {
				// If this fails, the lease runs out.
				_, _ = v.database.query(ctx, `WITH freed AS (
						UPDATE gateway_logins SET locked_until = NULL WHERE id = $1 AND locked_by = $2
					) SELECT 0`, id, holder)
			}, nil
		}
	}
	return nil, errors.New("another instance is changing the login")
}
