package curate

import (
	"testing"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

func TestDatedVersion(t *testing.T) {
	now := time.Date(2026, 3, 2, 9, 15, 0, 0, time.UTC)
	for _, c := range []struct{ base, last, want manifest.Version }{
		{"", "", "0.0.0-20260302091500"},
		{"", "0.0.0-20260301000000", "0.0.0-20260302091500"},
		{"", "0.0.0-20260302091500", "0.0.0-20260302091501"},
		{"", "2.0.0", "2.0.1-20260302091500"},
		{"", "2.0.1-20260301000000", "2.0.1-20260302091500"},
		{"nightly", "nightly", "0.0.0-20260302091500"},
		{"1.4.0", "1.4.0", "1.4.1-20260302091500"},
		{"1.4.0", "1.4.1-20270101000000", "1.4.1-20270101000001"},
		{"1.5.0", "1.4.1-20270101000000", "1.5.1-20260302091500"},
		{"v2.1", "", "2.1.1-20260302091500"},
		{"1.0.0+build-7", "", "1.0.1-20260302091500"},
		{"1.0.0-beta.6", "", "1.0.0-beta.6.20260302091500"},
		{"1.0.99999999999999999999", "", "1.0.100000000000000000000-20260302091500"},
	} {
		got := datedVersion(c.base, c.last, now)
		if got != c.want {
			t.Errorf("datedVersion(%q, %q) = %s, want %s", c.base, c.last, got, c.want)
		}
		for _, earlier := range []manifest.Version{c.base, c.last} {
			if order, ok := got.Compare(earlier); ok && order <= 0 {
				t.Errorf("%s does not sort above %s", got, earlier)
			}
		}
	}
}
