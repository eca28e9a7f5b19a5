package lookalike

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAnswerIsBoundedAndKeepsLookalikes(t *testing.T) {
	x, w := indexOf("org.zzz/waether"), new(Words)
	for i := range 100 {
		x.Add(fmt.Sprintf("com.owner%d/weather", i))
		w.Add(fmt.Sprintf("weather%d", i))
	}
	if got := x.Check("org.new/weather"); len(got) != maxMatches || got[0].Name != "org.zzz/waether" {
		t.Errorf("got %v", got)
	}
	w.Add("weather-official")
	if got := w.Check("weather-official"); len(got) != maxMatches || !flagged(got) ||
		got[maxMatches-1].Name != "weather-official" {
		t.Errorf("the identical word must stay among %v", got)
	}
}

func TestConcurrentAndRepeatedAdds(t *testing.T) {
	var x Index
	var w Words
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for i := range 50 {
				name := fmt.Sprintf("com.owner%d/notes", i)
				x.Add(name)
				x.Protect("stripe")
				x.Check(name)
				w.Add(name)
				w.Check(name)
			}
		})
	}
	group.Wait()
	if diff := cmp.Diff([]int{50, 1, 50},
		[]int{len(x.products.holders.links), len(x.protected), len(w.added)}); diff != "" {
		t.Error(diff)
	}
}

func FuzzCheck(f *testing.F) {
	for _, s := range []string{
		"", "/", ".", "../..", "a/", "/a", "a//b", ".a..b./-", "\xff\x00/\x1b[2J", "1.2.3.4/x", "com.acme/\u202enotes",
	} {
		f.Add(s, s+"x")
		f.Add("com.acme/notes", s)
	}
	f.Fuzz(checkAnything)
}

// These are no seeds, because the fuzzer would spend its time shrinking them.
func TestHugeNames(t *testing.T) {
	for _, s := range []string{strings.Repeat("a-", 1<<18), strings.Repeat("a.", 1<<18) + "/x",
		strings.Repeat("\ufdfa", 1<<12)} {
		checkAnything(t, s, "x"+s)
		checkAnything(t, "com.acme/notes", s)
	}
}

func checkAnything(t *testing.T, known, name string) {
	x, w := indexOf(known), new(Words)
	x.AddNamespace(known)
	x.Protect(known)
	w.Add(known)
	for _, matches := range [][]Match{x.Check(name), x.CheckNamespace(name), w.Check(name)} {
		if matches == nil {
			t.Error("got nil")
		}
		for _, m := range matches {
			if m.Name != known || strings.ContainsFunc(m.Message, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Errorf("got %+q", m.Name+": "+m.Message)
			}
		}
	}
	if diff := cmp.Diff(x.check(name, everyTerm), x.Check(name)); diff != "" {
		t.Error(diff)
	}
}
