package verify

import (
	"context"

	"github.com/assay-mcp/assay/signing/ledger"
)

// Entries is [Verifier.Audit] that passes each entry to visit. They are proven only if it succeeds.
func (v *Verifier) Entries(ctx context.Context, visit func(ledger.Entry)) error {
	t, err := v.Trust()
	if err != nil {
		return err
	}
	registry, _, err := v.chosen(ctx, t)
	if err == nil {
		_, err = v.replay(ctx, t, registry, func(index int64, data []byte) {
			// The replay itself fails on an entry that does not parse.
			if e, err := ledger.ParseEntry(data, index); err == nil {
				visit(e)
			}
		})
	}
	if err != nil {
		return asProblem("", err)
	}
	return nil
}
