package registry

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func npm(version string) string {
	return fmt.Sprintf(`{"registryType":"npm","identifier":"notes","version":%q,"transport":{"type":"stdio"}}`, version)
}

// submitRunning pushes a version of the name that runs those packages.
func (f *fixture) submitRunning(release string, packages ...string) model.Receipt {
	r := ref(release)
	server := fmt.Appendf(nil, `{"name":%q,"version":%q,"packages":[%s]}`, r.Name, r.Version,
		strings.Join(packages, ","))
	data := must(manifest.Build(manifest.Contents{Server: server}, manifest.Limits{})).Bytes()
	return must(f.Reviews.Submit(f.t.Context(), model.Push{Manifest: data, Bundle: must(f.key.Sign(data))}))
}

func (f *fixture) releaseRunning(release string, packages ...string) {
	f.submitRunning(release, packages...)
	must(f.Reviews.Approve(f.t.Context(), "test", model.ApprovalRequest{Ref: ref(release), Waive: "test data"}))
}

// decided makes a decision, and checks the states that it reports and the release that pins then follow.
func (f *fixture) decided(action ledger.Action, release, want string) model.DecisionResult {
	f.t.Helper()
	result := must(f.Reviews.Decide(f.t.Context(), "test", action,
		model.Decision{Ref: ref(release), Reason: strings.Repeat("é", 500)}))
	var got []string
	for _, row := range result.Releases {
		got = append(got, fmt.Sprintf("%s %s", row.Version, row.State))
		if len(row.Reason) > review.MaxReasonBytes || !utf8.ValidString(row.Reason) {
			f.t.Errorf("the reason of %s is %q", row.Ref, row.Reason)
		}
	}
	for _, row := range result.Followed {
		got = append(got, "follow "+string(row.Version))
	}
	if strings.Join(got, ", ") != want {
		f.t.Errorf("%s %s gives %q, want %q", action, release, got, want)
	}
	return result
}

func TestWithdrawalQuarantinesTheSamePackage(t *testing.T) {
	f := newFixture(t)
	const extra = `{"registryType":"oci","identifier":"r.example/notes:1","transport":{"type":"stdio"}}`
	f.releaseRunning("com.acme/notes@1.0.0", npm("1.0.0"))
	f.releaseRunning("com.acme/notes@2.0.0", npm("2.0.0"))
	f.submitRunning("com.acme/notes@2.0.1", npm("2.0.0"))
	f.submitRunning("com.acme/notes@2.1.0", extra, npm("2.0.0"))
	f.releaseRunning("com.acme/mail@1.0.0", npm("2.0.0"))

	before := f.audited().Entries
	dry := model.Decision{Ref: ref("com.acme/notes@2.0.0"), Reason: "malware", DryRun: true}
	if got := must(f.Reviews.Decide(t.Context(), "test", ledger.ReleaseRevoke, dry)); len(got.Changed) != 3 {
		t.Errorf("a dry run would change %v", got.Changed)
	}
	limited := model.Decision{Ref: ref("com.acme/notes"), Reason: "x", AtMost: new(3)}
	_, err := f.Reviews.Decide(t.Context(), "test", ledger.ReleaseRevoke, limited)
	refused(t, err, model.Conflict, "only 3 were agreed to")
	if f.audited().Entries != before {
		t.Fatal("the ledger has grown")
	}

	f.decided(ledger.ReleaseRevoke, "com.acme/notes@2.0.0",
		"2.0.0 revoked, 2.0.1 quarantined, 2.1.0 quarantined, follow 1.0.0")
	if got := must(f.Releases.Lookup(t.Context(), ref("com.acme/mail@1.0.0"))); got.State != ledger.Approved {
		t.Errorf("another name is %s", got.State)
	}
	_, err = f.Reviews.Decide(t.Context(), "test", ledger.ReleaseReinstate,
		model.Decision{Ref: ref("com.acme/notes"), Reason: "x"})
	refused(t, err, model.Conflict, "name its version")

	// A person can overrule that, and repeating the revocation does not undo it.
	f.decided(ledger.ReleaseReinstate, "com.acme/notes@2.0.1", "2.0.1 approved, follow 2.0.1")
	f.decided(ledger.ReleaseRevoke, "com.acme/notes@2.0.0", "2.0.0 revoked, follow 2.0.1")
	f.audited()
}

func TestWithdrawalQuarantinesWhatItCannotCompare(t *testing.T) {
	f := newFixture(t)
	f.releaseRunning("com.acme/notes@1.0.0", npm("1.0.0"))
	f.releaseRunning("com.acme/notes@2.0.0", npm("2.0.0"))
	f.releaseRunning("com.acme/notes@3.0.0")
	lost := must(f.Releases.Lookup(t.Context(), ref("com.acme/notes@2.0.0"))).Digest
	if err := os.Remove(filepath.Join(f.dir, "oci", "blobs", "sha256", lost.Hex())); err != nil {
		t.Fatal(err)
	}
	// The edited row says that the release runs no package.
	f.sql(`UPDATE release_summaries SET summary = '{}' WHERE digest = '` + lost.String() + `'`)
	got := f.decided(ledger.ReleaseRevoke, "com.acme/notes@2.0.0", "2.0.0 revoked, 1.0.0 quarantined, follow 3.0.0")
	if reason := got.Releases[1].Reason; !strings.Contains(reason, "could not be compared") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestWithdrawalNeedsNoManifestOnceTheSummariesAreFilled(t *testing.T) {
	f := newFixture(t)
	f.releaseRunning("com.acme/notes@1.0.0", npm("1.0.0"))
	f.releaseRunning("com.acme/notes@2.0.0", npm("2.0.0"))
	f.releaseRunning("com.acme/notes@2.0.1", npm("2.0.0"))
	// A database that the first release has written has no summaries.
	f.sql(`DELETE FROM release_summaries`)
	f.Code.summaries.fill(t.Context(), f.storage.blobs, f.storage.log)
	must(0, os.RemoveAll(filepath.Join(f.dir, "oci")))
	f.decided(ledger.ReleaseRevoke, "com.acme/notes@2.0.0", "2.0.0 revoked, 2.0.1 quarantined, follow 1.0.0")
}

func TestWithdrawnPackageDoesNotComeBackByItself(t *testing.T) {
	f := newFixture(t)
	must(f.Publishers.Set(t.Context(), "test", model.Settings{Publisher: "acme", PackageUpdates: new(true)}))
	f.releaseRunning("com.acme/notes@1.0.0", npm("1.0.0"))
	f.decided(ledger.ReleaseRevoke, "com.acme/notes@1.0.0", "1.0.0 revoked")
	f.releaseRunning("com.acme/notes@2.0.0", npm("2.0.0"))
	if got := f.submitRunning("com.acme/notes@2.1.0", npm("2.1.0")); got.State != ledger.Approved {
		t.Errorf("a new package version is %s: %s", got.State, got.Reason)
	}
	got := f.submitRunning("com.acme/notes@3.0.0", npm("1.0.0"))
	if got.State != ledger.Pending || got.Reason != "it runs the same package version as 1.0.0, which is revoked" {
		t.Errorf("the revoked package version is %s: %s", got.State, got.Reason)
	}
	must(f.Reviews.Approve(t.Context(), "test", model.ApprovalRequest{Ref: got.Ref}))
	if got := f.submitRunning("com.acme/notes@3.0.1", npm("1.0.0")); got.State != ledger.Approved {
		t.Errorf("a package version that a person has accepted again is %s: %s", got.State, got.Reason)
	}
}
