package ledger

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestListAgreesWithTheRegistrysEncoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	actions := []Action{
		ReleaseQuarantine, ReleaseQuarantine, ReleaseReinstate, ReleaseReinstate, ReleaseRevoke, ReleaseApprove,
	}
	reasons := []string{"", `a "quote", <tag> and },{`, "café \u2028 \x01"}
	ref := manifest.Ref{Name: "com.acme/a", Version: "1.0.0"}
	for range 50 {
		want := Withdrawn{}
		list, _ := ParseList([]byte("[]"))
		for round := range 10 {
			entries := make([]Entry, random.IntN(8))
			for i := range entries {
				entries[i] = Entry{
					Index: int64(round*8 + i), Time: time.Unix(random.Int64N(1<<31), 0).UTC(),
					Action: actions[random.IntN(len(actions))], Reason: reasons[random.IntN(len(reasons))],
					Release: &Release{ref, manifest.Digest{byte(random.IntN(12))}},
				}
				want.Apply(entries[i])
			}
			var err error
			if list, err = list.Apply(entries); err != nil {
				t.Fatal(err)
			}
			if data, _ := want.Encode(); !bytes.Equal(list.Bytes(), data) || list.Digest() != manifest.Sum(data) {
				t.Fatalf("got %s, want %s", list.Bytes(), data)
			}
			parsed, err := ParseList(list.Bytes())
			if err != nil {
				t.Fatal(err)
			}
			for i := range byte(12) {
				for _, l := range []*List{list, parsed} {
					if got, _ := l.Lookup(manifest.Digest{i}); got != want[manifest.Digest{i}] {
						t.Fatalf("got %v, want %v", got, want[manifest.Digest{i}])
					}
				}
			}
		}
	}
}

func listItemOf(first byte) string {
	return `{"digest":"` + manifest.Digest{first}.String() + `","state":"revoked"}`
}

// A search in a list that is out of order could miss a withdrawal.
func TestMalformedListIsRefused(t *testing.T) {
	a, b := listItemOf(1), listItemOf(2)
	for _, data := range []string{
		"", "{}", "[" + a, "[" + b + "," + a + "]", "[" + a + "," + a + "]", "[][" + a + "]", "[1]",
	} {
		if _, err := ParseList([]byte(data)); err == nil {
			t.Errorf("%s is accepted", data)
		}
	}
}

func FuzzParseList(f *testing.F) {
	f.Add([]byte("[" + listItemOf(1) + "," + listItemOf(2) + "]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := ParseList(data)
		want, malformed := Status{Withdrawn: manifest.Sum(data)}.OpenWithdrawn(data)
		if err != nil || malformed != nil {
			return
		}
		for release := range want {
			if _, found := list.Lookup(release); !found {
				t.Errorf("%s is not found", release)
			}
		}
	})
}
