package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// No time is judged here. The rows must run, and on a registry that the product itself finds sound.
func TestRowsRunOnARealRegistry(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the binary and fills two registries")
	}
	t.Setenv("PATH", os.Getenv("PATH"))
	b := &bench{ctx: t.Context(), time: time.Millisecond, data: t.TempDir(), servers: 6, sites: map[int]*site{}}
	defer b.close()
	if err := b.open(); err != nil {
		t.Fatal(err)
	}
	for _, measure := range []func(*bench) error{catalogRows, scaleRows, reviewerRows} {
		if err := measure(b); err != nil {
			t.Fatal(err)
		}
	}
	large := b.sites[growth*b.servers]
	if len(large.names) != 60 || len(large.pages) != 2 {
		t.Errorf("the list has %d servers on %d pages, want 60 on 2", len(large.names), len(large.pages))
	}
	if err := large.admin.assay("trust", "add", filepath.Join(large.Data, "trust.json")); err != nil {
		t.Fatal(err)
	}
	if err := large.admin.assay("audit"); err != nil {
		t.Error(err)
	}
}
