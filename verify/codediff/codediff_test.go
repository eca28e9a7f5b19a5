package codediff

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// plainTar takes paths and contents in turn. A content that starts with "->" makes a link.
func plainTar(files ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for file := range slices.Chunk(files, 2) {
		header, content := &tar.Header{Name: "package/" + file[0], Size: int64(len(file[1]))}, file[1]
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			header.Typeflag, header.Linkname, header.Size, content = tar.TypeSymlink, target, 0, ""
		}
		must(0, w.WriteHeader(header))
		must(w.Write([]byte(content)))
	}
	must(0, w.Close())
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

func tarball(files ...string) []byte { return gzipped(plainTar(files...)) }

func wheel(files ...string) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for file := range slices.Chunk(files, 2) {
		must(must(w.Create(file[0])).Write([]byte(file[1])))
	}
	must(0, w.Close())
	return out.Bytes()
}

func describe(changes []FileChange) (lines []string) {
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("%s %s (%s)", c.Op, c.Path, c.Details()))
		for _, h := range c.Hunks {
			for _, line := range h.Lines {
				if line.Op != "" {
					lines = append(lines, line.Sign()+fmt.Sprintf("%.20s", line.Text))
				}
			}
		}
	}
	return lines
}

func TestEveryChangedFileIsNamed(t *testing.T) {
	long := strings.Repeat("x", 2000)
	for name, c := range map[string]struct {
		old, new []byte
		want     []string
	}{
		"one added line": {tarball("a.js", "a\nb\n", "same", "s"), tarball("a.js", "a\nbcc\nb\n", "same", "s"),
			[]string{"changed a.js (4 → 8 bytes)", "+bcc"}},
		"added and removed": {tarball("a", "1\n"), tarball("b", "2\n"),
			[]string{"removed a (2 bytes)", "added b (2 bytes)", "+2"}},
		"minified": {tarball("a", long), tarball("a", long+"y"),
			[]string{"changed a (2000 → 2001 bytes; not shown: minified)"}},
		"binary": {tarball(), tarball("a", "\x00"), []string{"added a (1 bytes; not shown: binary)"}},
		"oversized": {tarball(), tarball("a", strings.Repeat("\n", maxTextBytes+1)),
			[]string{"added a (8388609 bytes; not shown: oversized)"}},
		"a long line does not hide a change": {tarball("a", "a\n"), tarball("a", "a\nbcc"+long+"\n"),
			[]string{"changed a (2 → 2006 bytes)", "+bccxxxxxxxxxxxxxxxxx"}},
		"a zero byte does not hide a change": {tarball("a", "a\n"), tarball("a", "a\nbcc\x00\xff\n"),
			[]string{"changed a (2 → 8 bytes)", "+bcc\x00\ufffd"}},
		"a second copy of a file": {tarball("a", "1\n"), tarball("a", "1\n", "./a", "2\n"),
			[]string{"added a (copy 2) (2 bytes)", "+2"}},
		"a link": {tarball("a", "->b"), tarball("a", "->c"),
			[]string{"changed a (12 → 12 bytes)", "-a link to b", "+a link to c"}},
		"a flood does not hide a change": {
			tarball("z", "a\n"), tarball("a", strings.Repeat("\n", maxShownLines), "z", "a\nbcc\n"),
			[]string{"added a (20000 bytes; not shown: too many changes)", "changed z (2 → 6 bytes)", "+bcc"}},
		"wheels": {
			wheel("n.py", "a\n", "n-1.0.dist-info/WHEEL", "w"), wheel("n.py", "b\n", "n-1.1.dist-info/WHEEL", "w"),
			[]string{"changed n.py (2 → 2 bytes)", "-a", "+b"}},
	} {
		if d := cmp.Diff(c.want, describe(must(compareFiles(c.old, c.new)))); d != "" {
			t.Errorf("%s:\n%s", name, d)
		}
	}
}

func TestArchivesThatAreRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("unpacks 512 MiB")
	}
	whole := tarball("a", "1")
	for want, archive := range map[string][]byte{
		"neither":          []byte("text"),
		"unexpected EOF":   whole[:len(whole)-4],
		"after the end":    gzipped(append(plainTar("a", "1"), plainTar("hidden", "2")...)),
		"a path":           tarball(strings.Repeat("a", maxPathBytes+1), ""),
		"limit of 50000":   bytes.Repeat(gzipped(bytes.Repeat(plainTar("a", "")[:512], 1000)), 51),
		"limit of 512 MiB": bytes.Repeat(gzipped(make([]byte, 1<<20)), 513),
	} {
		if _, err := index(archive); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// apply rebuilds the new text from the old one and the hunks.
func apply(t *testing.T, old []string, all []Hunk) (new []string) {
	done := 0
	for _, h := range all {
		new, done = append(new, old[done:h.OldStart-1]...), h.OldStart-1
		if h.NewStart != len(new)+1 {
			t.Fatalf("a hunk says that it starts at line %d, and starts at %d", h.NewStart, len(new)+1)
		}
		for _, line := range h.Lines {
			if line.Op != diff.Added {
				if old[done] != line.Text+"\n" {
					t.Fatalf("line %d is %q, not %q", done+1, old[done], line.Text)
				}
				done++
			}
			if line.Op != diff.Removed {
				new = append(new, line.Text+"\n")
			}
		}
	}
	return append(new, old[done:]...)
}

func TestHunksHoldTheWholeChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var old, new []string
		variety := 2 + random.IntN(100)
		for range random.IntN(80) {
			line := fmt.Sprintln(random.IntN(variety))
			if random.IntN(8) > 0 {
				old = append(old, line)
			}
			if random.IntN(8) > 0 {
				new = append(new, line)
			}
		}
		all, _ := hunks(strings.Join(old, ""), strings.Join(new, ""))
		if got := apply(t, old, all); !slices.Equal(got, new) {
			t.Fatalf("from %q got %q, want %q", old, got, new)
		}
	}
}

func TestManyEditsStayExact(t *testing.T) {
	var old, new []string
	for i := range 5000 {
		old, new = append(old, fmt.Sprintln(i)), append(new, fmt.Sprintln(i))
		if i%10 == 0 {
			new = append(new, "added\n")
		}
	}
	for _, e := range lineEdits(old, new) {
		if e.End != e.Start || e.ReplEnd != e.ReplStart+1 {
			t.Fatalf("got the edit %+v, want only single added lines", e)
		}
	}
}

func TestLocksAreCompared(t *testing.T) {
	lock := func(scripts []string, packages ...manifest.CodePackage) Release {
		own := manifest.CodePackage{Name: "n", Version: "1.0.0", Path: "node_modules/n", Hashes: []manifest.Hash{"n"}}
		return Release{Lock: &manifest.Code{
			Ecosystem: manifest.NPM, Name: "n", Version: "1.0.0", Scripts: scripts, Packages: append(packages, own),
		}}
	}
	p := func(name, version string, hash manifest.Hash, hasScripts bool) manifest.CodePackage {
		return manifest.CodePackage{Name: name, Version: version, Hashes: []manifest.Hash{hash}, HasScripts: hasScripts}
	}
	old := lock(nil, p("gone", "1", "g", false), p("newer", "1", "1", false), p("swapped", "1", "1", false),
		p("native", "1", "1", true))
	next := lock([]string{"native"}, p("fresh", "1", "f", true), p("newer", "2", "2", false),
		p("swapped", "1", "2", false), p("native", "1", "1", true))
	next.Lock.Packages[1].Commands = map[string]string{"git": "test/a.js"}
	want := Report{
		Settings: []Change{{Op: diff.Added, Name: "allowed install scripts", New: "native"}},
		Packages: []Change{
			{Op: diff.Added, Name: "fresh", New: "1"}, {Op: diff.Removed, Name: "gone", Old: "1"},
			{Op: diff.Changed, Name: "newer", Old: "1", New: "2", Detail: `commands: "git" runs "test/a.js"`},
			{Op: diff.Changed, Name: "swapped", Old: "1", New: "1", Detail: "the same version has other content"},
		},
		Scripts: []Script{{"fresh@1", false}, {"native@1", true}},
	}
	if d := cmp.Diff(want, Compare(old, next)); d != "" {
		t.Error(d)
	}
}

func FuzzCompareFiles(f *testing.F) {
	f.Add(plainTar("a", "1\n2\n"), wheel("a", "1\n3\n"))
	f.Fuzz(func(t *testing.T, tarFile, zipFile []byte) {
		_, _ = compareFiles(gzipped(tarFile), zipFile)
		if changes, _ := compareFiles(zipFile, zipFile); len(changes) > 0 {
			t.Errorf("an archive differs from itself: %v", changes)
		}
	})
}
