package verify

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	// shortListBytes is the size up to which a changed list costs less than asking for the entries.
	shortListBytes = 16 << 10
	// shortAnswerBytes holds a status, its proof and a short list.
	shortAnswerBytes = 64 << 10
	// maxCatchUps limits the attempts to catch up with a ledger that keeps growing.
	maxCatchUps = 3
	// maxDownloadTime bounds the download of a whole list that keeps making progress.
	maxDownloadTime = 30 * time.Minute
)

// A statusFetcher gets a registry's status without downloading a long list of withdrawals again. It applies the
// ledger's new entries to the list that it has, and sends the digest of the result, so that the registry leaves the
// list out. It verifies nothing: the caller compares the list with the digest in the signed status.
type statusFetcher struct {
	// mu guards the fields below. It is never held over the network.
	mu       sync.Mutex
	draft    draftList
	download *listDownload
	shared   *sharedRequest
}

// A sharedRequest is a request for the status whose answer serves several checks. Its results are set when done is
// closed.
type sharedRequest struct {
	url      string
	heldSize int64
	began    time.Time
	done     chan struct{}

	update ledger.Update
	list   *ledger.List
	err    error
	// abandoned says that the first check stopped waiting, so err says nothing about the registry.
	abandoned bool
}

// A draftList is the unverified list that results from the ledger's entries before next.
type draftList struct {
	list *ledger.List
	next int64
	// heldSize is the size of the stored log when the draft was downloaded. It is above next if the
	// registry has gone back.
	heldSize int64
}

// A listDownload is a request for the status with its whole list. Its results are set when done is closed.
type listDownload struct {
	heldSize int64
	done     chan struct{}

	update ledger.Update
	list   *ledger.List
	err    error
}

// fetchShared is [statusFetcher.fetch], but uses the same request of another check if that has begun since due. Each
// check still verifies the answer. With a zero due, nothing is shared.
func (f *statusFetcher) fetchShared(
	ctx context.Context, at endpoint.Endpoint, held *ledgerState, due time.Time,
) (ledger.Update, *ledger.List, error) {
	if due.IsZero() {
		return f.fetch(ctx, at, held)
	}
	f.mu.Lock()
	r := f.shared
	isFirst := r == nil || r.began.Before(due) || r.url != at.URL || r.heldSize != held.status.Size
	if isFirst {
		r = &sharedRequest{url: at.URL, heldSize: held.status.Size, began: time.Now(), done: make(chan struct{})}
		f.shared = r
	}
	f.mu.Unlock()
	if isFirst {
		r.update, r.list, r.err = f.fetch(ctx, at, held)
		r.abandoned = r.err != nil && ctx.Err() != nil
		close(r.done)
		return r.update, r.list, r.err
	}
	select {
	case <-ctx.Done():
		return ledger.Update{}, nil, ctx.Err()
	case <-r.done:
	}
	if r.abandoned {
		return f.fetch(ctx, at, held)
	}
	return r.update, r.list, r.err
}

// fetch returns the registry's answer, and the list to use if the answer has none.
func (f *statusFetcher) fetch(
	ctx context.Context, at endpoint.Endpoint, held *ledgerState,
) (ledger.Update, *ledger.List, error) {
	if isSnapshot(at.URL) {
		update, err := getStatus(ctx, at, held.status.Size, held.list.Digest())
		return update, held.list, err
	}
	// During a download of the list, another request would only slow it down.
	d := f.downloadFor(held.status.Size)
	if d == nil {
		update, list, err := f.fetchChanges(ctx, at, held)
		if !errors.Is(err, endpoint.ErrTooLarge) {
			return update, list, err
		}
		d = f.joinDownload(ctx, at, held.status.Size)
	}
	select {
	case <-ctx.Done():
		return ledger.Update{}, nil, ctx.Err()
	case <-d.done:
	}
	if d.err != nil {
		return ledger.Update{}, nil, d.err
	}
	// The download may have begun long before this call, so its status is only the second choice.
	update, list, err := f.fetchChanges(ctx, at, held)
	if errors.Is(err, endpoint.ErrTooLarge) && d.heldSize == held.status.Size {
		return d.update, d.list, nil
	}
	return update, list, err
}

// fetchChanges fails with [endpoint.ErrTooLarge] if the registry still sends a long list.
func (f *statusFetcher) fetchChanges(
	ctx context.Context, at endpoint.Endpoint, held *ledgerState,
) (update ledger.Update, list *ledger.List, err error) {
	short := at
	short.MaxBytes = shortAnswerBytes
	for try := range maxCatchUps {
		named := list.Digest()
		list = f.catchUp(ctx, at, held)
		if try > 0 && list.Digest() == named {
			break
		}
		update, err = getStatus(ctx, short, held.status.Size, list.Digest())
		if !errors.Is(err, endpoint.ErrTooLarge) {
			break
		}
	}
	return update, list, err
}

