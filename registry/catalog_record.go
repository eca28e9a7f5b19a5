package registry

import (
	"crypto/sha256"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/serverjson"
	"github.com/assay-mcp/assay/registry/internal/spool"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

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

// A rendering says where a listing's record and summary lie. A span is zero if its spool had no room.
type rendering struct {
	// record ends with a comma, so that neighbours are read as one.
	record, summary spool.Span
	size            int32
	sum             [recordSumBytes]byte
}

// recordSumBytes of a record's SHA-256 go into the tag of an answer.
const recordSumBytes = 20

// A source reads a blob.
type source func(manifest.Digest) ([]byte, error)

func (c *Catalog) rendering(l *listing, from source) (*rendering, error) {
	if r := l.rendered.Load(); r != nil {
		return r, nil
	}
	// Requests that come together, and the preparation that they overtake, render a listing once.
	turn := &c.renderers[int(l.digest[0])%len(c.renderers)]
	turn.Lock()
	defer turn.Unlock()
	if r := l.rendered.Load(); r != nil {
		return r, nil
	}
	_, _, err := c.render(l, from)
	return l.rendered.Load(), err
}

// render reads a release's manifest, and spools what the catalog and the console show of it. The manifest
// was parsed in full when it was pushed, and the digest binds these bytes to that.
func (c *Catalog) render(l *listing, from source) (record []byte, s summary, err error) {
	var m struct {
		Server jsontext.Value `json:"server"`
		Tools  []described    `json:"tools"`
	}
	data, err := from(l.digest)
	if errors.Is(err, oci.ErrCorrupt) && !l.active() {
		// Damaging a blob must not hide a withdrawal, which the ledger alone can tell.
		m.Server, err = manifest.ServerJSON(nil, l.ref)
	} else if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err == nil {
		record, err = c.encode(l, m.Server)
	}
	if err != nil {
		return nil, nil, err
	}
	record = append(record, ',')
	sum := sha256.Sum256(record)
	r := &rendering{size: int32(len(record)), sum: [recordSumBytes]byte(sum[:])}
	r.record = c.keep(&c.records, record)
	// No other release can stand for its server.
	if l.latest || !l.active() {
		s = summarize(l.ref.Name, m.Server, m.Tools)
		r.summary = c.keep(&c.summaries, s)
	}
	l.rendered.Store(r)
	return record, s, nil
}

func (c *Catalog) keep(in *spool.File, data []byte) spool.Span {
	span, err := in.Put(data)
	if !c.unspooled.Swap(err != nil) && err != nil {
		c.registry.log.Warn("cannot keep the catalog's records in the data folder, so it answers slowly", "error", err)
	}
	return span
}

func (c *Catalog) encode(l *listing, document []byte) (_ []byte, err error) {
	var record catalogRecord
	official, provenance := &record.Meta.Official, &record.Meta.Provenance
	*official = officialMeta{"active", time.Unix(l.approvedAt, 0).UTC(), time.Unix(l.changedAt, 0).UTC(), l.latest}
	*provenance = provenanceMeta{
		Origin: c.registry.Anchor().Origin, Signer: *l.signer, Curated: l.curated,
		Digest: l.digest, Artifact: l.artifact, ApprovalEntry: l.approvalEntry, State: l.state(),
	}
	if !l.active() {
		official.Status, provenance.Reason = "deleted", l.reason
	}
	if record.Server, provenance.Mended, err = serverjson.Fit(document, l.ref); err != nil {
		return nil, err
	}
	return json.Marshal(record)
}
