//go:build unix

package pgserver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestChoiceOfBinaries(t *testing.T) {
	fake := func(version string) string {
		dir, err := filepath.EvalSymlinks(t.TempDir())
		check(t, err)
		for _, name := range []string{"initdb", "postgres"} {
			check(t, os.WriteFile(filepath.Join(dir, name),
				fmt.Appendf(nil, "#!/bin/sh\necho 'postgres (PostgreSQL) %s'\n", version), 0o700))
		}
		return dir
	}
	v12, v15, v16, v19 := fake("12.4"), fake("15.1 (Debian)"), fake("16.2"), fake("19beta1")
	linked := t.TempDir()
	check(t, os.Symlink(filepath.Join(v15, "postgres"), filepath.Join(linked, "postgres")))
	usual := searchPath
	t.Cleanup(func() { searchPath = usual })

	for name, c := range map[string]struct {
		groups [][]string
		major  int
		want   string
	}{
		"PATH before newer":     {[][]string{{v15}, {v16, v19}}, noCluster, v15},
		"newest of a group":     {[][]string{{v16, v19, v15}}, noCluster, v19},
		"too old for new data":  {[][]string{{v12}, {v16}}, noCluster, v16},
		"the cluster's version": {[][]string{{v15}, {v16, v19}}, 16, v16},
		"link to the binary":    {[][]string{{t.TempDir()}, {linked}}, 15, v15},
		"no such version":       {[][]string{{v15, v19}}, 17, ""},
	} {
		searchPath = func() [][]string { return c.groups }
		if got, _ := findInstalled(t.Context(), c.major); got.bin != c.want {
			t.Errorf("%s: chose %+v, want %q", name, got, c.want)
		}
	}
}

func TestBinariesForAnotherCLibrary(t *testing.T) {
	for name, program := range map[string]string{
		"old glibc": "#!/bin/sh\necho \"libc.so.6: version \\`GLIBC_2.36' not found\" >&2; exit 1\n",
		"old musl":  "#!/bin/sh\necho 'Error relocating postgres: symbol not found' >&2; exit 127\n",
		"no loader": "#!/absent/loader\n",
	} {
		dir := t.TempDir()
		for _, file := range []string{"initdb", "postgres"} {
			check(t, os.WriteFile(filepath.Join(dir, file), []byte(program), 0o700))
		}
		if _, err := locate(t.Context(), Options{Bin: dir}, noCluster); !errors.Is(err, errLibc) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
