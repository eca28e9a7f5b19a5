package guard

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// codeFlagged is why a dynamic resource is withheld.
	codeFlagged    verify.Code = "flagged"
	maxCursors                 = 256
	maxCursorBytes             = 64 << 10
	maxFlagged                 = 100_000
)

// listDynamic passes on one page of resources that are user data, without those that the scanner
// flags. Such a list has no bound, so it stays in pages, under cursors of the guard's own.
func (s *session) listDynamic(r *request) (reply, error) {
	cursor, err := mcp.ParseCursor(r.params["cursor"], r.modern())
	if err != nil {
		return reply{}, errCursor
	}
	if cursor != nil {
		s.mu.Lock()
		theirs, known := s.cursors[*cursor]
		s.mu.Unlock()
		if cursor = &theirs; !known {
			return reply{}, errCursor
		}
	}
	ctx, cancel := s.listContext(r)
	defer cancel()
	p, err := s.page(ctx, r, manifest.KindResource, cursor)
	if err != nil {
		return reply{}, err
	}
	var served []jsontext.Value
	for i, d := range p.definitions {
		if s.passesScan(d) {
			served = append(served, p.items[i])
		}
	}
	next := mcp.Member{Key: "nextCursor"}
	if p.next != nil {
		if len(*p.next) > maxCursorBytes {
			return reply{}, failf(codeServerFailed, "the server's cursor is longer than the limit of %d bytes", maxCursorBytes)
		}
		ours := manifest.Sum([]byte(*p.next)).Hex()
		s.mu.Lock()
		if len(s.cursors) >= maxCursors {
			clear(s.cursors)
		}
		s.cursors[ours] = *p.next
		s.mu.Unlock()
		next.Value = mcp.Quote(ours)
	}
	return reply{Message: mcp.Message{Result: s.result(r, mcp.Member{Key: "resources", Value: mcp.Array(served)}, next)}}, nil
}

func (s *session) passesScan(d manifest.Definition) bool {
	findings := scan.Definitions([]manifest.Definition{d}, scan.Options{})
	first, uri := slices.IndexFunc(findings, scan.Finding.Flagged), manifest.Sum([]byte(d.Name))
	s.mu.Lock()
	if first < 0 {
		delete(s.flagged, uri)
	} else if len(s.flagged) < maxFlagged {
		s.flagged[uri] = true
	}
	s.mu.Unlock()
	if first >= 0 {
		// The URI is user data, and stays out of the log.
		s.events.RecordOnce(telemetry.Event{Event: telemetry.EventWithheld, Kind: d.Kind, Definition: d.Digest, Code: codeFlagged, Reason: "the scanner's rule " + findings[first].Rule})
	}
	return first < 0
}

// resource returns what the last list made of a resource, if it had that.
func (s *session) resource(r *request, uri string) entry {
	v := s.view(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flagged[manifest.Sum([]byte(uri))] {
		return entry{withheld: codeFlagged}
	}
	if l := v.lists[manifest.KindResource]; l != nil {
		return l.entries[uri]
	}
	return entry{}
}
