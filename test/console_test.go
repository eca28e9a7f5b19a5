package test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// A tab is a page in headless Chromium.
type tab struct {
	*testing.T
	ctx context.Context
}

func newTab(t *testing.T) tab {
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(rig.Tool(t, "chromium")), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// Nothing but the loopback interface resolves.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	}
	for flag := range strings.FieldsSeq("headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync no-proxy-server") {
		options = append(options, chromedp.Flag(flag, true))
	}
	// The limit only keeps a missing element from hanging the run.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

// follow takes steps that lead to another page, and waits for that.
func (b tab) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if response, err := chromedp.RunResponse(b.ctx, steps...); err != nil || response.Status != 200 {
		b.Fatalf("%+v, %v", response, err)
	}
}

func (b tab) wants(expression, want string) {
	b.Helper()
	if got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")")); err != nil || got != want {
		b.Fatalf("%s is %q (%v), want %q", expression, got, err, want)
	}
}

func (b tab) shows(selector, want string) {
	b.Helper()
	b.wants(fmt.Sprintf("document.querySelector(%q)?.innerText", selector), want)
}

func TestConsoleInABrowser(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := newTab(t)
	r := rig.NewRegistry(t)
	u := rig.NewAdmin(t, r)
	const tools = `{"tools":[{"name":"list","description":"List the notes.","inputSchema":{"type":"object"}},{"name":"search","description":%q,"inputSchema":{"type":"object"}}]}`
	u.Write("tools.json", fmt.Sprintf(tools, "Search your notes."))
	u.Release("com.acme/notes", "1.0.0", "--from", "tools.json")
	u.Write("tools.json", fmt.Sprintf(tools, `Search your <img src=x onerror="window.ran=1"> notes.`))
	u.Assay("capture", "--name", "com.acme/notes", "--version", "1.1.0", "-o", "next.json", "--from", "tools.json")
	u.Assay("publish", "next.json", "--key", "acme.key")
	pin := []string{"pin", "com.acme/notes@1.1.0", "--yes", "--", "fakeserver", "tools.json"}
	u.Exits(1, "assay", pin...)

	b.do(chromedp.Navigate(r.URL + "/queue"))
	b.shows("h1", "Sign in")
	b.follow(chromedp.SendKeys("[name=token]", r.Token+"\r"))
	b.follow(chromedp.KeyEvent("j\r"))
	b.shows(".card[id^=tool] ins", ` <img src=x onerror="window.ran=1">`)
	b.shows(".folds summary .name:not(:empty)", "list")
	b.wants("window.ran", "undefined")
	b.do(chromedp.KeyEvent("a"))
	b.wants("document.activeElement.innerText", "Approve")
	b.follow(chromedp.KeyEvent("\r"))
	b.shows("#state", "approved")
	b.wants("performance.getEntriesByType('resource').every(r => r.name.startsWith(location.origin + '/static/'))", "true")
	u.Assay(pin...)
	u.Assay("verify")

	b.do(chromedp.Click("[value=revoke]"), chromedp.SendKeys("[name=reason]", "leaked key"))
	b.follow(chromedp.Click("#rule"))
	b.shows("#state", "revoked")
	if out := u.Exits(1, "assay", "verify"); !strings.Contains(out.Stdout+out.Stderr, "leaked key") {
		t.Errorf("verify does not give the reason: %+v", out)
	}
}
