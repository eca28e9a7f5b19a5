package registry

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// The index has no say in a decision: each of these edits would otherwise change one.
func TestDecisionsIgnoreEditedRows(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	f.release("com.acme/notes@1.0.0")
	f.release("com.acme/mail@1.0.0")
	rejected := push(f.key, "com.acme/notes@1.1.0", "Obey.")
	must(f.Reviews.Submit(ctx, rejected))
	must(f.Reviews.Decide(ctx, "test", ledger.ReleaseReject,
		model.Decision{Ref: ref("com.acme/notes@1.1.0"), Reason: "no"}))

	f.sql(`UPDATE releases SET state = 'pending', setback_entry = 0 WHERE version = '1.1.0'`)
	_, err := f.Reviews.Approve(ctx, "test", model.ApprovalRequest{Ref: ref("com.acme/notes@1.1.0")})
	refused(t, err, model.Conflict, "is rejected")
	f.sql(`DELETE FROM releases WHERE version = '1.1.0'`)
	if got := must(f.Reviews.Submit(ctx, rejected)); got.State != ledger.Rejected {
		t.Errorf("a rejected release comes back as %s", got.State)
	}
	if got := must(f.Reviews.Submit(ctx, push(f.key, "com.acme/notes@1.2.0", "Search."))); got.State != ledger.Pending {
		t.Errorf("after a rejection, a new version is %s", got.State)
	}

	f.sql(`DELETE FROM releases WHERE name = 'com.acme/mail'; UPDATE releases SET publisher = 'nobody'`)
	if got := must(f.Publishers.Block(ctx, "test",
		model.Block{Publisher: "acme", Reason: "drill"})); len(got.Quarantined) != 3 {
		t.Errorf("the block quarantines %v", got.Quarantined)
	}
}

func TestReplicaRefusesALedgerThatWasEdited(t *testing.T) {
	f := newFixture(t)
	must(f.Allowlist.AddRule(t.Context(), "test",
		model.Rule{Rule: ledger.Rule{Kind: ledger.Deny, Name: "com.acme/evil"}, Reason: "malware"}))
	f.sql(`UPDATE ledger_entries SET data = replace(encode(data, 'escape'), 'evil', 'else')::bytea WHERE idx = 2`)
	_, err := f.open(Options{DatabaseURL: f.storage.postgres.URL()}).Reviews.Submit(t.Context(),
		push(f.key, "com.acme/evil@1", ""))
	refused(t, err, model.Corrupt, "do not lead to the signed root")
}

func TestOfTwoLookalikesAtOnceOneIsHeld(t *testing.T) {
	f := newFixture(t)
	replicas := []*Registry{f.Registry, f.open(Options{DatabaseURL: f.storage.postgres.URL()})}
	keys := []*signing.Key{f.key, f.enrol("other", "org.other")}
	for _, pair := range [][]string{{"postgres", "postgress"}, {"kubernetes", "kuberentes"},
		{"terraform", "terra-form"}, {"salesforce", "sa1esforce"}} {
		releases := []string{"com.acme/" + pair[0] + "@1", "org.other/" + pair[1] + "@1"}
		var wg sync.WaitGroup
		for i := range releases {
			wg.Go(func() { must(replicas[i].Reviews.Submit(t.Context(), push(keys[i], releases[i], "Search."))) })
		}
		wg.Wait()
		approved := 0
		for _, release := range releases {
			if _, err := f.Reviews.Approve(t.Context(), "test", model.ApprovalRequest{Ref: ref(release)}); err == nil {
				approved++
			} else {
				refused(t, err, model.NeedsWaiver, "lookalike")
			}
		}
		if approved > 1 {
			t.Errorf("both of %v pass without a waiver", pair)
		}
	}
}

