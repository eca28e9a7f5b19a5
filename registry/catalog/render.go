package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/serverjson"
	"github.com/assay-mcp/assay/registry/internal/spool"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// recordSumBytes is how much of each record's SHA-256 goes into the tag of an answer.
	recordSumBytes = 20
	// readAhead is how many manifests are read at once, while earlier ones are rendered.
	readAhead = 4
)

// An Answer is a response body of the MCP Registry API, whose records are chosen but not yet read.
type Answer struct {
	catalog    *Catalog
	head, tail string
	parts      []part
	size       int
	tag        string
	// incomplete is true if a damaged record is left out.
	incomplete bool
}

type part struct {
	*listing
	*rendering
}

func (a *Answer) add(l *listing) error {
	r, err := a.catalog.renderer.renderOnce(l, a.catalog.renderer.blobs.Get)
	if err == nil {
		a.parts = append(a.parts, part{l, r})
		a.size += int(r.size)
	}
	return err
}

func (a *Answer) withTag() *Answer {
	var buffer [maxPage*recordSumBytes + 256]byte
	all := buffer[:0]
	for _, p := range a.parts {
		all = append(all, p.sum[:]...)
	}
	// The tail has the number of parts, so different answers never hash the same bytes.
	sum := sha256.Sum256(append(all, a.tail...))
	a.tag = base64.RawURLEncoding.EncodeToString(sum[:24])
	return a
}

// Tag returns a hash of the body, which is the same on every replica.
func (a *Answer) Tag() string { return a.tag }

// Size returns the length of the records.
func (a *Answer) Size() int { return a.size }

// Append appends the body to dst. It reads records that are adjacent in the spool with one call.
func (a *Answer) Append(dst []byte) (_ []byte, err error) {
	r := &a.catalog.renderer
	dst = append(dst, a.head...)
	for parts := a.parts; len(parts) > 0; {
		span, n := parts[0].record, 1
		for ; n < len(parts); n++ {
			both, adjacent := span.Join(parts[n].record)
			if !adjacent {
				break
			}
			span = both
		}
		if dst, err = r.records.Append(dst, span); err != nil {
			record, _, err := r.render(parts[0].listing, r.blobs.Get)
			if err != nil {
				return nil, refuseIfCorrupt(err)
			}
			dst, n = append(dst, record...), 1
		}
		parts = parts[n:]
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), a.tail...), nil
}

// Compressed returns the compressed body, and may overwrite buffer. It caches the result by the answer's tag,
// so every caller must pass the same kind of compression.
func (a *Answer) Compressed(buffer []byte, compress func(plain []byte) []byte) ([]byte, error) {
	if body, found := a.catalog.compressed.Append(buffer[:0], a.tag); found {
		return body, nil
	}
	plain, err := a.Append(buffer[:0])
	if err != nil {
		return nil, err
	}
	body := compress(plain)
	a.catalog.compressed.Put(a.tag, body)
	return body, nil
}

// A renderer turns manifests into the API's records and the console's summaries, and keeps those in spool files.
type renderer struct {
	origin             ledger.Origin
	blobs              *oci.Store
	log                *slog.Logger
	records, summaries spool.File
	// spoolFailed is true if the last write to a spool failed.
	spoolFailed atomic.Bool
	// locks keep concurrent callers from rendering one listing twice. The release's digest picks the lock.
	locks [64]sync.Mutex
}

// A rendering says where a listing's record and summary are. A span is zero if the spool could not be written.
type rendering struct {
	// The record ends with a comma, so that adjacent records can be read as one.
	record, summary spool.Span
	size            int32
	sum             [recordSumBytes]byte
}

type blobReader func(manifest.Digest) ([]byte, error)

func (r *renderer) renderOnce(l *listing, read blobReader) (*rendering, error) {
	if done := l.rendered.Load(); done != nil {
		return done, nil
	}
	lock := &r.locks[int(l.digest[0])%len(r.locks)]
	lock.Lock()
	defer lock.Unlock()
	if done := l.rendered.Load(); done != nil {
		return done, nil
	}
	_, _, err := r.render(l, read)
	return l.rendered.Load(), err
}

// renderAll renders the listings in order. It gives up if the storage or a spool fails.
func (r *renderer) renderAll(ctx context.Context, due []*listing) {
	due = slices.DeleteFunc(due, func(l *listing) bool { return l.rendered.Load() != nil })
	var ahead []chan blobReader
	for i, l := range due {
		for len(ahead) < min(readAhead, len(due)-i) {
			digest, done := due[i+len(ahead)].digest, make(chan blobReader, 1)
			ahead = append(ahead, done)
			go func() {
				data, err := r.blobs.Get(digest)
				done <- func(manifest.Digest) ([]byte, error) { return data, err }
			}()
		}
		select {
		case <-ctx.Done():
			return
		case read := <-ahead[0]:
			if _, err := r.renderOnce(l, read); err != nil && !errors.Is(err, oci.ErrCorrupt) || r.spoolFailed.Load() {
				return
			}
		}
		ahead = ahead[1:]
	}
}

// render reads a release's manifest, and spools its record and summary.
func (r *renderer) render(l *listing, read blobReader) (record []byte, s summary, err error) {
	var m outline
	data, err := read(l.digest)
	if errors.Is(err, oci.ErrCorrupt) && !l.active() {
		// A damaged blob must not hide a withdrawal, so the record is made from the ledger alone.
		m.Server, err = manifest.ServerJSON(nil, l.ref)
	} else if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err == nil {
		record, err = r.encode(l, m.Server)
	}
	if err != nil {
		return nil, nil, err
	}
	record = append(record, ',')
	sum := sha256.Sum256(record)
	done := &rendering{record: r.keep(&r.records, record), size: int32(len(record)), sum: [recordSumBytes]byte(sum[:])}
	s = m.summary()
	done.summary = r.keep(&r.summaries, s)
	l.rendered.Store(done)
	return record, s, nil
}

func (r *renderer) keep(in *spool.File, data []byte) spool.Span {
	span, err := in.Put(data)
	if failedBefore := r.spoolFailed.Swap(err != nil); err != nil && !failedBefore {
		r.log.Warn("cannot keep the catalog's records in the data folder, so it answers slowly", "error", err)
	}
	return span
}

type record struct {
	Server jsontext.Value `json:"server"`
	Meta   struct {
		// The specification allows no other member in Official.
		Official struct {
			Status      string    `json:"status"`
			PublishedAt time.Time `json:"publishedAt"`
			UpdatedAt   time.Time `json:"updatedAt"`
			IsLatest    bool      `json:"isLatest"`
		} `json:"io.modelcontextprotocol.registry/official"`
		Provenance provenance `json:"io.github.assay-mcp/provenance"`
	} `json:"_meta"`
}

type provenance struct {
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

func (r *renderer) encode(l *listing, document []byte) (_ []byte, err error) {
	var out record
	official := &out.Meta.Official
	official.Status, official.IsLatest = "active", l.latest
	official.PublishedAt, official.UpdatedAt = time.Unix(l.approvedAt, 0).UTC(), time.Unix(l.changedAt, 0).UTC()
	out.Meta.Provenance = provenance{
		Origin: r.origin, Signer: *l.signer, Curated: l.curated,
		Digest: l.digest, Artifact: l.artifact, ApprovalEntry: l.approvalEntry, State: l.state(),
	}
	if !l.active() {
		official.Status, out.Meta.Provenance.Reason = "deleted", l.reason
	}
	if out.Server, out.Meta.Provenance.Mended, err = serverjson.Fit(document, l.ref); err != nil {
		return nil, err
	}
	return json.Marshal(out)
}