func getStatus(ctx context.Context, at endpoint.Endpoint, size int64, list manifest.Digest) (ledger.Update, error) {
	// Without this parameter, the registry lists the address among the clients that ignore its policy.
	query := url.Values{"enforces": {"policy"}}
	if size > 0 {
		query.Set("size", strconv.FormatInt(size, 10))
	}
	if !list.IsZero() {
		query.Set("withdrawn", list.String())
	}
	return get[ledger.Update](ctx, at, "/ledger/status", query)
}

func getProof(ctx context.Context, at endpoint.Endpoint, entry, size int64) (ledger.Proof, error) {
	query := url.Values{"entry": {strconv.FormatInt(entry, 10)}, "size": {strconv.FormatInt(size, 10)}}
	return get[ledger.Proof](ctx, at, "/ledger/proof", query)
}

func getEntries(ctx context.Context, at endpoint.Endpoint, start int64) (ledger.Page, error) {
	return get[ledger.Page](ctx, at, "/ledger/entries", url.Values{"start": {strconv.FormatInt(start, 10)}})
}

// catchUp applies new entries to a long list, until they have cost as many bytes as the list would. If they cannot be
// fetched, it returns the list as it is, and the request for the status reports the error.
func (f *statusFetcher) catchUp(ctx context.Context, at endpoint.Endpoint, held *ledgerState) *ledger.List {
	draft := f.startFrom(held)
	if len(draft.list.Bytes()) <= shortListBytes {
		return draft.list
	}
	for budget := len(draft.list.Bytes()); budget > 0; {
		page, err := getEntries(ctx, at, draft.next)
		if err != nil || len(page.Entries) == 0 {
			break
		}
		entries := make([]ledger.Entry, len(page.Entries))
		for i, data := range page.Entries {
			if entries[i], err = ledger.ParseEntry(data, draft.next+int64(i)); err != nil {
				return draft.list
			}
			budget -= len(data)
		}
		if draft, err = f.apply(draft, entries); err != nil {
			break
		}
	}
	return draft.list
}

// startFrom returns the draft. If the stored list is newer, that becomes the draft.
func (f *statusFetcher) startFrom(held *ledgerState) draftList {
	f.mu.Lock()
	defer f.mu.Unlock()
	if held.list != nil && held.status.Size > max(f.draft.next, f.draft.heldSize) {
		f.draft = draftList{list: held.list, next: held.status.Size}
	}
	return f.draft
}

// apply adds entries to the draft, unless another goroutine has changed it since base.
func (f *statusFetcher) apply(base draftList, entries []ledger.Entry) (draftList, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.draft != base {
		return f.draft, nil
	}
	list, err := base.list.Apply(entries)
	if err == nil {
		f.draft.list, f.draft.next = list, base.next+int64(len(entries))
	}
	return f.draft, err
}

// confirm replaces the draft, which false entries may have spoiled, with a verified list.
func (f *statusFetcher) confirm(a verifiedStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.draft = draftList{list: a.list, next: a.status.Size}
}

// downloadFor returns the download that is under way, unless the stored log has moved on since it began.
func (f *statusFetcher) downloadFor(heldSize int64) *listDownload {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.download == nil || f.download.heldSize != heldSize {
		return nil
	}
	return f.download
}

// joinDownload starts a download, unless one is under way. It goes on when its callers stop waiting:
// on a slow link, a guard would otherwise begin it again at each check and never finish.
func (f *statusFetcher) joinDownload(ctx context.Context, at endpoint.Endpoint, heldSize int64) *listDownload {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.download != nil {
		return f.download
	}
	d := &listDownload{heldSize: heldSize, done: make(chan struct{})}
	f.download = d
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxDownloadTime)
		defer cancel()
		draft, err := d.run(ctx, at)
		f.mu.Lock()
		defer f.mu.Unlock()
		if err == nil {
			f.draft = draft
		}
		f.download, d.err = nil, err
		close(d.done)
	}()
	return d
}

func (d *listDownload) run(ctx context.Context, at endpoint.Endpoint) (_ draftList, err error) {
	at.IdleTimeout = true
	if d.update, err = getStatus(ctx, at, d.heldSize, manifest.Digest{}); err != nil {
		return draftList{}, err
	}
	claimed, err := ledger.ParseUnverifiedStatus(d.update.Status)
	if err != nil {
		return draftList{}, errNoStatus
	}
	if d.list, err = ledger.ParseList(d.update.Withdrawn); err != nil {
		return draftList{}, statusProblem(errUnsignedList)
	}
	d.update.Withdrawn = nil
	return draftList{list: d.list, next: claimed.Size, heldSize: d.heldSize}, nil
}
