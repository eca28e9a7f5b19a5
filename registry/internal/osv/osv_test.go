package osv

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func recordOf(e Ecosystem, name, affected string) string {
	return fmt.Sprintf(`{"id":"TEST-1","affected":[{"package":{"ecosystem":%q,"name":%q},%s}]}`, e, name, affected)
}

func span(events string) string { return `"ranges":[{"type":"ECOSYSTEM","events":[` + events + `]}]` }

func databaseOf(r record) *Database {
	d := &Database{packages: map[packageKey][]Advisory{}, newest: map[Ecosystem]time.Time{}}
	d.add(r)
	return d
}

func TestAffectedVersions(t *testing.T) {
	for _, c := range []struct {
		ecosystem                 Ecosystem
		affected, inside, outside string
	}{
		{NPM, `"versions":["1.0.16"]`, "1.0.16", "1.0.1 1.0.17"},
		{NPM, span(`{"introduced":"0"}`), "0.0.0-a 99.0.0", ""},
		{NPM, span(`{"introduced":"1.2.0"},{"fixed":"1.10.0"}`), "1.2.0 1.9.0 1.10.0-rc.1", "1.2.0-a 1.10.0"},
		{NPM, span(`{"introduced":"0"},{"last_affected":"2.0.0"}`), "1.0.0 2.0.0", "2.0.1"},
		{NPM, span(`{"introduced":"2.0.0"},{"last_affected":"2.0.0"}`), "2.0.0", "1.0.0 2.0.1"},
		{NPM, span(`{"fixed":"4.0.0"},{"introduced":"3.0.0"},{"fixed":"2.0.0"},{"introduced":"1.0.0"}`),
			"1.0.0 3.5.0", "0.9.0 2.5.0 4.0.0"},
		{NPM, span(`{"introduced":"1.0.0"},{"fixed":"soon"}`), "5.0.0", ""},
		{NPM, `"ranges":[{"type":"GIT","events":[{"introduced":"0"}]}]`, "", "1.0.0"},
		{PyPI, `"versions":["1.0"]`, "1.0.0 1.0+cpu", "1.0.post1"},
		{PyPI, span(`{"introduced":"1.0rc1"},{"fixed":"1.10"}`), "1.0 1.9 1.10.dev1", "1.0b2 1.10.0 1!0.1"},
	} {
		r, err := parseRecord([]byte(recordOf(c.ecosystem, "some-name", c.affected)))
		if err != nil {
			t.Fatal(err)
		}
		name := map[Ecosystem]string{NPM: "some-name", PyPI: "Some_Name"}[c.ecosystem]
		for want, versions := range []string{c.outside, c.inside} {
			for version := range strings.FieldsSeq(versions) {
				if got := databaseOf(r).Affecting(c.ecosystem, name, version); len(got) != want {
					t.Errorf("%s at %s: got %d advisories, want %d", c.affected, version, len(got), want)
				}
			}
		}
	}
}

func TestFolderFollowsItsArchives(t *testing.T) {
	folder := &Folder{Path: t.TempDir()}
	write := func(content string) {
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		member, _ := w.Create("TEST-1.json")
		_, _ = member.Write([]byte(content))
		_ = w.Close()
		if err := os.WriteFile(filepath.Join(folder.Path, "all.zip"), out.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	fails := func(want string) {
		t.Helper()
		if _, err := folder.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	finds := func(want int) {
		t.Helper()
		if d, err := folder.Load(); err != nil || len(d.Affecting(NPM, "a", "1.0.0")) != want {
			t.Errorf("got %+v and %v, want %d advisories", d, err, want)
		}
	}
	advisory := recordOf(NPM, "a", `"versions":["1.0.0"]`)
	fails("no .zip file")
	write("\ufeff" + advisory)
	finds(1)
	write(strings.Replace(advisory, "{", `{"withdrawn":"2026-01-01T00:00:00Z",`, 1))
	finds(0)
	write(advisory[:20])
	fails("TEST-1.json: not an OSV record")
	write(recordOf("Go", "a", `"versions":["1.0.0"]`))
	fails("no advisory about npm or PyPI")
}

func FuzzRecord(f *testing.F) {
	f.Add(recordOf(PyPI, "a", span(`{"introduced":"1.0rc1"},{"fixed":"2"}`)), "1.5")
	f.Fuzz(func(t *testing.T, text, version string) {
		if r, err := parseRecord([]byte(text)); err == nil && len(databaseOf(r).Affecting(PyPI, "a", version)) > 1 {
			t.Error("one record gave several advisories")
		}
	})
}
