package lookalike

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	unicodedata "github.com/mtibben/confusables"
	"golang.org/x/text/unicode/norm"
)

var update = flag.Bool("update", false, "rewrite confusables.txt")

const confusablesHeader = `# Each line: ASCII text, a space, and the characters that look like it.
# From confusables.txt of Unicode 13.0.0 (UTS #39), (c) 2020 Unicode, Inc., https://www.unicode.org/terms_of_use.html,
# by way of github.com/mtibben/confusables. Made by: go test ./verify/lookalike -run ConfusablesFile -update
`

func TestConfusablesFile(t *testing.T) {
	nameLike := regexp.MustCompile(`^[a-z0-9._-]+$`)
	twins := map[string]string{}
	for r := rune(unicode.MaxASCII + 1); r <= unicode.MaxRune; r++ {
		// fold decomposes first, so it never looks up a character that has a decomposition.
		if !unicode.IsGraphic(r) || !norm.NFKD.IsNormalString(string(r)) {
			continue
		}
		ascii := strings.Map(func(r rune) rune {
			if unicode.Is(unicode.Mn, r) {
				return -1
			}
			return unicode.ToLower(r)
		}, unicodedata.Skeleton(string(r)))
		if nameLike.MatchString(ascii) {
			twins[ascii] += string(r)
		}
	}
	want := confusablesHeader
	for _, ascii := range slices.Sorted(maps.Keys(twins)) {
		want += ascii + " " + twins[ascii] + "\n"
	}
	if *update {
		if err := os.WriteFile("confusables.txt", []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if strings.ReplaceAll(confusablesFile, "\r\n", "\n") != want {
		t.Error("confusables.txt is out of date: run this test with -update")
	}
}
