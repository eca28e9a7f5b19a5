// Package client makes publishers' and reviewers' calls to a registry. It checks no signature:
// to decide whether a server may be used, see package verify. The Go names here are not supported API.
//
// A refusal is an [*endpoint.Error]; any other failure of a call wraps [endpoint.ErrUnreachable].
package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// These bound a list, in case a registry never ends it.
const maxPages, maxItems = 10000, 250_000

var errEndless = fmt.Errorf("%w: its list goes on past the limit of %d pages", endpoint.ErrUnreachable, maxPages)

// A Client calls one registry.
type Client struct{ endpoint.Endpoint }

// CodeOf returns the code with which a registry answered a call, or "" if err is not such an answer.
func CodeOf(err error) model.Code {
	if refusal, ok := errors.AsType[*endpoint.Error](err); ok {
		return model.Code(refusal.Code)
	}
	return ""
}

// Anchor returns the trust that the registry claims. The caller must compare it with a known fingerprint.
func (c Client) Anchor(ctx context.Context) (ledger.Anchor, error) {
	c.Token = ""
	return endpoint.Get[ledger.Anchor](ctx, c.Endpoint, "/trust", nil)
}

// Publish pushes a signed manifest.
func (c Client) Publish(ctx context.Context, push model.Push) (model.Receipt, error) {
	if push.Archive != nil {
		return publishWithArchive(ctx, c, push)
	}
	return endpoint.Post[model.Receipt](ctx, c.Endpoint, "/releases", push)
}

// Releases lists the releases of one name or of all, in one state or in any.
func (c Client) Releases(ctx context.Context, name manifest.Name, state ledger.State) ([]model.Listed, error) {
	return listReleases(ctx, c, url.Values{"name": {string(name)}, "state": {string(state)}})
}

// Queue lists what waits for a reviewer, of one name or of all.
func (c Client) Queue(ctx context.Context, name manifest.Name) ([]model.Listed, error) {
	return listReleases(ctx, c, url.Values{"name": {string(name)}, "queued": {"true"}})
}

func listReleases(ctx context.Context, c Client, query url.Values) ([]model.Listed, error) {
	return list[model.Listed](ctx, c, "/releases", withoutEmpty(query))
}

func withoutEmpty(query url.Values) url.Values {
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return query
}

// Review returns what a reviewer reads.
func (c Client) Review(ctx context.Context, ref manifest.Ref) (model.Review, error) {
	return endpoint.Get[model.Review](ctx, c.Endpoint, "/releases/review", byRef(ref))
}

// Lookup returns a release with its state. It needs a token only on a private registry.
func (c Client) Lookup(ctx context.Context, ref manifest.Ref) (model.Release, error) {
	return endpoint.Get[model.Release](ctx, c.Endpoint, "/releases/state", byRef(ref))
}

func byRef(ref manifest.Ref) url.Values {
	return url.Values{"name": {string(ref.Name)}, "version": {string(ref.Version)}}
}

// Rescan has the registry scan every approved release again, and queue those that it flags.
func (c Client) Rescan(ctx context.Context) (all model.Rescan, err error) {
	all.Code = model.Labels{}
	for range maxPages {
		page, err := endpoint.Post[model.Rescan](ctx, c.Endpoint, "/rescan", body.Page{After: all.Next})
		all.Scanned, all.Next = all.Scanned+page.Scanned, page.Next
		all.Flagged, all.Failed = append(all.Flagged, page.Flagged...), append(all.Failed, page.Failed...)
		maps.Copy(all.Code, page.Code)
		if err != nil || all.Next == 0 {
			return all, err
		}
	}
	return all, errEndless
}

// Approve approves a release.
func (c Client) Approve(ctx context.Context, v model.ApprovalRequest) (model.Tally, error) {
	return endpoint.Post[model.Tally](ctx, c.Endpoint, "/releases/approve", v)
}

// Decide rejects, quarantines, reinstates or revokes.
func (c Client) Decide(ctx context.Context, action ledger.Action, r model.Decision) (model.DecisionResult, error) {
	path := "/releases/" + strings.TrimPrefix(string(action), "release.")
	return endpoint.Post[model.DecisionResult](ctx, c.Endpoint, path, r)
}

// CreateToken makes a token that expires after life.
func (c Client) CreateToken(ctx context.Context, name string, r model.Role, life time.Duration) (model.Token, error) {
	seconds := uint32(min(max(life/time.Second, 0), math.MaxUint32))
	return endpoint.Post[model.Token](ctx, c.Endpoint, "/tokens", body.NewToken{Name: name, Role: r, Seconds: seconds})
}

// Tokens lists the tokens, without their secrets.
func (c Client) Tokens(ctx context.Context) ([]model.Token, error) {
	return list[model.Token](ctx, c, "/tokens", url.Values{})
}

// RevokeToken ends a token.
func (c Client) RevokeToken(ctx context.Context, id string) (model.Token, error) {
	return endpoint.Post[model.Token](ctx, c.Endpoint, "/tokens/revoke", body.Token{ID: id})
}

// Audit has the registry replay its ledger against its index and storage.
func (c Client) Audit(ctx context.Context) (model.Audit, error) {
	return endpoint.Get[model.Audit](ctx, c.Endpoint, "/audit", nil)
}

func list[T any](ctx context.Context, c Client, path string, query url.Values) (all []T, err error) {
	for range maxPages {
		page, err := endpoint.Get[body.List[T]](ctx, c.Endpoint, path, query)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Items...)
		if page.Next == "" {
			return all, nil
		}
		if len(all) > maxItems {
			return nil, fmt.Errorf("%w: its list goes on past the limit of %d items", endpoint.ErrUnreachable, maxItems)
		}
		query.Set("after", page.Next)
	}
	return nil, errEndless
}

// Ledger returns the signed status and, after it, at least the entries that it covers. Nothing is checked.
func (c Client) Ledger(ctx context.Context) (signed []byte, entries [][]byte, err error) {
	update, err := endpoint.Get[ledger.Update](ctx, c.Endpoint, "/ledger/status", nil)
	if err != nil {
		return nil, nil, err
	}
	for range maxPages {
		query := url.Values{"start": {strconv.Itoa(len(entries))}}
		page, err := endpoint.Get[ledger.Page](ctx, c.Endpoint, "/ledger/entries", query)
		if err != nil || len(page.Entries) == 0 {
			return update.Status, entries, err
		}
		entries = append(entries, page.Entries...)
	}
	return nil, nil, errEndless
}

// Search returns up to [model.PageSize] servers in the order of their names. It uses the search's text, publisher,
// Withdrawn and Skip. The answer is not signed.
func (c Client) Search(ctx context.Context, q model.Search) (model.SearchResult, error) {
	query := withoutEmpty(url.Values{
		"q": {q.Text}, "publisher": {string(q.Publisher)},
		"withdrawn": {strconv.FormatBool(q.Withdrawn)}, "skip": {strconv.Itoa(q.Skip)},
	})
	return endpoint.Get[model.SearchResult](ctx, c.Endpoint, "/search", query)
}
