package verify

import (
	"context"

	"github.com/assay-mcp/assay/signing/ledger"
)

// Audit downloads the registry's whole ledger and replays it against a fresh status, under this
// user's own trust. It returns the number of entries. Errors are as for [Verifier.Check].
func (v *Verifier) Audit(ctx context.Context) (int64, error) {
	return v.audit(ctx, func(int64, []byte) {})
}

// Entries is [Verifier.Audit] that passes each entry to visit. They are proven only if it succeeds.
func (v *Verifier) Entries(ctx context.Context, visit func(ledger.Entry)) error {
	_, err := v.audit(ctx, func(index int64, data []byte) {
		// The replay itself fails on an entry that does not parse.
		if e, err := ledger.ParseEntry(data, index); err == nil {
			visit(e)
		}
	})
	return err
}

func (v *Verifier) audit(ctx context.Context, visit func(index int64, entry []byte)) (int64, error) {
	t, err := v.Trust()
	if err != nil {
		return 0, err
	}
	var m *ledgerState
	registry, _, err := v.chosen(ctx, t)
	if err == nil {
		m, err = v.replay(ctx, t, registry, visit)
	}
	if err != nil {
		return 0, asProblem("", err)
	}
	return m.status.Size, nil
}

// replay passes each entry of a fresh status's log to visit. They are proven only if it succeeds.
func (v *Verifier) replay(ctx context.Context, t Trust, registry Registry, visit func(index int64, entry []byte)) (*ledgerState, error) {
	w := v.look(ctx, t, registry, nil)
	if w.err != nil {
		return nil, w.err
	}
	var replay ledger.Replay
	for size := w.state.status.Size; replay.Size() < size; {
		page, err := getEntries(ctx, w.endpoint, replay.Size())
		if err != nil {
			return nil, refusalProblem(err)
		}
		if len(page.Entries) == 0 {
			break
		}
		for _, data := range page.Entries[:min(int64(len(page.Entries)), size-replay.Size())] {
			visit(replay.Size(), data)
			if _, err := replay.Add(data); err != nil {
				return nil, problemf(Fork, "%v", err)
			}
		}
	}
	if err := replay.Matches(w.state.status); err != nil {
		return nil, problemf(Fork, "%v", err)
	}
	return w.state, nil
}
