package verify

import (
	"testing"

	"github.com/assay-mcp/assay/signing/trustroot"
)

func TestMachineLimitsTheSigstoreInstance(t *testing.T) {
	ours, theirs := &trustroot.Source{Root: []byte("ours")}, &trustroot.Source{Root: []byte("theirs")}
	for _, c := range []struct{ user, machine, want *trustroot.Source }{{ours, nil, ours}, {ours, ours, ours}, {theirs, ours, nil}, {nil, ours, nil}} {
		if got := (Trust{Sigstore: c.user}).restrictedBy(Trust{Sigstore: c.machine}).Sigstore; got != c.want {
			t.Errorf("%v under %v: got %v", c.user, c.machine, got)
		}
	}
}
