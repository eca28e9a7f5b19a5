package lock

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/internal/files"
)

// What is read must be written and read again as the same pins, or pinning one server would change another.
func FuzzLockfile(f *testing.F) {
	digest := `"sha256:` + strings.Repeat("ab", 32) + `"`
	for _, launch := range []string{`{"command":["npx","${PACKAGE}"],"env":["TOKEN"]}`,
		`{"url":"https://${HOST}/mcp","headers":["Authorization"]}`} {
		f.Add([]byte(`{"mediaType":"` + mediaType + `","servers":[{"name":"a.b/c","version":"1","digest":` + digest +
			`,"launch":` + launch + `,"definitions":[{"kind":"tool","name":"t","digest":` + digest + `}]}]}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		pins, err := parse(FileName, data)
		if err != nil {
			return
		}
		written, err := files.Encode(document{mediaType, pins})
		if err != nil {
			t.Fatal(err)
		}
		again, err := parse(FileName, written)
		if err != nil || len(again) != len(pins) {
			t.Fatalf("%d pins became %d: %v", len(pins), len(again), err)
		}
		for i, pin := range pins {
			if !pin.Equal(again[i]) {
				t.Errorf("%+v became %+v", pin, again[i])
			}
		}
	})
}
