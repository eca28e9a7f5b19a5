package throttle

import (
	"testing"
	"time"
)

func TestWhoCountsAsOneCaller(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		first, second string
		same          bool
	}{
		{"192.0.2.1:1", "192.0.2.1:2", true},
		{"192.0.2.1:1", "[::ffff:192.0.2.1]:1", true},
		{"[2001:db8::1]:1", "[2001:db8::2]:1", true},
		{"@", "", true},
		{"192.0.2.1:1", "192.0.2.2:1", false},
		{"[2001:db8::1]:1", "[2001:db8:0:1::1]:1", false},
	} {
		// Two callers may share a bucket by chance, but not under three seeds.
		same := true
		for range 3 {
			l := New(1, 1, now)
			same = same && l.Take(c.first, now) == 0 && l.Take(c.second, now) == time.Second
		}
		if same != c.same {
			t.Errorf("%s and %s: got %v", c.first, c.second, same)
		}
	}
}
