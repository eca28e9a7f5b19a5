package verify

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const memoryMediaType = "application/vnd.assay.client-status.v1+json"

// A memory is what this client knows of one registry's ledger. Its size follows the pins and
// the withdrawals, not the catalog.
type memory struct {
	MediaType string `json:"mediaType"`
	// Anchor is the fingerprint of the trust under which the status was accepted.
	Anchor    manifest.Digest `json:"anchor"`
	Signed    []byte          `json:"status"`
	Withdrawn []byte          `json:"withdrawn"`
	// Logged has the approvals whose inclusion was proven. Each later status continues the one
	// that they were proven against, so they stay included.
	Logged map[manifest.Digest]bool `json:"logged"`
	// Revoked outlives epochs and keys.
	Revoked ledger.Withdrawn `json:"revoked"`

	status    ledger.Status
	withdrawn ledger.Withdrawn
}

// errRaced means that another process has moved the memory on, so a proof from it is needed.
var errRaced = errors.New("another process keeps changing the stored status")

func (v *Verifier) memoryPath(origin ledger.Origin) string {
	return filepath.Join(v.options.Home, "status", manifest.Sum([]byte(origin)).Hex()+".json")
}

func (v *Verifier) recall(r Registry) (*memory, error) {
	m := &memory{MediaType: memoryMediaType, Anchor: r.Fingerprint(), Logged: map[manifest.Digest]bool{}, Revoked: ledger.Withdrawn{}}
	path := v.memoryPath(r.Origin)
	data, err := files.Read(path, files.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	}
	if err == nil {
		err = m.decode(data, r)
	}
	if err != nil {
		return nil, problemf(Stale, "the stored status of %s is damaged (%v); remove %s to start again from the registry's present one", r.Origin, err, path)
	}
	return m, nil
}

func (m *memory) decode(data []byte, r Registry) error {
	var stored memory
	if err := strictjson.Decode(data, &stored); err != nil {
		return err
	}
	if stored.MediaType != memoryMediaType {
		return fmt.Errorf("its mediaType is not %s", memoryMediaType)
	}
	maps.Copy(m.Revoked, stored.Revoked)
	status, err := r.OpenStatus(stored.Signed)
	if err != nil && stored.Anchor != m.Anchor {
		// The user has trusted a new epoch, or retired the key that signed this status.
		return nil
	}
	if err != nil {
		return err
	}
	maps.Copy(m.Logged, stored.Logged)
	return m.accept(status, stored.Signed, stored.Withdrawn)
}

// accept makes a verified status the newest.
func (m *memory) accept(status ledger.Status, signed, list []byte) error {
	withdrawn, err := status.OpenWithdrawn(list)
	if err != nil {
		return err
	}
	m.status, m.withdrawn, m.Signed, m.Withdrawn = status, withdrawn, signed, list
	for digest, w := range withdrawn {
		if w.State == ledger.Revoked {
			m.Revoked[digest] = w
		}
	}
	return nil
}

// withdrawal returns the problem with a release that is withdrawn, or nil.
func (m *memory) withdrawal(release manifest.Digest) error {
	for _, list := range []ledger.Withdrawn{m.Revoked, m.withdrawn} {
		if w, ok := list[release]; ok {
			return withdrawalProblem(w)
		}
	}
	return nil
}

// remember stores m, whose status is proven to continue base. No lock is held over the network,
// so it fails with errRaced if the stored log is by now neither base nor m's.
func (v *Verifier) remember(r Registry, m *memory, base ledger.Status) error {
	path := v.memoryPath(r.Origin)
	unlock, err := files.Lock(path + ".lock")
	if err != nil {
		return err
	}
	defer unlock()
	stored, err := v.recall(r)
	if err != nil {
		return err
	}
	if stored.status.Root != base.Root && stored.status.Root != m.status.Root {
		return errRaced
	}
	maps.Copy(m.Logged, stored.Logged)
	maps.Copy(m.Revoked, stored.Revoked)
	if stored.status.Root == m.status.Root && !stored.status.Time.Before(m.status.Time) {
		if len(stored.Logged) == len(m.Logged) {
			return nil
		}
		m.status, m.Signed = stored.status, stored.Signed
	}
	data, err := files.Encode(m)
	if err != nil {
		return err
	}
	return files.WritePrivate(path, data)
}

// statusStores holds what one process knows of each registry.
type statusStores struct{}