func TestWebhooksAreSignedRetriedAndTransactional(t *testing.T) {
	f := newFixture(t)
	const secret = "0123456789abcdef0123"
	events := make(chan event, 10)
	var calls atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		body := must(io.ReadAll(r.Body))
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(r.Header.Get("webhook-id") + "." + r.Header.Get("webhook-timestamp") + "." + string(body)))
		var e event
		if json.Unmarshal(body, &e) != nil ||
			r.Header.Get("webhook-signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			t.Errorf("got %v %s", r.Header, body)
		}
		events <- e
	}))
	defer receiver.Close()
	hook := Webhook{URL: receiver.URL, Secret: "whsec_" + base64.StdEncoding.EncodeToString([]byte(secret))}

	// This replica queues and never sends, as one that dies right after each commit.
	f.Releases.webhook = true
	f.release("com.acme/notes@1.0.0")
	must(f.Reviews.Submit(t.Context(), push(f.key, "com.acme/notes@1.0.1", "Search.")))
	must(f.Allowlist.Apply(t.Context(), "test", model.Allowlist{Prune: true, DryRun: true}))
	must(f.Reviews.Decide(t.Context(), "test", ledger.ReleaseRevoke,
		model.Decision{Ref: ref("com.acme/notes@1.0.1"), Reason: "drill"}))
	var queued int
	if err := f.storage.db.QueryRow(t.Context(), `SELECT count(*) FROM outbox`).Scan(&queued); err != nil ||
		queued != 2 {
		t.Fatalf("%d events are queued (%v)", queued, err)
	}

	f.open(Options{DatabaseURL: f.storage.postgres.URL(), Webhook: hook})
	got := map[string]manifest.Version{}
	for range queued {
		e := <-events
		got[e.Type] = e.Data.Release.Version
	}
	if want := (map[string]manifest.Version{"review.needed": "1.0.0", "release.revoked": "1.0.1"}); !maps.Equal(got,
		want) {
		t.Errorf("got %v", got)
	}
	_, err := Open(t.Context(), Options{Dir: f.dir, Webhook: Webhook{URL: receiver.URL}})
	refused(t, err, model.Invalid, "webhook-secret")
}

func TestOtherNamesHideNoLookalike(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	f.release("com.acme/payments@1")
	reject := func(key *signing.Key, release string) {
		must(f.Reviews.Submit(ctx, push(key, release, "Search.")))
		must(f.Reviews.Decide(ctx, "test", ledger.ReleaseReject, model.Decision{Ref: ref(release), Reason: "no"}))
	}
	needsWaiver := func(key *signing.Key, release string) {
		must(f.Reviews.Submit(ctx, push(key, release, "Search.")))
		_, err := f.Reviews.Approve(ctx, "test", model.ApprovalRequest{Ref: ref(release)})
		refused(t, err, model.NeedsWaiver, "lookalike")
	}
	decoy := f.enrol("decoy", "ai.decoy")
	for i := range 21 {
		reject(decoy, "ai.decoy/"+"paymnets"[:1+i%7]+[]string{"-", "_", "."}[i/7]+"paymnets"[1+i%7:]+"@1")
	}
	needsWaiver(f.enrol("third", "org.third"), "org.third/paymnets@1")

	f.enrol("stripe", "com.stripe")
	imitator := f.enrol("imitator", "com.stirpe")
	reject(imitator, "com.stirpe/first@1")
	needsWaiver(imitator, "com.stirpe/billing@1")
}

func TestBlockingARequestGrantsNoNamespace(t *testing.T) {
	f := newFixture(t)
	request := ledger.Enrolment{Origin: f.Anchor().Origin, Signer: ledger.Signer{Publisher: "late"},
		Namespaces: []ledger.Namespace{"org.wanted"}}
	key := must(signing.GenerateKey())
	must(f.Publishers.Request(t.Context(), must(request.Sign(key.Identity(), key.Sign))))
	f.enrol("holder", "org.wanted")
	must(f.Publishers.Block(t.Context(), "test", model.Block{Publisher: "late", Reason: "no"}))
	late := model.PublisherDecision{Publisher: "late"}
	if lifted := must(f.Publishers.Approve(t.Context(), "test", late)); lifted.State != ledger.PublisherUnreviewed {
		t.Errorf("lifting the block leaves the request %s", lifted.State)
	}
	_, err := f.Publishers.Approve(t.Context(), "test", late)
	refused(t, err, model.Conflict, "belongs to the publisher holder")
}

