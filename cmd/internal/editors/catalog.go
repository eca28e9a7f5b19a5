package editors

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/launch"
)

// A catalogIndex finds the records that could describe a launch, without looking at the others. It files each record
// under the names of its packages, and under one word of each remote's URL.
type catalogIndex struct {
	records []client.Record
	// byWord has indexes of records. Those under "" have a remote that is made of variables alone.
	byWord map[string][]int
}

func newCatalogIndex(records []client.Record) *catalogIndex {
	c := &catalogIndex{records, map[string][]int{}}
	file := func(word string, i int) { c.byWord[word] = append(c.byWord[word], i) }
	for i, r := range records {
		// A document that cannot be read describes no launch.
		d, _ := launch.Parse(r.Document)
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
func (c *catalogIndex) candidates(t *translation) (records []client.Record) {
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
