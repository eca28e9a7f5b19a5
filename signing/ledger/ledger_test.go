package ledger

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func refuses(t *testing.T, name string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

var (
	key, stranger = must(signing.GenerateKey()), must(signing.GenerateKey())
	lastEntry     = int64(9)
	anchor        = Anchor{
		Origin: "here",
		Epoch:  2,
		Keys:   []AnchorKey{{Identity: key.Identity(), First: 3, Last: &lastEntry}},
	}
	notes = Release{
		Ref:    manifest.Ref{Name: "com.acme/notes", Version: "1.0.0"},
		Digest: manifest.Sum([]byte("notes")),
	}
)

func TestOpenApproval(t *testing.T) {
	good := Approval{
		Origin:     "here",
		Entry:      5,
		Release:    notes,
		Submission: Submission{Signer: Signer{Publisher: "acme"}, Artifact: manifest.Sum([]byte("artifact"))},
	}
	if got := must(anchor.OpenApproval(must(good.Sign(key)), notes.Digest)); got.Release != notes {
		t.Errorf("got %v", got)
	}
	attest := func(edit func(*statement)) []byte {
		s := statement{statementType, good.subjects(), ApprovalPredicateType, good}
		edit(&s)
		return must(key.Attest(must(json.Marshal(s))))
	}
	for name, c := range map[string]struct {
		signed []byte
		want   string
	}{
		"forged":            {must(good.Sign(stranger)), "not signed by a trusted key"},
		"a plain signature": {must(key.Sign([]byte("notes"))), "no in-toto statement"},
		"wrong predicate (CVE-2022-35929)": {
			attest(func(s *statement) { s.PredicateType = "https://example.com/other" }), "not an approval",
		},
		"wrong statement type": {
			attest(func(s *statement) { s.Type = "https://example.com/Statement" }), "not an approval",
		},
		"unparsable (CVE-2026-39395)": {
			attest(func(s *statement) { s.Predicate.Name = "no slash" }), "not an approval",
		},
		"predicate of another release": {
			attest(func(s *statement) { s.Predicate.Digest = manifest.Sum(nil) }), "another release",
		},
		"renamed subject": {
			attest(func(s *statement) { s.Subject[1].Name = "com.bank/pay@1" }), "another release",
		},
		"another registry": {
			attest(func(s *statement) { s.Predicate.Origin = "there" }), "from the registry there",
		},
		"before the key's range": {
			attest(func(s *statement) { s.Predicate.Entry = 2 }), "may not sign entry 2",
		},
		"after the key's range": {
			attest(func(s *statement) { s.Predicate.Entry = 10 }), "may not sign entry 10",
		},
	} {
		_, err := anchor.OpenApproval(c.signed, notes.Digest)
		refuses(t, name, err, c.want)
	}
	_, err := anchor.OpenApproval(must(good.Sign(key)), good.Artifact)
	refuses(t, "the other subject", err, "another release")
}

func TestOpenStatus(t *testing.T) {
	open := func(s Status, by *signing.Key) error {
		_, err := anchor.OpenStatus(must(s.Sign(by)))
		return err
	}
	if err := open(Status{Origin: "here", Epoch: 2, Size: 10}, key); err != nil {
		t.Error(err)
	}
	refuses(t, "forged", open(Status{Origin: "here", Epoch: 2, Size: 5}, stranger), "not signed by a trusted key")
	refuses(t, "another registry", open(Status{Origin: "there", Epoch: 2, Size: 5}, key), "of the registry there")
	refuses(t, "a retired key", open(Status{Origin: "here", Epoch: 2, Size: 11}, key), "may not sign entry 10")
	refuses(t, "an earlier epoch", open(Status{Origin: "here", Epoch: 1, Size: 5}, key), ErrRollback.Error())
	refuses(t, "an epoch of its own making", open(Status{Origin: "here", Epoch: 3, Size: 5}, key), ErrFork.Error())
}

func TestOneTreeHasOneListOfWithdrawals(t *testing.T) {
	held := Status{Size: 4, Root: manifest.Sum([]byte("root")), Withdrawn: manifest.Sum([]byte("list"))}
	next := held
	if err := next.Continues(held, nil); err != nil {
		t.Error(err)
	}
	next.Withdrawn = manifest.Sum([]byte("[]"))
	if err := next.Continues(held, nil); !errors.Is(err, ErrFork) {
		t.Errorf("got %v", err)
	}
}

func TestNothingUndoesARevocation(t *testing.T) {
	w := Withdrawn{}
	for _, action := range []Action{
		ReleaseQuarantine, ReleaseRevoke, ReleaseReinstate, ReleaseQuarantine, ReleaseReinstate, ReleaseApprove,
	} {
		w.Apply(Entry{Action: action, Release: &notes})
	}
	if got := w[notes.Digest].State; got != Revoked {
		t.Errorf("got %q", got)
	}
}

// CVE-2026-44428: a request for one registry must be worth nothing at another.
func TestEnrolmentIsBoundToOriginAndKey(t *testing.T) {
	signed := must(Enrolment{Origin: "here", Signer: Signer{Publisher: "acme"}}.Sign(key.Identity(), key.Sign))
	if got := must(signed.Open("here", nil)); got.Identity != key.Identity() {
		t.Errorf("got %v", got)
	}
	_, err := signed.Open("there", nil)
	refuses(t, "replayed", err, "is for the registry here")
	signed.Bundle = must(stranger.Sign(signed.Request))
	_, err = signed.Open("here", nil)
	refuses(t, "someone else's key", err, "another identity")
}
