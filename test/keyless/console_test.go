package keyless

import (
	"strings"

	"github.com/chromedp/chromedp"

	"github.com/assay-mcp/assay/test/internal/browser"
	"github.com/assay-mcp/assay/test/internal/rig"
)

func (s scene) variable(name string) (value string) {
	for _, pair := range s.Env {
		if rest, ok := strings.CutPrefix(pair, name+"="); ok {
			value = rest
		}
	}
	return value
}

func console(s scene) {
	const name, email = "org.console/notes", "margaret@acme.example"
	s.says(0, "publisher add margaret --namespace org.console --issuer "+s.people.url+" --subject "+email)
	s.capture(name, "1.0.0").as(email).says(0, publish, "pending")

	b := browser.New(s.T)
	b.Open(s.variable("ASSAY_REGISTRY") + "/review?version=1.0.0&name=" + name)
	b.SignIn(s.variable("ASSAY_TOKEN"))
	b.Says("#decide", email, s.people.url)
	b.Follow(chromedp.Click("#approve"))
	b.Says(".chain", email, s.people.url)

	newcomer := rig.NewUser(s.T)
	newcomer.Env = append(newcomer.Env, "SIGSTORE_ROOT="+s.root, "SERVER_COMMAND=fakeserver tools.json")
	newcomer.Exits(0, "sh", "-ec", strings.Replace(b.Snippet("Pin"), "assay pin", "assay pin --yes", 1))
	newcomer.Assay("verify", "--no-connect")
}
