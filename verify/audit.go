package verify

import (
	"context"

	"github.com/assay-mcp/assay/signing/ledger"
)

// Audit downloads the registry's whole ledger and replays it against a fresh status, under this user's own trust. It
// returns the number of entries. Errors are as for [Verifier.Check].
func (v *Verifier) Audit(ctx context.Context) (entries int64, err error) {
	if err := v.Entries(ctx, func(ledger.Entry) { entries++ }); err != nil {
		return 0, err
	}
	return entries, nil
}

// Entries is [Verifier.Audit] that passes each entry to visit. The entries are proven only if it succeeds.
func (v *Verifier) Entries(ctx context.Context, visit func(ledger.Entry)) error {
	_, err := withClient(v, "", func(c *registryClient) (*ledgerState, error) {
		registry, err := c.choose(ctx)
		if err != nil {
			return nil, err
		}
		return c.replay(ctx, registry, func(e ledger.Entry, _ []byte) { visit(e) })
	})
	return err
}

// Ledger is [Verifier.Audit] that returns the registry's anchor, its signed status and the bytes of each entry.
func (v *Verifier) Ledger(ctx context.Context) (anchor ledger.Anchor, signed []byte, entries [][]byte, err error) {
	state, err := withClient(v, "", func(c *registryClient) (*ledgerState, error) {
		registry, err := c.choose(ctx)
		if err != nil {
			return nil, err
		}
		anchor = registry.Anchor
		return c.replay(ctx, registry, func(_ ledger.Entry, data []byte) { entries = append(entries, data) })
	})
	if err != nil {
		return anchor, nil, nil, err
	}
	return anchor, state.signed, entries, nil
}

// replay passes each entry of the ledger and its bytes to visit, and then checks them against a fresh status.
func (c *registryClient) replay(
	ctx context.Context, r Registry, visit func(ledger.Entry, []byte),
) (*ledgerState, error) {
	s := c.status(ctx, r, nil)
	if s.err != nil {
		return nil, s.err
	}
	var replay ledger.Replay
	for size := s.state.status.Size; replay.Size() < size; {
		page, err := getEntries(ctx, s.endpoint, replay.Size())
		if err != nil {
			return nil, refusalProblem(err)
		}
		if len(page.Entries) == 0 {
			break
		}
		for _, data := range page.Entries[:min(int64(len(page.Entries)), size-replay.Size())] {
			entry, err := replay.Add(data)
			if err != nil {
				return nil, problemf(Fork, "%v", err)
			}
			visit(entry, data)
		}
	}
	if err := replay.Matches(s.state.status); err != nil {
		return nil, problemf(Fork, "%v", err)
	}
	return s.state, nil
}
