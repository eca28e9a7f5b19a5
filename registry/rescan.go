package registry

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// Rescan runs this registry's scanner over up to [PageSize] approved releases that were submitted
// after that entry, and queues those that it flags for review. It withdraws nothing.
func (r *Registry) Rescan(ctx context.Context, by model.Actor, after int64) (result model.Rescan, err error) {
	rows, err := r.Releases(ctx, model.Filter{State: ledger.Approved, After: after})
	if err != nil {
		return result, err
	}
	if result.Scanned = len(rows); len(rows) == model.PageSize {
		result.Next = rows[model.PageSize-1].Entry
	}
	for _, row := range rows {
		// Scanning happens outside the lock, which only a flagged release then takes.
		needed, err := read(ctx, r, func(v *journal.View) (int, error) {
			_, a, err := r.examine(ctx, v, &row)
			return len(a.needed), err
		})
		if err == nil && needed > 0 && !row.Flagged {
			row, err = write(ctx, r, func(w *journal.Write) (model.Release, error) { return r.flag(ctx, w, by, row, needed) })
		}
		if refusal, ok := errors.AsType[*model.Error](err); ok && refusal.Code == model.Corrupt {
			result.Scanned, result.Failed = result.Scanned-1, append(result.Failed, fmt.Sprintf("%s: %v", row.Ref, err))
			continue
		}
		if err != nil {
			return result, err
		}
		if needed > 0 {
			result.Flagged = append(result.Flagged, row)
		}
	}
	return result, nil
}

func (r *Registry) flag(ctx context.Context, w *journal.Write, by model.Actor, scanned model.Release, findings int) (model.Release, error) {
	row, err := r.oneRelease(ctx, w.View, scanned.Ref)
	if err != nil {
		return scanned, err
	}
	if *row != scanned {
		return *row, nil
	}
	reason := fmt.Sprintf("a rescan by scanner version %s has flagged findings (%d)", scan.Version, findings)
	if err := recordRelease(ctx, row, w, ledger.Entry{Action: ledger.ReleaseFlag, Actor: string(by), Reason: reason}); err != nil {
		return scanned, err
	}
	return *row, r.notify(ctx, w)
}

// maxRecentScans is enough for the approvals that can be under way at once.
const maxRecentScans = 64

type recentScans struct {
	mu       sync.Mutex
	findings map[manifest.Digest][]scan.Finding
}

// scan returns a manifest's findings, which the caller must not change.
func (r *Registry) scan(m *manifest.Manifest) []scan.Finding {
	r.scans.mu.Lock()
	findings, ok := r.scans.findings[m.Digest()]
	r.scans.mu.Unlock()
	if ok {
		return findings
	}
	findings = scan.Definitions(m.Parts(), r.options.Scan)
	r.scans.mu.Lock()
	defer r.scans.mu.Unlock()
	if len(r.scans.findings)%maxRecentScans == 0 {
		r.scans.findings = map[manifest.Digest][]scan.Finding{}
	}
	r.scans.findings[m.Digest()] = findings
	return findings
}
