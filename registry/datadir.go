package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/registry/backup"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// The files in the data folder. A key file holds a PEM key, or the name of a key in a KMS.
const (
	keyFile        = backup.KeyFile
	nextKeyFile    = "next.key"
	publicFile     = "registry.pub"
	trustFile      = "trust.json"
	secretFile     = "token.secret"
	seenFile       = "last-status.json"
	reserveFile    = "reserve"
	postgresFolder = "postgres"
)

// FirstStartFile is in the data folder from before the key is generated until the ledger has begun.
const FirstStartFile = "first-start"

const minSecretLength = 26

// A dataDir is a registry's data folder. If kms or origin is set, the folder's files must agree with it.
type dataDir struct {
	root   string
	kms    string
	origin ledger.Origin
}

func (d dataDir) path(name string) string { return filepath.Join(d.root, name) }

// has is false only if the file certainly does not exist.
func (d dataDir) has(name string) bool {
	_, err := os.Stat(d.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (d dataDir) writeIfMissing(name string, data []byte, mode fs.FileMode) error {
	if _, err := os.Stat(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicwriter.WriteFile(d.path(name), data, mode)
}

// create writes the files of a new registry, and keeps any that an interrupted first start has left.
func (d dataDir) create(ctx context.Context) error {
	if err := d.writeIfMissing(FirstStartFile, nil, 0o600); err != nil {
		return err
	}
	key, err := d.readOrCreateKey(ctx, keyFile)
	if err != nil {
		return err
	}
	origin := cmp.Or(d.origin, ledger.Origin("assay-"+strings.ToLower(rand.Text()[:16])))
	anchor := ledger.Anchor{Origin: origin, Epoch: 1, Keys: []ledger.AnchorKey{{Identity: key.Identity()}}}
	return cmp.Or(
		d.writeIfMissing(secretFile, []byte(rand.Text()+rand.Text()), 0o600),
		d.writeIfMissing(trustFile, anchor.Encode(), 0o644))
}

// NewDataFiles returns the files of a new registry's data folder by name, for a caller that must store them safely
// before the ledger begins. If origin is empty, it is random.
func NewDataFiles(ctx context.Context, origin ledger.Origin) (map[string][]byte, error) {
	root, err := os.MkdirTemp("", "assay-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(root)
	d, files := dataDir{root: root, origin: origin}, map[string][]byte{}
	if err := d.create(ctx); err != nil {
		return nil, err
	}
	for _, name := range []string{FirstStartFile, keyFile, secretFile, trustFile} {
		if files[name], err = d.read(name); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (d dataDir) readOrCreateKey(ctx context.Context, name string) (*signing.Key, error) {
	if !d.has(name) {
		data, err := d.newKeyFile(ctx)
		if err == nil {
			err = d.writeIfMissing(name, data, 0o600)
		}
		if err != nil {
			return nil, err
		}
	}
	return d.readKey(ctx, name)
}

func (d dataDir) newKeyFile(ctx context.Context) ([]byte, error) {
	if d.kms != "" {
		_, err := signing.OpenKMS(ctx, d.kms)
		return []byte(d.kms + "\n"), err
	}
	key, err := signing.GenerateKey()
	if err != nil {
		return nil, err
	}
	return key.PKCS8()
}

func (d dataDir) read(name string) ([]byte, error) {
	data, err := os.ReadFile(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = model.Errorf(model.Invalid,
			"%s is missing; copy %s, %s and %s from the registry's data folder, or restore a backup",
			d.path(name), keyFile, secretFile, trustFile)
	}
	return data, err
}

func (d dataDir) readKey(ctx context.Context, name string) (*signing.Key, error) {
	data, err := d.read(name)
	if err != nil {
		return nil, err
	}
	ref := strings.TrimSpace(string(data))
	if d.kms != "" && d.kms != ref {
		return nil, model.Errorf(model.Invalid,
			`%s holds another key than %s; "assay rotate" changes the key`, d.path(name), d.kms)
	}
	if strings.Contains(ref, "://") && !strings.Contains(ref, "\n") {
		return signing.OpenKMS(ctx, ref)
	}
	key, err := signing.ParseKey(data, nil)
	if err != nil {
		return nil, model.Errorf(model.Invalid, "%s: %v", d.path(name), err)
	}
	return key, nil
}

func (d dataDir) readSecret() ([]byte, error) {
	secret, err := d.read(secretFile)
	if err == nil && len(secret) < minSecretLength {
		err = model.Errorf(model.Invalid,
			"%s is too short to be a secret; restore it from a backup", d.path(secretFile))
	}
	return secret, err
}

func (d dataDir) readAnchor() (ledger.Anchor, error) {
	data, err := d.read(trustFile)
	if err != nil {
		return ledger.Anchor{}, err
	}
	a, err := ledger.ParseAnchor(data)
	if err != nil {
		return a, model.Errorf(model.Invalid, "%s: %v", d.path(trustFile), err)
	}
	if d.origin != "" && d.origin != a.Origin {
		return a, model.Errorf(model.Invalid, "this registry's origin is %s, and an origin never changes", a.Origin)
	}
	return a, nil
}

func (d dataDir) writeAnchor(a ledger.Anchor) error {
	if err := a.Check(); err != nil {
		return err
	}
	return atomicwriter.WriteFile(d.path(trustFile), a.Encode(), 0o644)
}

func hasKey(a ledger.Anchor, key *signing.Key) bool {
	return slices.ContainsFunc(a.Keys, func(k ledger.AnchorKey) bool { return k.Identity == key.Identity() })
}
