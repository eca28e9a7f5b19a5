package journal

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const followBatch = 2000

// A Follower feeds the log, proven, to a replica's state in memory, which no edited row can reach.
// The zero value is at the log's start.
type Follower struct {
	mu   sync.Mutex
	size int64
	// edge has the hashes along the right edge of the first size entries.
	edge knownHashes
}

// Follow passes each entry up to the view's head to apply, once and in order, and then runs use.
// No other call runs meanwhile, so the two need no lock of their own. The state may be ahead of a
// reader's view; in a write it is exactly at the head, without that write's own entries.
func (f *Follower) Follow(ctx context.Context, v *View, apply func(ledger.Entry), use func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.advance(ctx, v, apply); err != nil {
		return err
	}
	use()
	return nil
}

// advance applies each batch while it reads the next, which nearly halves a start.
func (f *Follower) advance(ctx context.Context, v *View, apply func(ledger.Entry)) error {
	var applying sync.WaitGroup
	defer applying.Wait()
	for f.size < v.Status.Size {
		entries, err := f.next(ctx, v)
		if err != nil {
			return err
		}
		applying.Wait()
		applying.Go(func() {
			for _, e := range entries {
				apply(e)
			}
		})
	}
	return nil
}

// next reads a batch, and moves on only if the head is proven to continue it.
func (f *Follower) next(ctx context.Context, v *View) (entries []ledger.Entry, err error) {
	batch, err := v.Entries(ctx, f.size, int(min(followBatch, v.Status.Size-f.size)))
	if err != nil {
		return nil, err
	}
	if len(batch) == 0 {
		return nil, fmt.Errorf("%w: entry %d is missing", ErrCorrupt, f.size)
	}
	known, size := make(knownHashes, 2*len(batch)+len(f.edge)), f.size
	entries = make([]ledger.Entry, 0, len(batch))
	maps.Copy(known, f.edge)
	for _, data := range batch {
		e, err := ledger.ParseEntry(data, size)
		if err == nil {
			_, err = known.add(size, data)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
		entries, size = append(entries, e), size+1
	}
	root, edge, err := edgeOf(size, known)
	if err != nil {
		return nil, err
	}
	proof, err := v.Consistency(ctx, size)
	if err != nil {
		return nil, err
	}
	if v.Status.Continues(ledger.Status{Size: size, Root: manifest.Digest(root), Withdrawn: v.Status.Withdrawn}, proof) != nil {
		return nil, fmt.Errorf("%w: the entries from %d to %d do not lead to the signed root", ErrCorrupt, f.size, size-1)
	}
	f.size, f.edge = size, edge
	return entries, nil
}
