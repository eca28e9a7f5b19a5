// Package corpustest finds the public data for a test.
package corpustest

import (
	"os"
	"path/filepath"
	"testing"
)

// Dir returns the folder "shared" beside the repository. Without it the test is skipped, or fails in CI.
func Dir(t testing.TB) string {
	t.Helper()
	root, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for !exists(filepath.Join(root, "go.mod")) && root != filepath.Dir(root) {
		root = filepath.Dir(root)
	}
	dir := filepath.Join(root, "..", "shared")
	if !exists(filepath.Join(dir, "corpus")) {
		if os.Getenv("CI") == "true" {
			t.Fatal("../shared/corpus is missing")
		}
		t.Skip("../shared/corpus is missing")
	}
	return dir
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
