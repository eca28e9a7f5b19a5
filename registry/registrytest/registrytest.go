// Package registrytest makes tests of a registry start faster. [Dir] returns a data folder whose Postgres is already
// initialised. The package is not supported API.
package registrytest

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/assay-mcp/assay/registry/internal/pgserver"
)

var (
	// mu guards cluster.
	mu sync.Mutex
	// cluster has the files of an empty private Postgres. They are kept in memory, so that nothing needs removing.
	cluster fstest.MapFS
)

// Dir returns a new data folder whose private Postgres is empty, and need not be initialised.
func Dir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "postgres"), emptyCluster(t)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func emptyCluster(t testing.TB) fs.FS {
	mu.Lock()
	defer mu.Unlock()
	if cluster != nil {
		return cluster
	}
	dir := t.TempDir()
	server, err := pgserver.Start(t.Context(), pgserver.Options{Dir: dir})
	if err == nil {
		err = server.Stop()
	}
	if err == nil {
		cluster, err = load(os.DirFS(dir))
	}
	if err != nil {
		t.Fatal(err)
	}
	return cluster
}

func load(from fs.FS) (fstest.MapFS, error) {
	files := fstest.MapFS{}
	err := fs.WalkDir(from, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		files[name] = &fstest.MapFile{Mode: entry.Type()}
		if !entry.IsDir() {
			files[name].Data, err = fs.ReadFile(from, name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return files, nil
}
