package keyless

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// object is a JSON object whose members a test moves about.
type object map[string]json.RawMessage

func parse(text []byte) (o object) {
	must(0, json.Unmarshal(text, &o))
	return o
}

func (o object) String() string { return string(must(json.Marshal(o))) }

func roots(s scene) {
	const name, email = "org.roots/notes", "ken@acme.example"
	add := "publisher add ken --namespace org.roots --issuer " + s.people.url + " --subject " + email
	ken := s.capture(name, "1.0.0").as(email)
	s.says(0, add)
	ken.says(0, publish)
	s.says(0, "review approve "+name+"@1.0.0")
	s.says(0, "pin "+name+" --yes")

	// A root with a log and a timestamp authority requires both.
	for member, want := range map[string]string{
		"tlogEntries": "log inclusion", "timestampVerificationData": "timestamps",
	} {
		bundle := parse([]byte(s.Read("mcp-tools.lock.d/publisher@org.roots+notes.json")))
		material := parse(bundle["verificationMaterial"])
		delete(material, member)
		bundle["verificationMaterial"] = json.RawMessage(material.String())
		s.Write("less.json", bundle.String())
		s.says(1, "publish m.json --bundle less.json", want)
	}

	s.says(0, "trust sigstore --remove")
	s.says(3, "verify --no-connect", `"assay trust sigstore public"`)
	s.says(3, "resolve "+name, "no Sigstore trusted root")
	other := parse(must(os.ReadFile(s.root)))
	other["certificateAuthorities"] = other["timestampAuthorities"]
	s.Write("other.json", other.String())
	s.says(0, "trust sigstore other.json")
	s.says(1, "verify --no-connect", "bad-signature", "leaf certificate")
	ken.says(2, publish, "not of one instance")
	s.says(2, "trust sigstore tools.json", "not a Sigstore trusted root")
	s.says(0, "trust sigstore "+s.root)

	for want, flags := range map[string][]string{
		"--sigstore-root": nil, "leaf certificate": {"--sigstore-root", filepath.Join(s.Dir, "other.json")},
	} {
		there := ken.with()
		there.Use(rig.NewRegistry(s.T, flags...))
		there.says(1, "publisher request ken --keyless --namespace org.roots", want)
		there.says(0, add)
		there.says(1, publish, want)
	}
}

// login gives assay a terminal, and plays the browser.
func login(s scene) {
	s.says(0, "publisher add ada --namespace org.login --issuer "+s.people.url+" --subject "+ada)
	must(0, os.WriteFile(filepath.Join(s.Dir, "xdg-open"), []byte("#!/bin/sh\n"), 0o755))
	cmd := s.capture("org.login/notes", "1.0.0").with("PATH="+s.Dir+":"+os.Getenv("PATH")).Command("script", "-qec",
		"assay "+publish, os.DevNull)
	keyboard, screen := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	defer keyboard.Close()
	must(0, cmd.Start())
	var shown string
	for screen.Scan() {
		if _, address, ok := strings.Cut(screen.Text(), "log in at "); ok {
			if !strings.Contains(shown, "permanently") {
				s.T.Error("the login comes before the word about the logs")
			}
			if visit(strings.Replace(address, "state=", "state=forged", 1)) != http.StatusBadRequest ||
				visit(address) != http.StatusOK {
				s.T.Error("the callback does not tell its own state from another")
			}
		}
		shown += screen.Text() + "\n"
	}
	if err := cmd.Wait(); err != nil || !strings.Contains(shown, "published org.login/notes@1.0.0") {
		s.T.Errorf("%v\n%s", err, shown)
	}
}

func visit(address string) int {
	answer, err := http.Get(address)
	if err != nil {
		return 0
	}
	defer answer.Body.Close()
	_, _ = io.Copy(io.Discard, answer.Body)
	return answer.StatusCode
}
