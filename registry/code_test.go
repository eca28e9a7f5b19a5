package registry

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/scan"
)

// attestedHash is that of npm's sigstore@2.0.0, whose real provenance comes with the sigstore-go module.
const attestedHash = "sha512:46d4e2f74c4877316640000a6fdf8a8b59f1e0847667973e9859f774dd31b8f1" +
	"e0937813b777fb66a2ac67d50540fe34640966eee9fc2ccca387082b4c85cd3c"

// lockedPush locks sigstore@2.0.0 with one dependency. Its server.json names the given package.
func lockedPush(key *signing.Key, release, dependencyVersion, named string) model.Push {
	own := []manifest.Hash{attestedHash}
	other := []manifest.Hash{manifest.Hash(manifest.Sum([]byte(dependencyVersion)).String())}
	server := fmt.Appendf(nil, `{"packages":[{"registryType":"npm","identifier":%q,"version":"2.0.0"}]}`, named)
	data := must(manifest.Build(manifest.Contents{
		Server: must(manifest.ServerJSON(server, ref(release))),
		Code: &manifest.Code{
			Ecosystem: manifest.NPM, Name: "sigstore", Version: "2.0.0", Entry: "index.js",
			Packages: []manifest.CodePackage{
				{Name: "sigstore", Version: "2.0.0", Path: "node_modules/sigstore", Hashes: own},
				{Name: "other", Version: dependencyVersion, Path: "node_modules/other", Hashes: other},
			},
		},
	}, manifest.Limits{})).Bytes()
	return model.Push{Manifest: data, Bundle: must(key.Sign(data))}
}

func TestLockedReleases(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	module := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/sigstore/sigstore-go").Output())
	fixtures := filepath.Join(string(bytes.TrimSpace(module)), "pkg/testing/data")
	bundle := must(os.ReadFile(filepath.Join(fixtures, "bundles/sigstore.js@2.0.0-provenance.sigstore.json")))
	root := &trustroot.Source{Root: must(os.ReadFile(filepath.Join(fixtures, "trusted-roots/public-good.json")))}
	options := Options{DatabaseURL: f.storage.postgres.URL(), ProvenanceRoot: root, MinPackageAge: time.Hour}
	reviews := f.open(options).Reviews
	must(f.Publishers.Set(ctx, "test", model.Settings{Publisher: "acme", PackageUpdates: new(true)}))
	submit := func(version string, provenance []byte) model.Receipt {
		p := lockedPush(f.key, "com.acme/notes@"+version, version, "sigstore")
		p.Provenance = provenance
		return must(reviews.Submit(ctx, p))
	}
	first := submit("1.0.0", bundle)
	must(reviews.Approve(ctx, "test", model.ApprovalRequest{Ref: first.Ref}))

	t.Run("provenance is verified only with a root", func(t *testing.T) {
		got := must(reviews.Review(ctx, first.Ref)).Code.Provenance.String()
		if !strings.HasPrefix(got, "verified: built from https://github.com/sigstore/sigstore-js by ") {
			t.Errorf("got %q", got)
		}
		if got := must(f.Reviews.Review(ctx, first.Ref)).Code.Provenance; got.State != model.ProvenanceUnchecked {
			t.Errorf("without a root, got %q", got)
		}
	})

	t.Run("provenance that disappears needs a waiver", func(t *testing.T) {
		receipt := submit("1.0.1", nil)
		if !slices.ContainsFunc(receipt.Findings, func(f scan.Finding) bool { return f.Rule == "provenance-gone" }) {
			t.Errorf("got %+v", receipt)
		}
		_, err := reviews.Approve(ctx, "test", model.ApprovalRequest{Ref: receipt.Ref})
		refused(t, err, model.NeedsWaiver, "")
	})

	t.Run("a rejection keeps a waiting release from passing at its age", func(t *testing.T) {
		waiting := submit("1.0.2", bundle)
		// This replica has no worker, and finds every release old enough.
		later := &Reviews{ledger: f.Ledger, releases: f.Releases, code: reviews.code, org: f.Org}
		later.options.MinPackageAge = time.Nanosecond
		expect := func(r *Reviews, release model.Receipt, want ledger.State) {
			t.Helper()
			must(0, r.approveOld(ctx))
			if got := must(f.Releases.Lookup(ctx, release.Ref)); got.State != want {
				t.Errorf("%s is %s, want %s", got.Ref, got.State, want)
			}
		}
		expect(reviews, waiting, ledger.Pending)
		time.Sleep(time.Until(waiting.SubmittedAt.Add(time.Second + time.Millisecond)))
		// The organisation's policy overrules that replica's options.
		for _, review := range []string{"{min_package_age: 1h}", "{everything: true}"} {
			must(f.Org.Apply(ctx, "test", model.PolicyRequest{Text: "review: " + review}))
			expect(later, waiting, ledger.Pending)
		}
		must(f.Org.Apply(ctx, "test", model.PolicyRequest{Text: "review: {min_package_age: 1ns}"}))
		expect(reviews, waiting, ledger.Pending)
		expect(later, waiting, ledger.Approved)

		waiting = submit("1.0.3", bundle)
		rejection := model.Decision{Ref: ref("com.acme/notes@1.0.1"), Reason: "no provenance"}
		must(reviews.Decide(ctx, "test", ledger.ReleaseReject, rejection))
		time.Sleep(time.Until(waiting.SubmittedAt.Add(time.Second + time.Millisecond)))
		expect(later, waiting, ledger.Pending)
	})

	t.Run("a lock must be of the document's package", func(t *testing.T) {
		_, err := reviews.Submit(ctx, lockedPush(f.key, "com.acme/notes@2.0.0", "1.0.0", "harmless"))
		refused(t, err, model.BadManifest, "which the server.json does not have")
	})

	t.Run("a stranger's archive is not read", func(t *testing.T) {
		p := lockedPush(must(signing.GenerateKey()), "com.acme/notes@2.0.0", "1.0.0", "sigstore")
		_, err := reviews.SubmitStream(ctx, p, iotest.ErrReader(os.ErrInvalid))
		refused(t, err, model.UnknownPublisher, "")
	})

	t.Run("an audit finds a package that is hidden from the search", func(t *testing.T) {
		f.audited()
		f.sql(`DELETE FROM locked_packages WHERE package = 'npm:other' AND version = '1.0.0'`)
		want := []string{"com.acme/notes@1.0.0: the index does not have the packages of its lock"}
		if got := must(f.Audit(ctx)).Problems; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}
