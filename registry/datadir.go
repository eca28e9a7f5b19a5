package registry

import (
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
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

const (
	// startLock is an advisory lock under which replicas start one after another.
	startLock       = 0x61737361795f3031
	adminTokenLife  = 365 * 24 * time.Hour
	minSecretLength = 26
)

// establish loads the registry's key, secret and origin, or makes them at the first start. The files
// come before the ledger: a crash between the two leaves files that the next start takes up.
func (r *Registry) establish(ctx context.Context, o Options) error {
	conn, err := pgx.ConnectConfig(ctx, r.db.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock($1)`, int64(startLock)); err != nil {
		return err
	}
	j := &journal.Journal{DB: r.db, SeenFile: filepath.Join(o.Dir, "last-status.json"), Log: r.log}
	dir := dataDir{path: o.Dir}
	if dir.established, err = journal.Exists(ctx, r.db, j.SeenFile); err != nil {
		return err
	}
	if j.Key, j.Anchor, err = dir.identity(o.Origin); err != nil {
		return err
	}
	if r.tokenSecret, err = dir.file("token.secret", 0o600, func() ([]byte, error) { return []byte(rand.Text() + rand.Text()), nil }); err != nil {
		return err
	}
	if len(r.tokenSecret) < minSecretLength {
		return refuse(Invalid, "%s is too short to be a secret; restore it from a backup", filepath.Join(o.Dir, "token.secret"))
	}
	if err := j.Start(ctx); err != nil {
		return err
	}
	r.journal = j
	return r.writeAdminToken(ctx, filepath.Join(o.Dir, "admin.token"), o.NewAdminToken)
}

type dataDir struct {
	path string
	// established means that there is a ledger, which no new key could continue.
	established bool
}

func (d dataDir) file(name string, mode fs.FileMode, create func() ([]byte, error)) ([]byte, error) {
	path := filepath.Join(d.path, name)
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if d.established {
		return nil, refuse(Invalid, "%s is missing, and this registry has been started before; copy registry.key, token.secret and trust.json from its data folder or a backup", path)
	}
	if data, err = create(); err != nil {
		return nil, err
	}
	return data, atomicwriter.WriteFile(path, data, mode)
}

func (d dataDir) identity(origin ledger.Origin) (key *signing.Key, anchor ledger.Anchor, err error) {
	data, err := d.file("registry.key", 0o600, func() ([]byte, error) {
		key, err := signing.GenerateKey()
		if err != nil {
			return nil, err
		}
		return key.PKCS8()
	})
	if err != nil {
		return nil, anchor, err
	}
	if key, err = signing.ParseKey(data, nil); err != nil {
		return nil, anchor, refuse(Invalid, "%s: %v", filepath.Join(d.path, "registry.key"), err)
	}
	data, err = d.file("trust.json", 0o644, func() ([]byte, error) {
		if origin == "" {
			origin = ledger.Origin("assay-" + strings.ToLower(rand.Text()[:16]))
		}
		return ledger.Anchor{Origin: origin, Epoch: 1, Keys: []ledger.AnchorKey{{Identity: key.Identity()}}}.Encode(), nil
	})
	if err != nil {
		return nil, anchor, err
	}
	switch anchor, err = ledger.ParseAnchor(data); {
	case err != nil:
		return nil, anchor, refuse(Invalid, "%s: %v", filepath.Join(d.path, "trust.json"), err)
	case origin != "" && origin != anchor.Origin:
		return nil, anchor, refuse(Invalid, "this registry's origin is %s, and an origin never changes", anchor.Origin)
	case !slices.ContainsFunc(anchor.Keys, func(k ledger.AnchorKey) bool { return k.Identity == key.Identity() && k.Last == nil }):
		return nil, anchor, refuse(Invalid, "registry.key is not the key in trust.json; restore both from one backup")
	}
	_, err = dataDir{path: d.path}.file("registry.pub", 0o644, func() ([]byte, error) { return key.Identity().PEM(), nil })
	return key, anchor, err
}

// writeAdminToken writes the file before it commits the row. A crash between the two leaves no
// token at all, so the next start tries again.
func (r *Registry) writeAdminToken(ctx context.Context, path string, force bool) error {
	return pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		var some bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM tokens)`).Scan(&some); err != nil || some && !force {
			return err
		}
		token, err := r.issue(ctx, tx, "admin", Admin, adminTokenLife)
		if err != nil {
			return err
		}
		if err := atomicwriter.WriteFile(path, []byte(token.Secret+"\n"), 0o600); err != nil {
			return fmt.Errorf("cannot write the admin token: %w", err)
		}
		return nil
	})
}
