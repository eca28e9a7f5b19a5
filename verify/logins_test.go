package verify

import (
	"slices"
	"testing"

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
		if got := (Trust{LoginAllow: user}).restrictedBy(Trust{LoginAllow: c.machine}).LoginAllow; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
