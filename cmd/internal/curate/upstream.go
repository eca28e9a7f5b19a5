package curate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/outbound"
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

	// Bad JSON in one entry must fail only that entry, and not the whole page.
	lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
)

// An Upstream is a registry with the standard /v0.1 API. It is sent no credentials.
type Upstream struct {
	// URL is as [UpstreamURL] returns it.
	URL     string
	Timeout time.Duration
	// Notice receives messages about progress and waiting.
	Notice func(string)
}

// UpstreamURL returns a registry's base URL. The address may include the path of the API.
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

// listedEntry is an entry with the details that are needed to choose among the versions of a server.
type listedEntry struct {
	Entry
	version    manifest.Version
	superseded bool
}

func (u Upstream) parse(raw []byte) listedEntry {
	var r upstreamRecord
	var head documentHead
	l := listedEntry{Entry: Entry{Upstream: u.URL}}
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

// List returns the newest version of each server whose name contains search.
func (u Upstream) List(ctx context.Context, search string) ([]Entry, error) {
	query := url.Values{"limit": {pageSize}, "version": {"latest"}}
	if search != "" {
		query.Set("search", search)
	}
	var all []listedEntry
	var cursors []string
	for size := 0; ; {
		data, err := u.get(ctx, "?"+query.Encode())
		if err != nil {
			return nil, err
		}
		var page struct {
			Servers  []jsontext.Value `json:"servers"`
			Metadata pageMembers      `json:"metadata"`
			// Some upstreams put the cursor here, or at the top.
			Pagination pageMembers `json:"pagination"`
		}
		var top pageMembers
		if json.Unmarshal(data, &page, lenient) != nil || page.Servers == nil && page.Metadata == nil ||
			json.Unmarshal(data, &top, lenient) != nil {
			return nil, u.wrapError(errors.New("its answer is not a list of the MCP Registry API"))
		}
		size += len(data)
		if size > maxListBytes || len(all)+len(page.Servers) > maxEntries || len(cursors) == maxPages {
			return nil, u.wrapError(fmt.Errorf("its list goes past the limit of %d pages, %d entries or %d bytes; "+
				"narrow it with --search", maxPages, maxEntries, maxListBytes))
		}
		for _, raw := range page.Servers {
			all = append(all, u.parse(raw))
		}
		next, err := nextCursor(page.Metadata, page.Pagination, top)
		if err != nil {
			return nil, u.wrapError(err)
		}
		if next == "" {
			var total int
			if json.Unmarshal(page.Metadata["total"], &total) == nil && total > len(all) {
				u.Notice(fmt.Sprintf("%s counts %d entries, but listed only %d", u.URL, total, len(all)))
			}
			return newest(all, search), nil
		}
		if slices.Contains(cursors, next) {
			return nil, u.wrapError(errors.New("its list repeats a page"))
		}
		cursors = append(cursors, next)
		query.Set("cursor", next)
		u.Notice(fmt.Sprintf("read %d entries from %s", len(all), u.URL))
	}
}

// pageMembers are the members of a page, or of one of its parts.
type pageMembers map[string]jsontext.Value

// nextCursor returns the cursor of the next page, or "" after the last. It fails if a page has more to come, and says
// so in a way that cannot be followed.
func nextCursor(parts ...pageMembers) (cursor string, err error) {
	for _, members := range parts {
		for _, key := range slices.Sorted(maps.Keys(members)) {
			name, value := strings.ToLower(strings.NewReplacer("_", "", "-", "").Replace(key)), members[key]
			switch {
			case slices.Contains([]string{"null", "false", `""`}, string(value)):
			case name == "nextcursor" && value.Kind() == '0':
				return string(value), nil
			case name == "nextcursor" && json.Unmarshal(value, &cursor) == nil:
				return cursor, nil
			case strings.HasPrefix(name, "next") || name == "hasmore" || strings.HasPrefix(name, "hasnext"):
				err = fmt.Errorf("its list has more pages, but it gives %.40q instead of the API's nextCursor; "+
					"name the servers to import", key)
			}
		}
	}
	return "", err
}

// newest keeps the newest version of each server that matches search, because an upstream may ignore the query.
func newest(all []listedEntry, search string) (entries []Entry) {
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

const maxPageBytes = 16 << 20

var errNotFound = errors.New("it answers HTTP 404")

// get reads a path below /v0.1/servers.
func (u Upstream) get(ctx context.Context, path string) ([]byte, error) {
	data, err := retryRateLimited(ctx, u.Notice, "the upstream", func() ([]byte, error) { return u.getOnce(ctx, path) })
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %s", u.Timeout)
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil {
		return nil, u.wrapError(err)
	}
	return data, nil
}

func (u Upstream) getOnce(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, u.Timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.URL+"/v0.1/servers"+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := outbound.Client(0).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusOK:
		return readAtMost(resp.Body, maxPageBytes)
	case status == http.StatusNotFound:
		return nil, errNotFound
	case status == http.StatusTooManyRequests || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout:
		return nil, &busyError{status, retryAfter(resp.Header.Get("Retry-After"))}
	case status/100 == 3:
		return nil, fmt.Errorf("it redirects to %.200q, and only the address that you name is contacted",
			resp.Header.Get("Location"))
	}
	return nil, fmt.Errorf("it answers HTTP %d", resp.StatusCode)
}

func (u Upstream) wrapError(err error) error {
	return fmt.Errorf("cannot read the upstream at %s: %w", u.URL, err)
}

const (
	firstPause   = time.Second
	longestPause = 30 * time.Second
	// maxPauses allows about ten minutes of waiting for a rate limit. A service that is down gets fewer tries.
	maxPauses, maxPausesWhileDown = 24, 4
	// longestRetryAfter is the longest pause that a service can ask for. One that wants more is not asked again.
	longestRetryAfter = 5 * time.Minute
)

// A busyError is an answer that may be different later.
type busyError struct {
	status int
	// after is how long the service has asked to wait, or 0.
	after time.Duration
}

func (e *busyError) Error() string {
	text := fmt.Sprintf("it answers HTTP %d, %s", e.status, strings.ToLower(http.StatusText(e.status)))
	if e.after > longestRetryAfter {
		text += "; try again in " + e.after.Round(time.Second).String()
	}
	return text
}

// retryAfter reads a Retry-After header, which has seconds or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(0, time.Until(date))
	}
	return 0
}

// retryRateLimited repeats a call while a rate limit refuses it, or an upstream is briefly unavailable.
func retryRateLimited[T any](ctx context.Context, notice func(string), who string, call func() (T, error)) (T, error) {
	backoff := firstPause
	for pauses := 0; ; pauses++ {
		answer, err := call()
		busy, isBusy := errors.AsType[*busyError](err)
		if client.CodeOf(err) == "rate-limited" {
			busy, isBusy = &busyError{status: http.StatusTooManyRequests}, true
		}
		if !isBusy || busy.after > longestRetryAfter {
			return answer, err
		}
		limit, reason := maxPauses, " limits the rate of requests"
		if busy.status != http.StatusTooManyRequests {
			limit, reason = maxPausesWhileDown, " is unavailable"
		}
		if pauses >= limit {
			return answer, err
		}
		pause := cmp.Or(busy.after, backoff)
		notice(who + reason + "; waiting " + pause.Round(time.Second).String())
		if !await.Sleep(ctx, pause) {
			return answer, ctx.Err()
		}
		backoff = min(2*backoff, longestPause)
	}
}
