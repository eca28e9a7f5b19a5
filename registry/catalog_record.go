package registry

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/serverjson"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const recordCacheBytes = 64 << 20

type catalogRecord struct {
	Server jsontext.Value `json:"server"`
	Meta   struct {
		Official   officialMeta   `json:"io.modelcontextprotocol.registry/official"`
		Provenance provenanceMeta `json:"io.github.assay-mcp/provenance"`
	} `json:"_meta"`
}

// The specification allows no other member here.
type officialMeta struct {
	Status      string    `json:"status"`
	PublishedAt time.Time `json:"publishedAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
	IsLatest    bool      `json:"isLatest"`
}

type provenanceMeta struct {
	Origin ledger.Origin `json:"origin"`
	ledger.Signer
	Curated       bool            `json:"curated"`
	Digest        manifest.Digest `json:"digest"`
	Artifact      manifest.Digest `json:"artifact"`
	ApprovalEntry int64           `json:"approvalEntry"`
	State         ledger.State    `json:"state"`
	Reason        string          `json:"reason,omitempty"`
	Mended        []string        `json:"mended,omitempty"`
}

func (c *Catalog) record(l *listing) ([]byte, error) {
	if data := c.cache.get(l); data != nil {
		return data, nil
	}
	document, err := c.document(l)
	if errors.Is(err, oci.ErrCorrupt) && !l.active() {
		// Damaging a blob must not hide a withdrawal, which the ledger alone can tell.
		document, err = manifest.ServerJSON(nil, l.Ref)
	}
	if err != nil {
		return nil, err
	}
	var record catalogRecord
	official, provenance := &record.Meta.Official, &record.Meta.Provenance
	*official = officialMeta{"active", time.Unix(l.approvedAt, 0).UTC(), l.UpdatedAt, l.latest}
	*provenance = provenanceMeta{
		Origin: c.registry.Anchor().Origin, Signer: l.signer.Value(), Curated: l.curated,
		Digest: l.Digest, Artifact: l.artifact, ApprovalEntry: l.approvalEntry, State: l.State,
	}
	if !l.active() {
		official.Status, provenance.Reason = "deleted", l.Reason
	}
	if record.Server, provenance.Mended, err = serverjson.Fit(document, l.Ref); err != nil {
		return nil, err
	}
	data, err := json.Marshal(record)
	if err == nil {
		c.cache.put(l, data)
	}
	return data, err
}

// document returns the signed server.json. The manifest was parsed in full when it was pushed,
// and the digest binds these bytes to that.
func (c *Catalog) document(l *listing) ([]byte, error) {
	data, err := c.registry.blobs.Get(l.Digest)
	if err != nil {
		return nil, err
	}
	var m struct {
		Server jsontext.Value `json:"server"`
	}
	err = json.Unmarshal(data, &m)
	return m.Server, err
}

// A recordCache holds rendered records. None goes stale, since a change makes a new listing.
type recordCache struct {
	mu          sync.RWMutex
	records     map[*listing][]byte
	size, limit int
}

func (c *recordCache) get(l *listing) []byte {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.records[l]
}

func (c *recordCache) put(l *listing, record []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.records == nil {
		c.records = map[*listing][]byte{}
	}
	if c.records[l] != nil || len(record) > c.limit {
		return
	}
	// A map's order is random, so a mirror that walks the whole catalog does not flush it in turn.
	for old, data := range c.records {
		if c.size+len(record) <= c.limit {
			break
		}
		delete(c.records, old)
		c.size -= len(data)
	}
	c.records[l], c.size = bytes.Clone(record), c.size+len(record)
}