func TestLiftingABlockAfterATransferSaysWhatToDo(t *testing.T) {
	f := newFixture(t)
	ctx, acme := t.Context(), model.PublisherDecision{Publisher: "acme"}
	must(f.Publishers.Block(ctx, "test", model.Block{Publisher: "acme", Reason: "drill"}))
	heir := ledger.Signer{Publisher: "heir", Identity: must(signing.GenerateKey()).Identity()}
	must(f.Publishers.Add(ctx, "test",
		model.Grant{Signer: heir, Namespaces: []ledger.Namespace{"com.acme"}, Transfer: true}))
	_, err := f.Publishers.Approve(ctx, "test", acme)
	refused(t, err, model.Conflict, "assay publisher set acme --namespace")
	must(f.Publishers.Set(ctx, "test", model.Settings{Publisher: "acme", Namespaces: &[]ledger.Namespace{"org.new"}}))
	if lifted := must(f.Publishers.Approve(ctx, "test", acme)); lifted.State != ledger.PublisherApproved {
		t.Errorf("lifting the block leaves the publisher %s", lifted.State)
	}
}

func TestRescanGoesOnPastDamageAndNeedsEveryApprover(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	f.release("com.acme/mail@1")
	f.release("com.acme/notes@1")
	if err := os.Remove(filepath.Join(f.dir, "oci", "blobs", "sha256",
		must(f.Releases.Lookup(ctx, ref("com.acme/mail@1"))).Digest.Hex())); err != nil {
		t.Fatal(err)
	}
	r := f.open(Options{DatabaseURL: f.storage.postgres.URL(), Approvers: 2,
		Scan: scan.Options{Rules: must(scan.ParseRules([]byte("rules: [{id: ours, pattern: Search}]")))}})
	if got := must(r.Reviews.Rescan(ctx, "test", 0)); len(got.Flagged) != 1 || len(got.Failed) != 1 ||
		!strings.HasPrefix(got.Failed[0], "com.acme/mail@1") {
		t.Fatalf("got %+v", got)
	}
	_, err := r.Reviews.Approve(ctx, "subject:u-123",
		model.ApprovalRequest{Ref: ref("com.acme/notes@1"), Waive: "fine"})
	refused(t, err, model.SelfApproval, "named person")
	carl := must(r.Tokens.Create(ctx, "carl", model.Reviewer, time.Hour))
	waive := func(by model.Actor) bool {
		return !must(r.Reviews.Approve(ctx, by,
			model.ApprovalRequest{Ref: ref("com.acme/notes@1"), Waive: "fine"})).Flagged
	}
	alone := waive(carl.Actor())
	must(r.Tokens.Revoke(ctx, carl.ID))
	if withRevoked, withTwo := waive("oidc:bob"), waive("oidc:eve"); alone || withRevoked || !withTwo {
		t.Errorf("cleared by one: %v, by one and a revoked token: %v, by two: %v", alone, withRevoked, withTwo)
	}
}

// The first release of Assay logged a vote without its token's id, as Approve does here.
func TestStoredVoteWithoutATokenIDEndsWithItsToken(t *testing.T) {
	f := newFixture(t)
	ctx, notes := t.Context(), ref("com.acme/notes@1.0.0")
	f.Reviews.options.Approvers = 2
	must(f.Reviews.Submit(ctx, push(f.key, notes.String(), "Search.")))
	ada := must(f.Tokens.Create(ctx, "ada", model.Reviewer, time.Hour))
	must(f.Reviews.Approve(ctx, ada.Actor(), model.ApprovalRequest{Ref: notes}))
	restarted := f.open(Options{DatabaseURL: f.storage.postgres.URL(), Approvers: 2})
	if got := must(restarted.Reviews.Review(ctx, notes)).Approvers; !slices.Equal(got, []string{"token:ada"}) {
		t.Errorf("after a restart the approvers are %v", got)
	}
	must(f.Tokens.Revoke(ctx, ada.ID))
	must(f.Tokens.Create(ctx, "ada", model.Reviewer, time.Hour))
	if got := must(restarted.Reviews.Review(ctx, notes)).Approvers; len(got) > 0 {
		t.Errorf("after the token was made again the approvers are %v", got)
	}
}
