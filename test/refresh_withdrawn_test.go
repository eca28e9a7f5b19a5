package test

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// requireNothingStarted runs a command that must fail for the given reason, without running a package.
func requireNothingStarted(t *testing.T, u *rig.User, reason string, args ...string) {
	t.Helper()
	u.Write("ran", "")
	contains(t, u.Exits(1, "assay", args...).Stdout, "not started", reason)
	if ran := u.Read("ran"); ran != "" {
		t.Errorf("assay %s has started %s", strings.Join(args, " "), ran)
	}
}

// repackaged returns the document of a new version that still runs notes@1.0.0.
func repackaged(version string) string {
	return strings.Replace(npmDocument("notes", "1.0.0"), "1.0.0", version, 1)
}

func TestACuratorStartsNoWithdrawnRelease(t *testing.T) {
	t.Parallel()
	for state, steps := range map[string][]string{
		"revoked":     {"review approve", "revoke --reason malware"},
		"quarantined": {"review approve", "quarantine --reason malware"},
		"rejected":    {"review reject --reason malware"},
	} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			u, upstream := newCurator(t, rig.NewRegistry(t)), newUpstream(t, npmDocument("notes", "1.0.0"))
			importNotes := []string{"import", "--upstream", upstream.URL, "com.acme/notes", "--yes"}
			u.Assay(importNotes...)
			for _, step := range steps {
				u.Assay(append(strings.Fields(step), "com.acme/notes@1.0.0")...)
			}
			reason := "com.acme/notes@1.0.0 is " + state + " in the registry (malware)"
			requireNothingStarted(t, u, reason, "refresh")
			requireNothingStarted(t, u, reason, append(importNotes, "--curated", "another.json")...)
			contains(t, u.Assay("refresh", "com.acme/notes", "--allow-withdrawn").Stdout, "1 unchanged")

			upstream.set(repackaged("1.0.1"))
			requireNothingStarted(t, u, reason, "refresh")
			if state != "rejected" {
				requireNothingStarted(t, u, reason, append(importNotes, "--curated", "another.json")...)
			}

			upstream.set(npmDocument("notes", "1.1.0"))
			contains(t, u.Assay("refresh").Stdout, "submitted com.acme/notes@1.1.0 ")
		})
	}
}

func TestRefreshContactsNoWithdrawnRemote(t *testing.T) {
	t.Parallel()
	u, remote := newCurator(t, rig.NewRegistry(t)), newRemote(t, "")
	u.Write("server.json", `{"name": "com.acme/mail", "version": "1.0.0"}`)
	u.Assay("import", "server.json", "--yes", "--url", remote.URL)
	u.Assay("review", "approve", "com.acme/mail@1.0.0")
	u.Assay("quarantine", "com.acme/mail@1.0.0", "--reason", "under study")
	before := remote.requests.Load()
	requireNothingStarted(t, u, "is quarantined", "refresh")
	if remote.requests.Load() != before {
		t.Error("the remote was contacted")
	}
	u.Assay("reinstate", "com.acme/mail@1.0.0", "--reason", "it is sound")

	// A rejected change does not end the watch on a remote that is in use.
	change := func() string {
		remote.text.Add(1)
		return "com.acme/mail@" + string(curatedServers(t, u.Assay("refresh", "--json"))[0].Version)
	}
	u.Assay("review", "reject", change(), "--reason", "unclear text")
	u.Assay("review", "approve", change())
	// Nor does the withdrawal of a release that a later one has replaced.
	u.Assay("revoke", "com.acme/mail@1.0.0", "--reason", "replaced")
	contains(t, u.Assay("refresh").Stdout, "1 unchanged")
}

func TestRefreshStartsNothingThatTheUpstreamHasDeleted(t *testing.T) {
	t.Parallel()
	confirmed := npmDocument("notes", "1.0.0")
	u, upstream := newCurator(t, rig.NewRegistry(t)), newUpstream(t, confirmed)
	u.Assay("import", "--upstream", upstream.URL, "--yes")
	upstream.delete(confirmed)
	for _, latest := range []string{npmDocument("notes", "0.9.0"), npmDocument("other", "2.0.0"), repackaged("1.0.1")} {
		upstream.set(latest)
		requireNothingStarted(t, u, "the upstream has deleted com.acme/notes@1.0.0", "refresh")
	}

	upstream.set(npmDocument("notes", "1.1.0"))
	out := u.Assay("refresh")
	contains(t, out.Stdout+out.Stderr, "submitted com.acme/notes@1.1.0 ", "has deleted com.acme/notes@1.0.0")

	// Some upstreams keep no record of what they delete.
	upstream.published.Clear()
	upstream.set(npmDocument("notes", "0.9.0"))
	requireNothingStarted(t, u, "has deleted com.acme/notes@1.1.0, or does not list it", "refresh")
}

func TestRefreshStartsNothingWithoutTheLedger(t *testing.T) {
	t.Parallel()
	r := rig.NewRegistry(t)
	u := newCurator(t, r)
	u.Write("server.json", npmDocument("notes", "1.0.0"))
	u.Assay("import", "server.json", "--yes")
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(r.URL)))
	broken := onLoopback(t, func(w http.ResponseWriter, req *http.Request) {
		if strings.Contains(req.URL.Path, "/ledger/") {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		forward.ServeHTTP(w, req)
	})
	requireNothingStarted(t, u, "could not say whether it is withdrawn", "refresh", "--registry", broken)
}

func TestResignSkipsAPackageThatWasRevokedAfterTheLeak(t *testing.T) {
	t.Parallel()
	r := rig.NewRegistry(t)
	u := newCurator(t, r)
	u.Assay("trust", "add", filepath.Join(r.Data, "trust.json"))
	for _, version := range []string{"1.0.0", "1.0.1"} {
		u.Write("server.json", repackaged(version))
		u.Assay("import", "server.json", "--yes")
		// The second may have passed without a review.
		u.Try("assay", "review", "approve", "com.acme/notes@"+version)
	}
	if err := rig.WriteKey(filepath.Join(u.Dir, "new")); err != nil {
		t.Fatal(err)
	}
	u.Assay("publisher", "add", "curator", "--key", "new.pub", "--curator")
	u.Assay("publisher", "retire", "curator", "--key", "curator.pub", "--leaked", "--reason", "found in a log")
	contains(t, u.Assay("resign", "--key", "new.key", "--dry-run").Stdout, "planned   com.acme/notes@1.0.1")
	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "malware")
	contains(t, u.Assay("resign", "--key", "new.key").Stdout, "1 skipped", "com.acme/notes@1.0.0 is revoked")
}
