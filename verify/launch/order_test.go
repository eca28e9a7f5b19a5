package launch

import (
	"strings"
	"testing"
)

func TestVersionsAreInOrder(t *testing.T) {
	for registry, versions := range map[Registry]string{
		NPM: "1.9.0 1.10.0 2.0.0-beta.1 v2.0.0",
		PyPI: `0.9 1.0.dev1 1.0a1.dev1 1.0a1 1.0a1.post1 1.0-a2 1.0b1 1.0rc1 1.0 1.0.post1.dev1 1.0-1 1.0.post2 1.0.1
			1.2.3.4 1.10 1!0.1`,
	} {
		rising := strings.Fields(versions)
		for i := 1; i < len(rising); i++ {
			if order, ok := registry.CompareVersions(rising[i-1], rising[i]); !ok || order >= 0 {
				t.Errorf("%s is not below %s", rising[i-1], rising[i])
			}
		}
		for _, malformed := range []string{"", "latest", "1.99999999999999999999x", "1.0.0.99999999999999999999"} {
			if _, ok := registry.CompareVersions(malformed, rising[0]); ok {
				t.Errorf("%s has an order for %q", registry, malformed)
			}
		}
	}
}
