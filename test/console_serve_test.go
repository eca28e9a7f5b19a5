package test

import (
	"bufio"
	"html"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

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

func TestConsoleCommandsRun(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	rig.Tool(t, "cosign")
	r := rig.NewRegistry(t)
	admin := rig.NewAdmin(t, r)
	admin.Write("tools.json", `{"tools":[{"name":"list","inputSchema":{"type":"object"}}]}`)
	admin.Release("com.acme/notes", "1'$(id);", "--from", "tools.json")

	u := rig.NewUser(t)
	u.Write("tools.json", admin.Read("tools.json"))
	for _, part := range []string{"manifest", "approval"} {
		u.Write(part+".json", consolePage(t, r.URL+"/raw?name=com.acme/notes&part="+part))
	}
	u.Exits(0, "cp", filepath.Join(r.Data, "registry.pub"), ".")
	offered := regexp.MustCompile(`(?s)<pre data-copy>(.*?)</pre>`).FindAllStringSubmatch(consolePage(t, r.URL+"/release?name=com.acme/notes"), 2)
	u.Exits(0, "sh", "-ec", html.UnescapeString(offered[0][1])+" --yes -- fakeserver tools.json")
	u.Exits(0, "sh", "-ec", html.UnescapeString(offered[1][1]))
	u.Assay("verify")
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
	if shown := run(serve+" 2>log", "fingerprint") + u.Read("log"); strings.Contains(shown, "ign-in") || !strings.Contains(shown, "serving") {
		t.Errorf("with a log, serve prints %s", shown)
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
	b := newTab(t)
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
	for lines := bufio.NewScanner(screen); !strings.Contains(link, "/sign-in?code="); link = strings.TrimSpace(lines.Text()) {
		if !lines.Scan() {
			t.Fatalf("the demo ends with %q", link)
		}
	}
	b.do(chromedp.Navigate(link))
	b.follow(chromedp.Click("form .primary"))
	b.follow(chromedp.KeyEvent("j\r"))
	b.shows("h1 .version", "1.0.1 → 1.1.0")
	b.shows("#approve", "Waive and approve")
}
