package proctree

import (
	"strings"
	"testing"
)

func TestIsBatch(t *testing.T) {
	for path, want := range map[string]bool{
		`C:\Program Files\nodejs\npx.cmd`: true, `RUN.BAT`: true, `npx.cmd. .`: true,
		`node.exe`: false, `C:\a.cmd\node`: false, `cmd`: false,
	} {
		if isBatch(path) != want {
			t.Errorf("%q: want %t", path, want)
		}
	}
}

func TestBatchArgumentsStayText(t *testing.T) {
	for arg, want := range map[string]string{
		`-y`:                `-y`,
		`@acme/notes@1.0.0`: `@acme/notes@1.0.0`,
		`C:\notes\`:         `C:\notes\`,
		``:                  `""`,
		`C:\my notes\`:      `"C:\my notes\\"`,
		`--url=x?a=1&b=2`:   `"--url=x?a=1&b=2"`,
		`a|b>c<d^(e)!f!`:    `"a|b>c<d^(e)!f!"`,
		`a,b;c`:             `"a,b;c"`,
		`%PATH%`:            `"%%cd:~,%PATH%%cd:~,%"`,
		`Müller`:            `"Müller"`,
	} {
		want = `cmd.exe /d /e:on /v:off /s /c ""C:\R&D tools\npx.cmd" ` + want + `"`
		if got, err := batchLine(`C:\R&D tools\npx.cmd`, []string{arg}); got != want || err != nil {
			t.Errorf("%q gives %s, %v; want %s", arg, got, err, want)
		}
	}
}

func TestBatchRefusesWhatItCannotPass(t *testing.T) {
	for arg, want := range map[string]string{
		"secret\nx": "argument 2", "secret\r": "argument 2", "secret\x00": "argument 2", `secret"&x`: "argument 2",
		strings.Repeat("secret%", 700): "longer than",
	} {
		if _, err := batchLine("npx.cmd", []string{"-y", arg}); err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20q: %v, want %q and not the argument", arg, err, want)
		}
	}
}
