package editors

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/sandbox"
)

func TestTheSandboxProtectsEveryEditorsFiles(t *testing.T) {
	var all []location
	for _, c := range profiles {
		all = slices.Concat(all, c.locations("/project"), c.locations(""))
	}
	for _, l := range all {
		for pattern := range strings.FieldsSeq(l.patterns) {
			path, err := filepath.Abs(filepath.Join(l.dir, strings.ReplaceAll(pattern, "*", "x")))
			if err != nil || !sandbox.IsEditorFile(path) {
				t.Errorf("a confined server could write %s (%v); add it to the sandbox's protected names", path, err)
			}
		}
	}
}
