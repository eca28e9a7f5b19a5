package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay-mcp/assay/test/internal/browser"
	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestConsoleInABrowser(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := browser.New(t)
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

	b.Do(chromedp.Navigate(r.URL + "/queue"))
	b.Shows("h1", "Sign in")
	b.Follow(chromedp.SendKeys("[name=token]", r.Token+"\r"))
	b.Follow(chromedp.KeyEvent("j\r"))
	b.Shows(".card[id^=tool] ins", ` <img src=x onerror="window.ran=1">`)
	b.Shows(".folds summary .name:not(:empty)", "list")
	b.Wants("window.ran", "undefined")
	b.Do(chromedp.KeyEvent("a"))
	b.Wants("document.activeElement.innerText", "Approve")
	b.Follow(chromedp.KeyEvent("\r"))
	b.Shows("#state", "approved")
	b.Wants(
		"performance.getEntriesByType('resource').every(r => r.name.startsWith(location.origin + '/static/'))",
		"true",
	)
	u.Assay(pin...)
	u.Assay("verify")

	b.Do(chromedp.Click("[value=revoke]"), chromedp.SendKeys("[name=reason]", "leaked key"))
	b.Follow(chromedp.Click("#rule"))
	b.Shows("#state", "revoked")
	if out := u.Exits(1, "assay", "verify"); !strings.Contains(out.Stdout+out.Stderr, "leaked key") {
		t.Errorf("verify does not give the reason: %+v", out)
	}
}
