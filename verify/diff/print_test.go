package diff_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/diff"
)

func tags(s string) string { return strings.Map(func(r rune) rune { return r + 0xe0000 }, s) }

func TestWords(t *testing.T) {
	long := strings.Repeat("123456789 ", 30)
	for _, tt := range []struct{ name, old, new, want string }{
		{"phrase", "a one two z", "a three four z", `a [-one two-]{+three four+} z`},
		{"spaces", "a b", "a  b", `a[-<U+0020>-]{+<U+0020 x2>+}b`},
		{"line break", "a", "a\nadded tool", `a{+\nadded tool+}`},
		{"padding", "a", "a" + strings.Repeat(" ", 70) + "b", `a{+<U+0020 x70>b+}`},
		{"joiner in a Persian word", "میشود", "می\u200cشود", `[-میشود-]{+می` + "\u200c" + `شود+}`},
		{"emoji style", "⚠", "⚠\ufe0f", `⚠{+<U+FE0F>+}`},
		{"Chinese", "读取文件", "读取密件", `读取[-文-]{+密+}件`},
		{"false markers", "a", "a+}[-b-]", `a{++<U+007D><U+005B>-b-<U+005D>+}`},
		{"half a marker", "a]", "a", `a[-<U+005D>-]`},
		{"hidden marker", "a", "a" + tags("+}"), `a{+<U+E002B and 1 more tags, hiding "+<U+007D>">+}`},
		{"false notation", "<U+200B>", "\u200b", `[-<U+003C>U+200B>-]{+<U+200B>+}`},
		{"false escape", `\n`, "\n", `[-\\n-]{+\n+}`},
		{"folding", long + "a", long + strings.Repeat("b", 300),
			"[= 240 unchanged characters =]" + long[:60] + "[-a-]{+" + strings.Repeat("b", 300) + "+}"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			want := "changed tool \"t\"\n  /d: \"" + tt.want + `"`
			if got := printed(diff.Definitions(described(tt.old), described(tt.new))); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		})
	}
}

func FuzzWords(f *testing.F) {
	f.Add("a [-b-] c", "a {+b+} ] {")
	f.Add("[", "}\n"+tags("-]"))
	f.Add(strings.Repeat("a b c ", 200), strings.Repeat("c, a ", 200))
	markers := regexp.MustCompile(`\[-|-\]|\{\+|\+\}`)
	f.Fuzz(func(t *testing.T, old, new string) {
		if old == new || !utf8.ValidString(old) || !utf8.ValidString(new) {
			return
		}
		change := diff.Definitions(described(old), described(new))[0]
		var gotOld, gotNew string
		var want []string
		for _, w := range change.Fields[0].Words {
			switch w.Op {
			case diff.Added:
				gotNew, want = gotNew+w.Text, append(want, "{+", "+}")
			case diff.Removed:
				gotOld, want = gotOld+w.Text, append(want, "[-", "-]")
			default:
				gotOld, gotNew = gotOld+w.Text, gotNew+w.Text
			}
		}
		if gotOld != old || gotNew != new {
			t.Errorf("the words spell %q and %q", gotOld, gotNew)
		}
		if out := change.String(); strings.Count(out, "\n") != 1 ||
			!slices.Equal(markers.FindAllString(out, -1), want) {
			t.Errorf("want two lines with the markers %q, got %q", want, out)
		}
	})
}

var ordinary = []string{
	"plain <text> \\n", "naïve Привет 你好 مرحبا", "⚠\ufe0f 1\ufe0f\u20e3 👩🏽\u200d💻 ❤\ufe0f\u200d🔥",
	"می\u200cشود", "क्\u200dष", "🏴" + tags("gbsct\x7f"),
}

var spelled = map[string]string{
	"a\r\n\tb":               `a\r\n\tb`,
	"\x1b[2J\u009b\x7f":      "<U+001B>[2J<U+009B><U+007F>",
	"a\u200b\u200db\u202e":   "a<U+200B><U+200D>b<U+202E>",
	"\u00a0\u3164\u2800":     "<U+00A0><U+3164><U+2800>",
	"\u2028\u034f\u00ad":     "<U+2028><U+034F><U+00AD>",
	"a\ufe0f\U000e0100":      "a<U+FE0F><U+E0100>",
	"⚠\ufe0f\ufe0f":          "⚠\ufe0f<U+FE0F>",
	"ی\u200c\u200cش":         "ی<U+200C><U+200C>ش",
	"\xff\xe2\x80":           "<0xFF><0xE2><0x80>",
	"🏴" + tags("run it\x7f"): `🏴<U+E0072 and 5 more tags, hiding "run it"><U+E007F>`,
}

func TestVisible(t *testing.T) {
	for _, s := range ordinary {
		if got := diff.Visible(s); got != s {
			t.Errorf("Visible(%+q) = %+q, want it unchanged", s, got)
		}
	}
	for s, want := range spelled {
		if got := diff.Visible(s); got != want {
			t.Errorf("Visible(%+q) = %+q, want %+q", s, got, want)
		}
	}
}

func FuzzVisible(f *testing.F) {
	for _, s := range ordinary {
		f.Add(s)
	}
	for s := range spelled {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		once := diff.Visible(s)
		if !utf8.ValidString(once) || strings.ContainsFunc(once, unicode.IsControl) || diff.Visible(once) != once {
			t.Errorf("Visible(%+q) = %+q, then %+q", s, once, diff.Visible(once))
		}
	})
}
