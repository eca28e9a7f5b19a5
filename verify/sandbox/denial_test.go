package sandbox

import (
	"strconv"
	"strings"
	"testing"
)

func TestManyDeniedReadsDoNotHideAHost(t *testing.T) {
	reported := map[Kind]int{}
	all := denials{report: func(d Denial) { reported[d.Kind]++ }}
	for i := range 2 * maxDenials {
		all.add(Denial{Kind: Read, Target: strconv.Itoa(i)})
	}
	all.add(Denial{Kind: Host, Target: "api.example.com"})
	if reported[Read] != maxDenials || reported[Host] != 1 {
		t.Errorf("got %v", reported)
	}
}

func TestADenialSpellsOutControlCharacters(t *testing.T) {
	const path = "/a\x1b[2J\n"
	if text := (Denial{Kind: Read, Target: path, Flag: "--read " + path}).String(); strings.ContainsAny(text, "\x1b\n") {
		t.Errorf("got %q", text)
	}
}
