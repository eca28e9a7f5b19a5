package guard

import (
	"context"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
)

var errCursor = failf(mcp.CodeInvalidParams, "invalid cursor: list again from the start")

// list answers with the whole list as one page. So a change on a later page is known before any
// of it is served, and no cursor of the server's reaches the client.
func (s *session) list(r *request, kind manifest.Kind) (reply, error) {
	if s.isDynamic(kind) {
		return s.listDynamic(r)
	}
	if cursor, err := mcp.ParseCursor(r.params["cursor"], r.modern()); cursor != nil || err != nil {
		return reply{}, errCursor
	}
	l, err := s.refresh(r, kind, func(*listing) bool { return false })
	if err != nil {
		return reply{}, err
	}
	return reply{Message: mcp.Message{Result: s.result(r, mcp.Member{Key: kind.List(), Value: mcp.Array(l.served)})}}, nil
}

func (s *session) isDynamic(kind manifest.Kind) bool {
	return slices.Contains(s.release().Manifest().Contents().Dynamic, kind)
}

// listContext bounds a listing, which the client may be waiting for without knowing it.
func (s *session) listContext(r *request) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(r.ctx, s.options.Timeout, failf(codeServerFailed, "the server did not list within %s (timeout)", s.options.Timeout))
}

// fetch returns every page of a live list.
func (s *session) fetch(r *request, kind manifest.Kind) ([]manifest.Definition, error) {
	ctx, cancel := s.listContext(r)
	defer cancel()
	var all []manifest.Definition
	var cursor *string
	size, limits := 0, s.options.Limits
	seen := map[manifest.Digest]bool{}
	for range s.options.MaxPages {
		p, err := s.page(ctx, r, kind, cursor)
		if err != nil {
			return nil, err
		}
		for _, d := range p.definitions {
			size += len(d.Raw)
		}
		switch all, cursor = append(all, p.definitions...), p.next; {
		case len(all) > limits.Definitions:
			return nil, s.tooMany()
		case size > limits.Bytes:
			return nil, failf(codeServerFailed, "the list is larger than the limit of %d bytes (max-manifest-bytes)", limits.Bytes)
		case cursor == nil:
			return all, nil
		case seen[manifest.Sum([]byte(*cursor))]:
			return nil, failf(codeServerFailed, "the server repeats a cursor, so its pages never end (max-pages)")
		}
		seen[manifest.Sum([]byte(*cursor))] = true
	}
	return nil, failf(codeServerFailed, "the list has more than the limit of %d pages (max-pages)", s.options.MaxPages)
}

func (g *Guard) tooMany() error {
	return failf(codeServerFailed, "the list has more than the limit of %d definitions (max-definitions)", g.options.Limits.Definitions)
}

// A page is part of a live list: each item as it came, and as a definition.
type page struct {
	items       []jsontext.Value
	definitions []manifest.Definition
	next        *string
}

// page asks with the client's own _meta, so that the server answers as it would answer the client.
func (s *session) page(ctx context.Context, r *request, kind manifest.Kind, cursor *string) (p page, err error) {
	m := mcp.Message{Method: mcp.ListMethod(kind), Params: mcp.Object()}
	if meta := r.params["_meta"]; mcp.IsSet(meta) {
		m.Params = mcp.With(m.Params, mcp.With(meta, nil, keyProgress), "_meta")
	}
	if cursor != nil {
		m.Params = mcp.With(m.Params, mcp.Quote(*cursor), "cursor")
	}
	answer, err := s.ask(ctx, r, m, nil)
	if err != nil {
		return p, err
	}
	if answer.Error != nil {
		return p, s.reworded(r, answer)
	}
	items, next, err := mcp.ParsePage(kind, answer.Result, r.modern(), s.options.Limits)
	if err == nil {
		err = strictjson.Unmarshal(items, &p.items)
	}
	switch {
	case errors.Is(err, mcp.ErrLargePage), errors.Is(err, strictjson.ErrTooDeep):
		return p, failf(codeServerFailed, "%v", err)
	case errors.Is(err, strictjson.ErrTooManyValues), len(p.items) > s.options.Limits.Definitions:
		return p, s.tooMany()
	case err != nil:
		return p, s.unreadable()
	}
	for _, item := range p.items {
		d, err := manifest.ParseDefinition(kind, item)
		if err != nil {
			return p, s.unreadable()
		}
		p.definitions = append(p.definitions, d)
	}
	p.next = next
	return p, nil
}
