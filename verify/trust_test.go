package verify

import (
	"slices"
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/oauth"
)

func TestTheMachineBoundsWhereALoginMayGo(t *testing.T) {
	type list = []oauth.Allowance
	user := list{"10.20.0.0/16", "192.168.0.0/16", "proxy"}
	for name, c := range map[string]struct{ machine, want list }{
		"no list":       {nil, user},
		"an empty list": {list{}, nil},
		"a wider range": {list{"10.0.0.0/8", "172.16.0.0/12"}, list{"10.20.0.0/16"}},
	} {
		if got := (Trust{LoginAllow: user}).restrictedBy(Trust{LoginAllow: c.machine}).LoginAllow; !slices.Equal(got,
			c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestMachineLimitsTheSigstoreInstance(t *testing.T) {
	ours, theirs := &trustroot.Source{Root: []byte("ours")}, &trustroot.Source{Root: []byte("theirs")}
	for _, c := range []struct{ user, machine, want *trustroot.Source }{{ours, nil, ours}, {ours, ours, ours},
		{theirs, ours, ours}, {nil, ours, ours}} {
		if got := (Trust{Sigstore: c.user}).restrictedBy(Trust{Sigstore: c.machine}).Sigstore; got != c.want {
			t.Errorf("%v under %v: got %v", c.user, c.machine, got)
		}
	}
}

func TestEmptyOptionsReadTheEnvironment(t *testing.T) {
	f := newFake(t)
	pin := f.approve("1.0.0")
	t.Setenv("ASSAY_HOME", f.home)
	t.Setenv("ASSAY_REGISTRY", f.url)
	t.Setenv("ASSAY_TOKEN", "the user's")
	t.Setenv("ASSAY_MAX_AGE", "1h")
	v := must(New(Options{}))
	expect(t, v, pin, pass, "")
	expect(t, offline(v, 2*time.Hour), pin, Stale, "max_age is 1h")
	if token := must(New(Options{Registry: "https://other.example"})).options.Token; token != "" {
		t.Errorf("another registry would get the token %q", token)
	}
}
