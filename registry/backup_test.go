package registry

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
)

func TestBackupThatIsCutAnywhereIsRefused(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	var whole, ledgerOnly bytes.Buffer
	must(Backup(t.Context(), Options{Dir: f.dir, DatabaseURL: f.postgres.URL()}, &whole))
	status := must(f.Status(t.Context(), 0, oci.EmptyConfig))
	must(WriteLedger(&ledgerOnly, f.Anchor(), status.Status, must(f.Entries(t.Context(), 0)).Entries))
	for name, backup := range map[string][]byte{
		"whole":         whole.Bytes(),
		"ledger only":   ledgerOnly.Bytes(),
		"first release": must(os.ReadFile(filepath.Join("..", "test", "testdata", "v1", "backup.tar"))),
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := f.unpack(iotest.DataErrReader(bytes.NewReader(backup))); err != nil {
				t.Fatalf("the uncut backup is refused: %v", err)
			}
			// This cuts at each 512-byte block, and one byte before it: in a header, in data or in padding.
			for end := 512; end <= len(backup); end += 512 {
				for _, size := range []int{end - 512, end - 1} {
					_, err := f.unpack(bytes.NewReader(backup[:size]))
					refused(t, err, model.Invalid, "not a whole backup")
				}
			}
		})
	}
}
