package editors

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/launch"
)

const (
	maxPages     = 10000
	maxPageBytes = 32 << 20
)

// A Record is a release in a registry's /v0.1 list. It is not signed, so it only suggests a name to verify.
type Record struct {
	manifest.Ref
	Withdrawn bool
	document  jsontext.Value
}

// Catalog returns the latest release of every server, including withdrawn ones.
func Catalog(ctx context.Context, at endpoint.Endpoint) ([]Record, error) {
	query := url.Values{"version": {"latest"}, "include_deleted": {"true"}, "limit": {"100"}}
	return listRecords(ctx, at, "/servers", query)
}

type page struct {
	Servers []struct {
		Server jsontext.Value `json:"server"`
		Meta   struct {
			Official struct {
				Status string `json:"status"`
			} `json:"io.modelcontextprotocol.registry/official"`
		} `json:"_meta"`
	} `json:"servers"`
	Metadata *struct {
		Next string `json:"nextCursor"`
	} `json:"metadata"`
}

func listRecords(ctx context.Context, at endpoint.Endpoint, path string, query url.Values) ([]Record, error) {
	at.Prefix, at.MaxBytes = "/v0.1", maxPageBytes
	var records []Record
	for range maxPages {
		p, err := endpoint.Get[page](ctx, at, path, query)
		if err != nil {
			return nil, err
		}
		if p.Metadata == nil {
			return nil, fmt.Errorf("%w at %s: the answer is not a list of servers", endpoint.ErrUnreachable, at.URL)
		}
		for _, s := range p.Servers {
			r := Record{Withdrawn: s.Meta.Official.Status == "deleted", document: s.Server}
			if err := json.Unmarshal(s.Server, &r.Ref); err != nil || r.Name == "" {
				return nil, fmt.Errorf("%w at %s: it lists a server without a valid name and version",
					endpoint.ErrUnreachable, at.URL)
			}
			records = append(records, r)
		}
		if p.Metadata.Next == "" {
			return records, nil
		}
		query.Set("cursor", p.Metadata.Next)
	}
	return nil, fmt.Errorf("%w at %s: its list goes on past the limit of %d pages",
		endpoint.ErrUnreachable, at.URL, maxPages)
}

// A catalogIndex finds the records that could describe a launch, without looking at the others. It files each record
// under the names of its packages, and under one word of each remote's URL.
type catalogIndex struct {
	records []Record
	// byWord has indexes of records. Those under "" have a remote that is made of variables alone.
	byWord map[string][]int
}

func newCatalogIndex(records []Record) *catalogIndex {
	c := &catalogIndex{records, map[string][]int{}}
	file := func(word string, i int) { c.byWord[word] = append(c.byWord[word], i) }
	for i, r := range records {
		// A document that cannot be read describes no launch.
		d, _ := launch.Parse(r.document)
		for _, v := range d.Versions() {
			file(packageWord(v), i)
		}
		for _, remote := range d.Remotes {
			file(c.rarest(fixedWords(remote.URL)), i)
		}
	}
	return c
}

func packageWord(v launch.PackageVersion) string { return string(v.Registry) + ":" + v.Name }

var urlWord = lazy.Regexp(`[\w{}-]+`)

// fixedWords returns the labels, segments and values of a URL that have no variable in them.
func fixedWords(address string) []string {
	hasVariable := func(word string) bool { return strings.Contains(word, "{") }
	return slices.DeleteFunc(urlWord().FindAllString(address, -1), hasVariable)
}

// rarest returns the word that has the fewest records so far, or "" if there are no words.
func (c *catalogIndex) rarest(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return slices.MinFunc(words, func(a, b string) int { return len(c.byWord[a]) - len(c.byWord[b]) })
}

// candidates returns, in the catalog's order, the records that may have the entry's package or URL.
func (c *catalogIndex) candidates(t *translation) (records []Record) {
	var words []string
	if command, ok := launch.ParseCommand(t.launch.Command); ok {
		words = []string{packageWord(command.PackageVersion())}
	} else if t.launch.URL != "" {
		words = append(urlWord().FindAllString(t.vars.server.url(), -1), "")
	}
	var indexes []int
	for _, word := range words {
		indexes = append(indexes, c.byWord[word]...)
	}
	for _, i := range slices.Compact(slices.Sorted(slices.Values(indexes))) {
		records = append(records, c.records[i])
	}
	return records
}
