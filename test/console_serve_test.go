package test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay-mcp/assay/test/internal/browser"
	"github.com/assay-mcp/assay/test/internal/rig"
)

func consolePage(t *testing.T, address string) string {
	t.Helper()
	resp, err := http.Get(address)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("%s answers %d, %v", address, resp.StatusCode, err)
	}
	return string(body)
}

func TestConsoleLinkIsOnlyForATerminal(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("this uses util-linux's script")
	}
	script, u := rig.Tool(t, "script"), rig.NewUser(t)
	const serve = "exec assay serve --data data --listen 127.0.0.1:0"
	// run presses Ctrl-C once the terminal shows that text, and returns all that it has shown.
	run := func(command, until string) string {
		cmd := u.Command(script, "-qec", command, os.DevNull)
		keys, _ := cmd.StdinPipe()
		screen, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		var shown strings.Builder
		for lines := bufio.NewScanner(screen); lines.Scan(); {
			if shown.WriteString(lines.Text() + "\n"); strings.Contains(lines.Text(), until) {
				_, _ = io.WriteString(keys, "\x03")
			}
		}
		_ = cmd.Wait()
		return shown.String()
	}
	logged := run(serve+" 2>log", "fingerprint") + u.Read("log")
	if strings.Contains(logged, "ign-in") || !strings.Contains(logged, "serving") {
		t.Errorf("with a log, serve prints %s", logged)
	}
	if shown := run(serve, "sign-in"); !strings.Contains(shown, "/sign-in?code=") {
		t.Errorf("on a terminal, serve prints %s", shown)
	}
}

func TestTheDemoLeavesAReleaseToReview(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("this uses util-linux's script")
	}
	u := rig.NewUser(t)
	u.Env = append(u.Env, "TMPDIR="+t.TempDir())
	b := browser.New(t)
	cmd := u.Command(rig.Tool(t, "script"), "-qec", "exec assay demo --keep", os.DevNull)
	keys, _ := cmd.StdinPipe()
	screen, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_, _ = io.WriteString(keys, "\x03")
		_ = cmd.Wait()
	}()
	var link string
	for lines := bufio.NewScanner(screen); !strings.Contains(link, "/sign-in?code="); {
		if !lines.Scan() {
			t.Fatalf("the demo ends with %q", link)
		}
		link = strings.TrimSpace(lines.Text())
	}
	b.Do(chromedp.Navigate(link))
	b.Follow(chromedp.Click("form .primary"))
	b.Follow(chromedp.KeyEvent("j\r"))
	b.Shows("h1 .version", "1.0.1 → 1.1.0")
	b.Shows("#approve", "Waive and approve")
}
