package web

import (
	"fmt"
	"math"
	"net/url"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestMarkupStaysText(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	b := s.visit(base, model.Admin)
	const markup = `x"'></textarea><evil/evil=1><script>evil()</script>`
	fill := strings.NewReplacer("M", strconv.Quote(markup)).Replace
	server := fill(`"description":M,"title":M,"websiteUrl":"javascript:evil()",` +
		`"repository":{"url":"https://acme.example/\" evil=\"1","source":M},` +
		`"icons":[{"src":"https://evil.example/i.png"}]`)
	tool := `{"name":M,"description":M,"annotations":{M:M},` +
		`"inputSchema":{"type":"object","properties":{M:{"enum":[M],"$ref":M}}}`
	first := s.approve(s.push("com.acme/notes@"+markup, server, fill(tool+"}")))
	next := s.push("com.acme/notes@2"+markup, server, fill(tool+`,M:[{M:M}]}`))
	gone := s.approve(s.push("com.acme/wiki@1", server, fill(tool+"}")))
	must(
		s.registry.Reviews.Decide(t.Context(), markup, ledger.ReleaseRevoke,
			model.Decision{Ref: gone.Ref, Reason: markup}),
	)

	hostile := url.QueryEscape(markup)
	for _, path := range []string{
		"/", "/?q=" + hostile, "/queue", "/ledger", "/ledger?actor=" + hostile, "/names?name=" + hostile,
		"/publisher?id=acme", "/publisher/block?id=acme",
		"/sign-in?code=" + hostile, "/release?name=" + hostile, address("/release", first.Ref),
		address("/release", gone.Ref), address("/review", next.Ref),
	} {
		page := b.get(path)
		if !strings.Contains(page.body, "&lt;evil") {
			t.Errorf("%s does not show the text\n%s", path, page.body)
		}
		for n := range must(html.Parse(strings.NewReader(page.body))).Descendants() {
			if n.Type == html.ElementNode &&
				(n.Data == "evil" || n.Data == "style" || n.Data == "script" && n.FirstChild != nil) {
				t.Errorf("%s has the element %s", path, n.Data)
			}
			for _, a := range n.Attr {
				address := a.Key == "href" || a.Key == "src" || a.Key == "action"
				safe := regexp.MustCompile(`^(#\w|/$|/[a-z?])`).MatchString(a.Val) ||
					n.Data == "a" && strings.HasPrefix(a.Val, "https://acme.example/")
				if a.Key == "evil" || a.Key == "style" || address && !safe {
					t.Errorf("%s has %s=%q", path, a.Key, a.Val)
				}
			}
		}
	}
	if kind := b.get(address("/raw", first.Ref)+"&part=manifest").is(200,
		"<evil").header.Get("Content-Type"); kind != "text/plain; charset=utf-8" {
		t.Errorf("raw bytes are sent as %s", kind)
	}
}

func TestACopiedWordStaysOneWord(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("there is no POSIX shell")
	}
	for _, word := range []string{"com.acme/notes@1.0.0", "a@1;echo", "a@$(echo)`echo`", `a@'"\'\`, "a@{1,2}#!~&?"} {
		if got := must(exec.Command("sh", "-c", "printf '[%s]' "+quote(word)).Output()); string(got) != "["+word+"]" {
			t.Errorf("%s reaches a program as %s", word, got)
		}
	}
}

// TestContrast holds both themes to WCAG AA: 4.5 for text, and 3 for the edge of a control.
func TestContrast(t *testing.T) {
	luminance := func(hex string) (sum float64) {
		for i, weight := range []float64{0.2126, 0.7152, 0.0722} {
			c := float64(must(strconv.ParseUint(hex[2*i:2*i+2], 16, 8))) / 255
			if c <= 0.04045 {
				sum += weight * c / 12.92
			} else {
				sum += weight * math.Pow((c+0.055)/1.055, 2.4)
			}
		}
		return sum + 0.05
	}
	grounds := map[string]string{
		"text": "page panel well warn-bg bad-bg", "muted": "page panel well", "link": "page panel well",
		"on-link": "link", "edge": "page panel",
		"good": "good-bg panel", "warn": "warn-bg", "bad": "bad-bg panel", "odd": "odd-bg",
	}
	light, dark, _ := strings.Cut(string(must(files.ReadFile("static/console.css"))), "prefers-color-scheme")
	for theme, css := range map[string]string{"light": light, "dark": dark} {
		colours := map[string]float64{}
		for _, m := range regexp.MustCompile(`--([a-z-]+): #(\w{6})`).FindAllStringSubmatch(css, -1) {
			colours[m[1]] = luminance(m[2])
		}
		for ink, list := range grounds {
			for ground := range strings.FieldsSeq(list) {
				ratio := max(colours[ink], colours[ground]) / min(colours[ink], colours[ground])
				t.Logf("%.2f %s: %s on %s", ratio, theme, ink, ground)
				if math.IsInf(ratio, 0) || ratio < 3 || ratio < 4.5 && ink != "edge" {
					t.Errorf("%s: %s on %s has the ratio %.2f", theme, ink, ground, ratio)
				}
			}
		}
	}
}

func TestWhatThePagesSay(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	b := s.visit(base, model.Reader)

	ci := signing.Identity{Issuer: "https://ci.example", Repository: "https://git.example/acme/notes",
		Workflow: "<release>.yml"}
	must(s.registry.Publishers.Add(t.Context(), "test",
		model.Grant{Signer: ledger.Signer{Publisher: "acme", Identity: ci}}))
	for _, path := range []string{"/publishers", "/publisher?id=acme", "/ledger"} {
		b.get(path).is(200, ci.Issuer, ci.Repository, "&lt;release&gt;.yml", ci.Fingerprint().String())
	}

	s.approve(s.pending("com.acme/notes@0.0.68", "Search the notes."))
	next := s.pending("com.acme/notes@1.64.0", "Search the mail.")
	b.get(address("/review", next.Ref)).is(200, "2 changed", "The scanner found nothing",
		"<del>0.0.68</del><ins>1.64.0</ins>", "Search the <del>notes</del>").lacks("are dynamic")

	data := fmt.Appendf(nil, `{"mediaType":%q,"server":{"name":"com.acme/files","version":"1"},"greetings":[],`+
		`"tools":[],"prompts":[],"resources":[],"resourceTemplates":[],"dynamic":["resources"]}`, manifest.MediaType)
	must(s.registry.Reviews.Submit(t.Context(), model.Push{Manifest: data, Bundle: must(s.key.Sign(data))}))
	b.get("/review?name=com.acme/files&version=1").is(200, "resources are dynamic").lacks("tag changed")
}
