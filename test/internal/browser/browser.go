// Package browser drives headless Chromium for the tests of the console. [New] starts it for one test, and returns a
// [Tab].
package browser

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// A Tab is a page in headless Chromium.
type Tab struct {
	testing.TB
	ctx context.Context
}

// switches keep Chromium off the network, and from work that no page needs. Most of that is drawing its own window.
const switches = `headless no-first-run no-proxy-server disable-quic disable-background-networking disable-sync
	disable-component-update disable-extensions incognito kiosk hide-scrollbars
	disable-gpu disable-gpu-compositing disable-software-rasterizer`

// unusedFeatures start processes for Chromium's own toolbar and for pages that no test opens.
const unusedFeatures = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,SpareRendererForSitePerProcess," +
	"BackForwardCache,RenderDocument"

// New starts a browser for the length of a test.
func New(t testing.TB) Tab {
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(rig.Tool(t, "chromium")), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-features", unusedFeatures), chromedp.WindowSize(640, 400),
		// Nothing but the loopback interface resolves.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	}
	for flag := range strings.FieldsSeq(switches) {
		options = append(options, chromedp.Flag(flag, true))
	}
	// The limit only keeps a missing element from hanging the run.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return Tab{t, ctx}
}

// Do takes steps on the page.
func (b Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

// Follow takes steps that lead to another page, and waits for that.
func (b Tab) Follow(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	b.FollowTo(http.StatusOK, steps...)
}

// FollowTo is [Tab.Follow] for a page with the given status.
func (b Tab) FollowTo(status int64, steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if response, err := chromedp.RunResponse(b.ctx, steps...); err != nil || response.Status != status {
		b.Fatalf("got %+v, %v, want the status %d; the page says:\n%s", response, err, status, b.Text("body"))
	}
}

// Open loads a page.
func (b Tab) Open(address string) {
	b.Helper()
	b.Follow(chromedp.Navigate(address))
}

// SignIn sends the sign-in form with a token. It pastes the token, since typing one takes over a second.
func (b Tab) SignIn(token string) {
	b.Helper()
	b.Fill("[name=token]", token)
	b.Follow(chromedp.SendKeys("[name=token]", "\r"))
}

// Value returns the value of a JavaScript expression.
func (b Tab) Value(expression string) string {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.Fatalf("%s: %v", expression, err)
	}
	return value
}

// Wants requires the value of a JavaScript expression.
func (b Tab) Wants(expression, want string) {
	b.Helper()
	if got := b.Value(expression); got != want {
		b.Fatalf("%s is %q, want %q", expression, got, want)
	}
}

// Text returns the text that a person sees in the first element that matches, or "undefined".
func (b Tab) Text(selector string) string {
	b.Helper()
	return b.Value(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))
}

// Shows requires the whole text of an element.
func (b Tab) Shows(selector, want string) {
	b.Helper()
	b.Wants(fmt.Sprintf("document.querySelector(%q)?.innerText", selector), want)
}

// Says requires some parts of the text of an element.
func (b Tab) Says(selector string, parts ...string) {
	b.Helper()
	text := b.Text(selector)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			b.Errorf("%s lacks %q; it says:\n%s", selector, part, text)
		}
	}
}

// Fill replaces the value of an input, as pasting does.
func (b Tab) Fill(selector, value string) {
	b.Helper()
	b.Value(fmt.Sprintf("document.querySelector(%q).value = %q", selector, value))
}

// Snippet returns the text that the page offers to copy under a title.
func (b Tab) Snippet(title string) string {
	b.Helper()
	return b.Value(fmt.Sprintf("[...document.querySelectorAll('summary')].find(s => s.textContent == %q)"+
		".parentElement.querySelector('pre').textContent", title))
}

// Screenshot returns a PNG of the top of the page.
func (b Tab) Screenshot(width, height int64) []byte {
	b.Helper()
	b.Do(chromedp.EmulateViewport(width, height))
	image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	if err != nil {
		b.Fatal(err)
	}
	return image
}
