package curate

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	pageSize     = "100"
	maxPages     = 1000
	maxListBytes = 256 << 20
	maxEntries   = 100_000

	latestVersion manifest.Version = "latest"
)

var (
	errDeleted = errors.New("the upstream has deleted it")
	errAbsent  = errors.New("the upstream does not have it")

	// One entry's bad JSON must fail that entry, when its document is parsed, and not the page.
	lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
)

// An Upstream is a registry with the standard /v0.1 API. It is sent no credentials.
type Upstream struct {
	// URL is as [UpstreamURL] returns it.
	URL     string
	Timeout time.Duration
	// Notice is told of progress and of waits.
	Notice func(string)
}

// UpstreamURL returns a registry's base, from an address with or without the API's own path.
func UpstreamURL(text string) (string, error) {
	base := strings.TrimRight(text, "/")
	return strings.TrimSuffix(strings.TrimSuffix(base, "/v0.1/servers"), "/v0.1"), endpoint.CheckURL(base)
}

type upstreamRecord struct {
	Server jsontext.Value `json:"server"`
	Meta   struct {
		Official struct {
			Status string `json:"status"`
			Latest *bool  `json:"isLatest"`
		} `json:"io.modelcontextprotocol.registry/official"`
	} `json:"_meta"`
}

// A listed entry has what is needed to choose among the versions of a name.
type listed struct {
	Entry
	version    manifest.Version
	superseded bool
}

func (u Upstream) parse(raw []byte) listed {
	var r upstreamRecord
	var head struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	l := listed{Entry: Entry{Upstream: u.URL}}
	if json.Unmarshal(raw, &r, lenient) != nil || r.Server.Kind() != '{' {
		l.Err = errors.New(`the upstream's record does not have the API's form, with "server" and "_meta"`)
	}
	// A malformed head is reported when the document is parsed.
	_ = json.Unmarshal(r.Server, &head, lenient)
	official := r.Meta.Official
	l.Label, l.Document, l.Status = fmt.Sprintf("%.200s", head.Name), r.Server, official.Status
	l.version, l.superseded = manifest.Version(head.Version), official.Latest != nil && !*official.Latest
	return l
}

// Latest returns the newest version of one server.
func (u Upstream) Latest(ctx context.Context, name manifest.Name) Entry {
	return u.version(ctx, manifest.Ref{Name: name, Version: latestVersion})
}

// version asks for a deleted version too, which the official registry otherwise hides.
func (u Upstream) version(ctx context.Context, ref manifest.Ref) Entry {
	name := ref.Name
	path := "/" + url.PathEscape(string(name)) + "/versions/" + url.PathEscape(string(ref.Version))
	data, err := u.get(ctx, path+"?include_deleted=true")
	record := u.parse(data)
	e := record.Entry
	switch {
	case errors.Is(err, errNotFound):
		e.Err = errAbsent
	case err != nil:
		e.Err = err
	case e.Err == nil && manifest.Name(e.Label).Lower() != name.Lower():
		e.Err = fmt.Errorf("the upstream answered with another server, %q", e.Label)
	case e.Err == nil && ref.Version != latestVersion && record.version != ref.Version:
		e.Err = fmt.Errorf("the upstream answered with another version, %.100q", record.version)
	case e.Status == statusDeleted:
		e.Err = errDeleted
	}
	e.Label = string(name)
	return e
}

// List returns the newest version of each server whose name holds search.
func (u Upstream) List(ctx context.Context, search string) ([]Entry, error) {
	query := url.Values{"limit": {pageSize}, "version": {"latest"}}
	if search != "" {
		query.Set("search", search)
	}
	var all []listed
	var cursors []string
	for size := 0; ; {
		data, err := u.get(ctx, "?"+query.Encode())
		if err != nil {
			return nil, err
		}
		var page struct {
			Servers  []jsontext.Value `json:"servers"`
			Metadata *struct {
				Next string `json:"nextCursor"`
			} `json:"metadata"`
		}
		if json.Unmarshal(data, &page, lenient) != nil || page.Servers == nil && page.Metadata == nil {
			return nil, u.fault(errors.New("its answer is not a list of the MCP Registry API"))
		}
		if size += len(data); size > maxListBytes || len(all)+len(page.Servers) > maxEntries || len(cursors) == maxPages {
			return nil, u.fault(fmt.Errorf("its list goes past the limit of %d pages, %d entries or %d bytes; narrow it with --search", maxPages, maxEntries, maxListBytes))
		}
		for _, raw := range page.Servers {
			all = append(all, u.parse(raw))
		}
		if page.Metadata == nil || page.Metadata.Next == "" {
			return newest(all, search), nil
		}
		if slices.Contains(cursors, page.Metadata.Next) {
			return nil, u.fault(errors.New("its list goes round in a circle"))
		}
		cursors = append(cursors, page.Metadata.Next)
		query.Set("cursor", page.Metadata.Next)
		u.Notice(fmt.Sprintf("read %d entries from %s", len(all), u.URL))
	}
}

// newest applies the query again, since an upstream may ignore it.
func newest(all []listed, search string) (entries []Entry) {
	best := map[string]int{}
	for i, l := range all {
		key := strings.ToLower(l.Label)
		j, seen := best[key]
		if order, _ := l.version.Compare(all[j].version); !l.superseded && (!seen || order > 0) {
			best[key] = i
		}
	}
	for i, l := range all {
		key := strings.ToLower(l.Label)
		if j, seen := best[key]; key == "" {
			l.Label = fmt.Sprintf("entry %d", i+1)
		} else if !seen || j != i {
			continue
		}
		if strings.Contains(key, strings.ToLower(search)) {
			entries = append(entries, l.Entry)
		}
	}
	return entries
}
