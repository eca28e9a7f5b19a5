package gateway

import (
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

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	minLoginKeyLength = 32
	// leaseTime is longer than a token request may take. An instance that dies or freezes holds a login no longer.
	leaseTime, leasePoll = 40 * time.Second, 50 * time.Millisecond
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

// A vault is the [oauth.Storage] of one principal for one server, in Postgres.
type vault struct {
	database *database
	sealer   sealer
	server   *server
	// owner is the issuer and the subject.
	owner string
	// optional lets a server that has never wanted a login be used without the database.
	optional bool
	// looked says that this vault has been read before.
	looked atomic.Bool
}

func (v *vault) id(name string) string {
	return manifest.Sum(mcp.Strings(v.owner, v.server.name.Lower(), name)).Hex()
}

func (v *vault) Read(name string) ([]byte, error) {
	needed := !v.optional || v.server.wantsLogin.Load()
	if v.looked.Swap(true) && !needed {
		return nil, fs.ErrNotExist
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	var sealed []byte
	const query = `SELECT (SELECT sealed FROM gateway_logins WHERE id = $1)`
	if err := v.database.db.QueryRow(ctx, query, v.id(name)).Scan(&sealed); err != nil && needed {
		v.server.warn(fmt.Sprintf("a login cannot be read, since the database failed: %v", err))
		return nil, ErrDatabase
	}
	if sealed == nil {
		return nil, fs.ErrNotExist
	}
	v.server.wantsLogin.Store(true)
	data, err := v.sealer.open("login "+v.id(name), sealed)
	if err != nil {
		v.server.warn("a stored login was encrypted with another login-key, so its owner must log in again")
		return nil, fs.ErrNotExist
	}
	return data, nil
}

func (v *vault) Write(name string, data []byte) error {
	return v.set(name, v.sealer.seal("login "+v.id(name), data))
}

func (v *vault) Remove(name string) error { return v.set(name, nil) }

// set changes the row that [vault.Lock] has made.
func (v *vault) set(name string, sealed []byte) error {
	const update = `UPDATE gateway_logins SET sealed = $2 WHERE id = $1 RETURNING 1`
	_, err := v.database.query(context.Background(), update, v.id(name), sealed)
	return err
}

// Lock takes a lease. A lock of Postgres would hold a connection for as long as an issuer takes to answer.
func (v *vault) Lock(name string, briefly bool) (unlock func(), err error) {
	ctx, id, holder := context.Background(), v.id(name), rand.Text()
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
