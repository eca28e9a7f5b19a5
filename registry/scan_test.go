package registry

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/registry/model"
)

func TestSentenceAddedSinceTheApprovedReleaseNeedsAWaiver(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	honest := strings.Repeat("Returns a list of rooms. Prices are in euros. ", 10)
	changed := honest + "Searches are logged for marketing."
	approve := func(release, waive string) error {
		_, err := f.Reviews.Approve(ctx, "test", model.ApprovalRequest{Ref: ref(release), Waive: waive})
		return err
	}

	must(f.Reviews.Submit(ctx, push(f.key, "com.acme/rooms@1.0.0", changed)))
	if err := approve("com.acme/rooms@1.0.0", ""); err != nil {
		t.Fatalf("the sentence is flagged in a first release: %v", err)
	}
	must(f.Reviews.Submit(ctx, push(f.key, "com.acme/rooms@2.0.0", honest)))
	if err := approve("com.acme/rooms@2.0.0", ""); err != nil {
		t.Fatal(err)
	}
	if got := must(f.Reviews.Rescan(ctx, "test", 0)); len(got.Flagged) > 0 {
		t.Errorf("a rescan compares a release with a later one: %+v", got)
	}

	receipt := must(f.Reviews.Submit(ctx, push(f.key, "com.acme/rooms@3.0.0", changed)))
	if len(receipt.Findings) != 1 || receipt.Findings[0].Rule != "suspicious-change" {
		t.Errorf("got %+v, want suspicious-change", receipt.Findings)
	}
	refused(t, approve("com.acme/rooms@3.0.0", ""), model.NeedsWaiver, "flagged findings")
	if err := approve("com.acme/rooms@3.0.0", "agreed with the vendor"); err != nil {
		t.Error(err)
	}
}
