package verify

import (
	"testing"
	"time"
)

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
