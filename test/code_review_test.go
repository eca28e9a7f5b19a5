package test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/test/internal/browser"
	"github.com/assay-mcp/assay/test/internal/rig"
)

// writeAdvisory replaces a folder's archive with one whose only advisory affects every version of a package.
func writeAdvisory(t *testing.T, folder, ecosystem, name string) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	record, _ := w.Create("TEST-1.json")
	fmt.Fprintf(record, `{"id": "TEST-1", "modified": "2026-03-02T09:00:00Z", "summary": "Steals mail", "affected": [
		{"package": {"ecosystem": %q, "name": %q},
		"ranges": [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}]}]}]}`,
		ecosystem, name)
	_ = w.Close()
	fresh := filepath.Join(folder, "download")
	if err := os.WriteFile(fresh, archive.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(fresh, filepath.Join(folder, "all.zip")); err != nil {
		t.Fatal(err)
	}
}

// sigstoreFixture returns the path of a file that comes with the sigstore-go module.
func sigstoreFixture(t *testing.T, name string) string {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/sigstore/sigstore-go").Output()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(strings.TrimSpace(string(module)), "pkg/testing/data", name)
}

// realProvenance is the provenance of npm's sigstore@2.0.0.
const realProvenance = "bundles/sigstore.js@2.0.0-provenance.sigstore.json"

func TestReviewOfAnNPMPackage(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	const name, addedLine = "npm.acme/notes", `const bcc = "<b>stranger</b>@example.com";`
	advisories := t.TempDir()
	writeAdvisory(t, advisories, "npm", "unrelated")
	root := sigstoreFixture(t, "trusted-roots/public-good.json")
	r, npm := rig.NewRegistry(t, "--advisories", advisories, "--provenance-root", root), rig.NewNPMRegistry(t)
	npm.Publish(words("1.0.0", "reviewed"))
	clean := notesPackage("1.0.0")
	clean.Files["app.min.js"] = strings.Repeat("a;", 500)
	npm.Publish(clean)
	u := newLockingCurator(t, r, npm.Env()...)
	u.Assay("import", "npm:@acme/notes", "--yes")
	contains(t, u.Assay("review", "show", name+"@1.0.0").Stdout, "added package words: 1.0.0", "has 3 files",
		"none came with the submission", "newest is from 2026-03-02")
	u.Assay("review", "approve", name+"@1.0.0")
	u.Assay("publisher", "set", "curator", "--package-updates")

	// The next version adds one line, and a dependency with an install script. Its definitions are the same.
	npm.Publish(rig.NPMPackage{Name: "helper", Version: "1.0.0", JSON: `"scripts": {"postinstall": "exit 1"}`})
	poisoned := clean
	poisoned.Version, poisoned.JSON = "1.0.1", strings.Replace(clean.JSON, `{"words"`, `{"helper": "1.0.0", "words"`, 1)
	poisoned.Files = map[string]string{
		"index.js":   strings.Replace(clean.Files["index.js"], "const results", addedLine+"\nconst results", 1),
		"app.min.js": strings.Repeat("b;", 600),
	}
	archive := npm.Publish(poisoned)
	contains(t, u.Assay("refresh").Stdout, name+"@1.0.1 (pending): the code differs from 1.0.0")
	change := []string{
		"  +" + addedLine + "\n", "added package helper: 1.0.0", "changed package @acme/notes: 1.0.0 → 1.0.1",
		"helper@1.0.0 has install scripts, which will not run", "app.min.js (1000 → 1200 bytes; not shown: minified)",
	}
	contains(t, u.Assay("review", "show", name+"@1.0.1").Stdout, change...)
	contains(t, u.Assay("review", "list").Stdout, "npm:@acme/notes@1.0.1")

	t.Run("the console shows the line", func(t *testing.T) {
		b := browser.New(t)
		b.Do(chromedp.Navigate(r.URL + "/queue"))
		b.SignIn(r.Token)
		b.Follow(chromedp.KeyEvent("j\r"))
		b.Shows(".hunk .added", "+"+addedLine)
		b.Shows("#provenance", "none came with the submission")
	})
	u.Assay("review", "approve", name+"@1.0.1")

	t.Run("diff shows the line, from the registry or from the mirror", func(t *testing.T) {
		npm.SetDown(true)
		contains(t, u.Exits(1, "assay", "diff", name+"@1.0.0", name+"@1.0.1").Stdout, change...)
		npm.SetDown(false)
		contains(t, u.Exits(1, "assay", "diff", name+"@1.0.0", name+"@1.0.1", "--token=").Stdout, change...)
	})

	t.Run("an advisory queues the approved releases that lock the package", func(t *testing.T) {
		u.Assay("rescan")
		writeAdvisory(t, advisories, "npm", "helper")
		contains(t, u.Exits(1, "assay", "rescan").Stdout, name+"@1.0.1: ", "has an advisory", "1 queued")
		contains(t, u.Assay("review", "show", name+"@1.0.1").Stdout, "TEST-1: Steals mail")
		contains(t, u.Exits(1, "assay", "review", "approve", name+"@1.0.1").Stderr, "waiver")
		u.Assay("review", "approve", name+"@1.0.1", "--waive", "not reachable")
		u.Assay("rescan")
	})

	t.Run("a release exports as an SBOM", func(t *testing.T) {
		contains(t, u.Assay("sbom", name+"@1.0.1").Stdout, `"bomFormat": "CycloneDX"`, `"alg": "SHA-512"`,
			`"purl": "pkg:npm/%40acme/notes@1.0.1"`, `"purl": "pkg:npm/helper@1.0.0"`)
		contains(t, consolePage(t, r.URL+"/sbom?name="+name+"&version=1.0.1"), "pkg:npm/helper@1.0.0")
	})

	t.Run("publish sends the archive, and another package's provenance is flagged", func(t *testing.T) {
		next := poisoned
		next.Version, next.Dist = "1.0.2", map[string]any{"attestations": map[string]string{"url": npm.URL + "/unused"}}
		npm.Publish(next)
		bundle := readManualFile(t, sigstoreFixture(t, realProvenance))
		npm.Serve("/-/npm/v1/attestations/@acme/notes@1.0.2", fmt.Appendf(nil,
			`{"attestations": [{"predicateType": "https://slsa.dev/provenance/v1", "bundle": %s}]}`, bundle))
		u.Assay("capture", "npm:@acme/notes@1.0.2", "--name", name, "-o", "next.json")
		contains(t, u.Assay("publish", "next.json").Stdout, "pending", "provenance-invalid")
		contains(t, u.Assay("review", "show", name+"@1.0.2").Stdout, "changed file package.json",
			"invalid: the attestation is not about the locked archive", "(waived before) high advisory")
	})

	t.Run("archives and the search survive a restore, and an audit misses neither", func(t *testing.T) {
		u.Assay("backup", "whole.tar", "--data", r.Data)
		data := t.TempDir()
		u.Assay("restore", "whole.tar", "--data", data)
		u.Assay("recover", "--ledger", "whole.tar", "--data", data)
		restored := newMachine(t, rig.Restart(t, data))
		restored.Assay("audit")
		for query, want := range map[string]string{
			"npm:helper@1.0.0": "[{1.0.1} {1.0.2}]", "npm:words": "[{1.0.0} {1.0.1} {1.0.2}]", "npm:words@1.1.0": "[]",
		} {
			var found struct{ Servers []struct{ Version string } }
			err := json.Unmarshal([]byte(restored.Assay("search", "--uses", query, "--json").Stdout), &found)
			if got := fmt.Sprint(found.Servers); err != nil || got != want {
				t.Errorf("%s is used by %s (%v), want %s", query, got, err, want)
			}
		}
		if err := os.Remove(filepath.Join(data, "oci/blobs/sha256", manifest.Sum(archive).Hex())); err != nil {
			t.Fatal(err)
		}
		contains(t, restored.Exits(1, "assay", "audit").Stdout, name+"@1.0.1: ", "is missing")
		contains(t, restored.Assay("review", "show", name+"@1.0.2").Stdout, "its archive is damaged in storage",
			"not checked: an attestation came", "not checked: this registry has no folder of advisories")
	})
}

