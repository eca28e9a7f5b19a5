package capture

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// listOutcomes records how a server has met the requests for each list, on all connections of one call.
type listOutcomes struct {
	// answered has the lists that it gave, and declared those that a greeting said it has.
	answered, declared []manifest.Kind
}

// check refuses "method not found" as an answer to the expected lists. A server may drop a list
// that it does not declare. But if it declares one and never gives it, or gives none of them,
// that is no listing. One era's answer is enough, since a server's eras may have different lists.
func (o listOutcomes) check(expected []manifest.Kind) error {
	gaveAny := slices.ContainsFunc(expected, func(k manifest.Kind) bool { return slices.Contains(o.answered, k) })
	var missing []string
	for _, kind := range expected {
		if !slices.Contains(o.answered, kind) && (!gaveAny || slices.Contains(o.declared, kind)) {
			missing = append(missing, mcp.ListMethod(kind))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf(`the server answers %s with "method not found" (%d), so what is pinned could not be checked`,
		strings.Join(missing, " and "), mcp.CodeMethodNotFound)
}
