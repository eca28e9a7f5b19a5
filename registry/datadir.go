package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

const (
	// startLock is an advisory lock under which replicas start one after another.
	startLock       = 0x61737361795f3031
	adminTokenLife  = 365 * 24 * time.Hour
	minSecretLength = 26
)

// The files in the data folder. A key file holds a PEM key, or the name of one in a KMS.
const (
	keyFile     = "registry.key"
	nextKeyFile = "next.key"
	publicFile  = "registry.pub"
	trustFile   = "trust.json"
	secretFile  = "token.secret"
	seenFile    = "last-status.json"
	// firstStartFile is there from before the key is made until the ledger has begun.
	firstStartFile = "first-start"
)

func (r *Registry) path(name string) string { return filepath.Join(r.options.Dir, name) }

// establish loads the registry's key, secret and origin, or makes them at the first start. The files
// come before the ledger: a crash between the two leaves files that the next start takes up.
func (r *Registry) establish(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, r.db.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock($1)`, int64(startLock)); err != nil {
		return err
	}
	if r.has(trustFile) && !r.has(firstStartFile) {
		// A second ledger under the same key would be a fork, and would know of no withdrawal.
		if err := r.requireLedger(ctx); err != nil {
			return err
		}
	}
	established, err := journal.Exists(ctx, r.db, r.path(seenFile))
	if err == nil && !established {
		err = r.create(ctx)
	}
	if err != nil {
		return err
	}
	if err := r.load(ctx, keyFile); err != nil {
		return err
	}
	if err := r.journal.Start(ctx); err != nil {
		return err
	}
	if err := os.RemoveAll(r.path(firstStartFile)); err != nil {
		return err
	}
	return r.writeAdminToken(ctx, r.options.NewAdminToken)
}

func (r *Registry) has(name string) bool {
	_, err := os.Stat(r.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (r *Registry) requireLedger(ctx context.Context) error {
	if found, err := journal.Exists(ctx, r.db, ""); err != nil || found {
		return err
	}
	return model.Errorf(model.Conflict, `%s is a registry's folder, and this database has no ledger; give the database-url that it has run with, or "assay restore" a backup`, r.options.Dir)
}

// ensure writes a file unless it is there.
func (r *Registry) ensure(name string, mode fs.FileMode, content func() ([]byte, error)) error {
	if _, err := os.Stat(r.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := content()
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(r.path(name), data, mode)
}

// ensureKey returns the key in a file, having made one or taken the KMS's if there is none.
func (r *Registry) ensureKey(ctx context.Context, name string) (*signing.Key, error) {
	if err := r.ensure(name, 0o600, func() ([]byte, error) {
		if ref := r.options.KMS; ref != "" {
			_, err := signing.OpenKMS(ctx, ref)
			return []byte(ref + "\n"), err
		}
		key, err := signing.GenerateKey()
		if err != nil {
			return nil, err
		}
		return key.PKCS8()
	}); err != nil {
		return nil, err
	}
	return r.readKey(ctx, name)
}

func (r *Registry) create(ctx context.Context) error {
	if err := r.ensure(firstStartFile, 0o600, func() ([]byte, error) { return nil, nil }); err != nil {
		return err
	}
	key, err := r.ensureKey(ctx, keyFile)
	if err != nil {
		return err
	}
	origin := cmp.Or(r.options.Origin, ledger.Origin("assay-"+strings.ToLower(rand.Text()[:16])))
	return cmp.Or(
		r.ensure(secretFile, 0o600, func() ([]byte, error) { return []byte(rand.Text() + rand.Text()), nil }),
		r.ensure(trustFile, 0o644, func() ([]byte, error) {
			return ledger.Anchor{Origin: origin, Epoch: 1, Keys: []ledger.AnchorKey{{Identity: key.Identity()}}}.Encode(), nil
		}))
}

func (r *Registry) readFile(name string) ([]byte, error) {
	data, err := os.ReadFile(r.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = model.Errorf(model.Invalid, "%s is missing; copy %s, %s and %s from the registry's data folder, or restore a backup", r.path(name), keyFile, secretFile, trustFile)
	}
	return data, err
}

func (r *Registry) readKey(ctx context.Context, name string) (*signing.Key, error) {
	data, err := r.readFile(name)
	if err != nil {
		return nil, err
	}
	ref := strings.TrimSpace(string(data))
	if given := r.options.KMS; given != "" && given != ref {
		return nil, model.Errorf(model.Invalid, `%s holds another key than %s; "assay rotate" changes the key`, r.path(name), given)
	}
	if strings.Contains(ref, "://") && !strings.Contains(ref, "\n") {
		return signing.OpenKMS(ctx, ref)
	}
	key, err := signing.ParseKey(data, nil)
	if err != nil {
		return nil, model.Errorf(model.Invalid, "%s: %v", r.path(name), err)
	}
	return key, nil
}

func (r *Registry) readAnchor() (ledger.Anchor, error) {
	data, err := r.readFile(trustFile)
	if err != nil {
		return ledger.Anchor{}, err
	}
	anchor, err := ledger.ParseAnchor(data)
	if err != nil {
		return anchor, model.Errorf(model.Invalid, "%s: %v", r.path(trustFile), err)
	}
	if origin := r.options.Origin; origin != "" && origin != anchor.Origin {
		return anchor, model.Errorf(model.Invalid, "this registry's origin is %s, and an origin never changes", anchor.Origin)
	}
	return anchor, nil
}

// load reads the data folder, and sets up the journal to sign with the key in that file.
func (r *Registry) load(ctx context.Context, key string) (err error) {
	j := &journal.Journal{DB: r.db, SeenFile: r.path(seenFile), Log: r.log}
	if j.Key, err = r.readKey(ctx, key); err != nil {
		return err
	}
	if j.Anchor, err = r.readAnchor(); err != nil {
		return err
	}
	if !slices.ContainsFunc(j.Anchor.Current().Keys, func(k ledger.AnchorKey) bool { return k.Identity == j.Key.Identity() }) {
		return model.Errorf(model.Invalid, `%s is not a key in use in %s; copy both from one data folder, or finish an "assay rotate"`, key, trustFile)
	}
	if r.tokenSecret, err = r.readFile(secretFile); err == nil && len(r.tokenSecret) < minSecretLength {
		err = model.Errorf(model.Invalid, "%s is too short to be a secret; restore it from a backup", r.path(secretFile))
	}
	if err != nil {
		return err
	}
	r.journal = j
	return r.ensure(publicFile, 0o644, func() ([]byte, error) { return j.Key.Identity().PEM(), nil })
}

// writeAdminToken writes the file before it commits the row. A crash between the two leaves no
// token at all, so the next start tries again.
func (r *Registry) writeAdminToken(ctx context.Context, force bool) error {
	return pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		var some bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM tokens)`).Scan(&some); err != nil || some && !force {
			return err
		}
		token, err := r.issue(ctx, tx, "admin", model.Admin, adminTokenLife)
		if err != nil {
			return err
		}
		if err := atomicwriter.WriteFile(r.path("admin.token"), []byte(token.Secret+"\n"), 0o600); err != nil {
			return fmt.Errorf("cannot write the admin token: %w", err)
		}
		return nil
	})
}