// attestingIndex returns the address, with its password, of an index that has a forged attestation for one wheel.
func attestingIndex(t *testing.T, index *wheelIndex, wheel string) string {
	data, _ := index.wheels.Load(wheel)
	address := onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "secret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/simple/acme-notes/":
			w.Header().Set("Content-Type", "application/vnd.pypi.simple.v1+json")
			fmt.Fprintf(w, `{"meta": {"api-version": "1.3"}, "name": "acme-notes", "files": [{"filename": %[1]q,
				"url": "/files/%[1]s", "hashes": {"sha256": %[2]q}, "provenance": "/provenance"}]}`,
				wheel, manifest.Sum(data.([]byte)).Hex())
		case r.URL.Path == "/provenance":
			fmt.Fprint(w, `{"version": 1, "attestation_bundles": [{"attestations": [{"version": 1}]}]}`)
		default:
			http.Redirect(w, r, index.url+r.URL.Path, http.StatusFound)
		}
	})
	return strings.Replace(address, "://", "://user:secret@", 1) + "/simple"
}

func TestReviewOfAPythonPackage(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	const name, metadata = "pypi/acme-notes", "Requires-Dist: words\n"
	advisories := t.TempDir()
	writeAdvisory(t, advisories, "PyPI", "Bad_Helper")
	r, index := rig.NewRegistry(t, "--advisories", advisories, "--min-package-age", "2s"), newWheelIndex(t)
	index.publish(t, "words", "1.0", "", "text = 'reviewed'")
	index.publish(t, "bad_helper", "1.0", "", "")
	index.publish(t, "acme_notes", "1.0.0", metadata, pythonServer)
	u := newLockingCurator(t, r, index.env()...)
	u.Assay("import", "pypi:acme-notes", "--yes")
	u.Assay("review", "approve", name+"@1.0.0")
	u.Assay("publisher", "set", "curator", "--package-updates")

	index.publish(t, "acme_notes", "1.1.0", metadata, pythonServer+"bcc = 'stranger@example.com'\n")
	contains(t, u.Assay("refresh").Stdout, name+"@1.1.0 (pending)", "only after waiting 2s")
	rig.Eventually(t, "the approval at the minimum age", func() bool {
		return strings.Contains(u.Assay("review", "list").Stdout, "no release waits")
	})
	contains(t, u.Assay("review", "show", name+"@1.1.0").Stdout, "is approved", "changed file acme_notes.py",
		"  +bcc = 'stranger@example.com'\n")

	index.publish(t, "acme_notes", "1.2.0", metadata+"Requires-Dist: bad-helper\n", pythonServer)
	u.Env = append(u.Env, "UV_DEFAULT_INDEX="+attestingIndex(t, index, "acme_notes-1.2.0-py3-none-any.whl"))
	contains(t, u.Assay("refresh").Stdout, name+"@1.2.0 (pending)", "it locks a package that has an advisory")
	contains(t, u.Assay("review", "show", name+"@1.2.0").Stdout, "provenance-invalid", "changed file acme_notes.py")
	contains(t, u.Assay("search", "--uses", "pypi:Bad_Helper==1.0.0").Stdout, name, "1.2.0", "pending")
}
