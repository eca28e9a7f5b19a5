package registry

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/signing/ledger"
)

func TestAuditFindsTheSameInSeveralPasses(t *testing.T) {
	f := newFixture(t)
	for i, word := range []string{"birch", "walnut", "spruce", "poplar"} {
		f.enrol(ledger.PublisherID(word), ledger.Namespace("org."+word))
		f.release(fmt.Sprintf("com.acme/notes@%d", 9-i))
	}
	for problems, damage := range []string{
		`SELECT 1`,
		`UPDATE releases SET state = 'pending' WHERE version = '8'`,
		`DELETE FROM namespaces WHERE namespace = 'org.walnut'`,
		`INSERT INTO namespaces (namespace, publisher) VALUES ('org.oak', 'birch')`,
		`UPDATE ledger_hashes SET hash = sha256('other') WHERE idx = 4`,
	} {
		f.sql(damage)
		once, inPasses := must(f.Audit(t.Context())), must(f.auditBy(t.Context(), 3))
		slices.Sort(once.Problems)
		slices.Sort(inPasses.Problems)
		if diff := cmp.Diff(once, inPasses); diff != "" || len(once.Problems) != problems || once.Releases != 4 || once.Publishers != 5 {
			t.Errorf("after %s the audit is %+v\n%s", damage, once, diff)
		}
	}
}
