package pgserver

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

func TestGoodMirror(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	inst := relocatable(t)
	arch, ok := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	if !ok {
		t.Skip("not a supported platform")
	}
	version := releases[downloadMajor]
	name := fmt.Sprintf("postgresql-%s-%s-unknown-linux-gnu", version, arch)
	archive := pack(t, inst, name)
	var fetches atomic.Int32
	o := Options{Mirror: mirror(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != fmt.Sprintf("/%s/%s.tar.gz", version, name) {
			http.NotFound(w, r)
			return
		}
		fetches.Add(1)
		_, _ = w.Write(archive)
	})}
	program := buildWithPin(t, name+".tar.gz", sha256.Sum256(archive))
	cache := closedFolder(t)

	// The second new cluster takes its binaries from the cache.
	for _, o.Dir = range []string{t.TempDir(), t.TempDir()} {
		// With this umask, no other account can read a file that is unpacked.
		cmd := ownerCommand(t, o, "sh", "-c", `umask 077; exec "$0"`, program)
		cmd.Env = append(cmd.Env, "XDG_CACHE_HOME="+cache)
		owner := startOwner(t, cmd)
		query(t, owner.url, "DO 'BEGIN END'; SELECT 1", "1") // loads a shared library
		if postmasterUID(t, o.Dir) == 0 {
			t.Error("the downloaded Postgres has root's uid")
		}
		owner.stop(t)
	}
	if n := fetches.Load(); n != 1 {
		t.Errorf("the archive was fetched %d times, want once", n)
	}
	wantClosed(t, cache)
}

// relocatable returns an installation whose binaries, once copied, still find its share folder.
func relocatable(t *testing.T) installation {
	inst := installed(t)
	if !strings.HasPrefix(inst.bin, "/usr/lib/postgresql/") {
		t.Skip("needs Debian's layout of Postgres")
	}
	return inst
}

func pack(t *testing.T, inst installation, top string) []byte {
	var buf bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&buf, gzip.NoCompression)
	check(t, err)
	w := tar.NewWriter(zipped)
	for _, name := range []string{"bin/postgres", "bin/initdb", "lib/plpgsql.so", "lib/dict_snowball.so"} {
		body := read(t, filepath.Join(inst.bin, "..", name))
		check(t, w.WriteHeader(&tar.Header{Name: top + "/" + name, Mode: 0o755, Size: int64(len(body))}))
		_, err := w.Write([]byte(body))
		check(t, err)
	}
	// The library wants to see these, and nothing here runs them.
	for _, name := range []string{"pg_ctl", "psql", "createdb"} {
		check(t, w.WriteHeader(&tar.Header{Name: top + "/bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "initdb"}))
	}
	check(t, w.Close())
	check(t, zipped.Close())
	return buf.Bytes()
}

// buildWithPin builds this test binary against a copy of the library that pins sum. The
// pins are compiled in, and this way production needs no hook by which to change one.
func buildWithPin(t *testing.T, asset string, sum [sha256.Size]byte) string {
	const library = "github.com/fergusstrange/embedded-postgres/v2"
	tmp := t.TempDir()
	copied, modfile, program := filepath.Join(tmp, "library"), filepath.Join(tmp, "go.mod"), filepath.Join(tmp, "owner")
	check(t, os.CopyFS(copied, os.DirFS(run(t, "go", "list", "-m", "-f", "{{.Dir}}", library))))
	pins := fmt.Appendf(nil, `{%q: {"sha256": "%x"}}`, asset, sum)
	check(t, os.WriteFile(filepath.Join(copied, "internal", "binaries", "manifest.json"), pins, 0o600))

	module := filepath.Dir(run(t, "go", "env", "GOMOD"))
	run(t, "cp", filepath.Join(module, "go.mod"), filepath.Join(module, "go.sum"), tmp)
	run(t, "go", "mod", "edit", "-replace", library+"="+copied, modfile)
	run(t, "go", "test", "-c", "-vet=off", "-ldflags=-s", "-modfile", modfile, "-o", program)
	return program
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}
