package keyless

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const ada = "ada@acme.example"

// A scene is an admin who trusts the registry and the instance, and whose settings sign there.
type scene struct {
	*rig.User
	*instance
}

func TestKeyless(t *testing.T) {
	if !isolated(t) {
		return
	}
	sigstore := newInstance(t)
	r := rig.NewRegistry(t, "--sigstore-root", sigstore.root)
	for name, play := range map[string]func(scene){
		"a person": person, "a browser login": login, "cosign": cosign, "no root or another": roots,
		"a dry run": dryRun, "GitHub Actions": github, "a reusable workflow": reusable, "GitLab": gitlab,
		"the allowlist file": allowlistFile, "the console": console,
	} {
		t.Run(name, func(t *testing.T) {
			s := scene{rig.NewUser(t), sigstore}
			s.Use(r)
			s.Env = append(
				s.Env,
				"HOME="+t.TempDir(),
				"SIGSTORE_ID_TOKEN=",
				"ACTIONS_ID_TOKEN_REQUEST_URL=",
				"ASSAY_SIGNING_CONFIG="+sigstore.config,
			)
			s.Assay("trust", "add", filepath.Join(r.Data, "trust.json"))
			s.Assay("trust", "sigstore", sigstore.root)
			s.Write("tools.json", `[{"name":"search"}]`)
			play(s)
			s.Assay("audit")
		})
	}
}

func (s scene) with(env ...string) scene {
	s.User = &rig.User{T: s.T, Dir: s.Dir, Env: slices.Concat(s.Env, env)}
	return s
}

func (s scene) as(email string) scene {
	return s.with("ASSAY_IDENTITY_TOKEN=" + s.people.token(claims{"email": email}))
}

// says runs assay with these words, and requires an exit status and some of what it prints.
func (s scene) says(status int, command string, wants ...string) string {
	s.T.Helper()
	out := s.Exits(status, "assay", strings.Fields(command)...)
	for _, want := range wants {
		if !strings.Contains(out.Stdout+out.Stderr, want) {
			s.T.Errorf("assay %s: %q is missing from:\n%s%s", command, want, out.Stdout, out.Stderr)
		}
	}
	return out.Stdout
}

func (s scene) capture(name, version string) scene {
	s.Assay("capture", "--name", name, "--version", version, "--from", "tools.json", "-o", "m.json")
	return s
}

const publish = "publish m.json --keyless"

func person(s scene) {
	const name = "org.person/notes"
	grace := s.capture(name, "1.0.0").as("grace@acme.example")
	s.says(2, publish, "no identity token", "id-token: write")
	s.with("ASSAY_IDENTITY_TOKEN="+s.people.token(claims{"email": ada, "aud": "elsewhere"})).says(1, publish,
		"no certificate")
	grace.says(0, "publisher request grace --keyless --namespace org.person", "subject grace@acme.example",
		"unreviewed")
	grace.says(1, publish, "is unreviewed")
	s.says(0, "publisher approve grace")
	for _, other := range []string{"mallory@acme.example", "grace@acme.example.evil.example", "xgrace@acme.example"} {
		s.as(other).says(1, publish, "unknown publisher: subject "+other)
	}
	grace.says(0, publish, "permanently", "pending")
	s.says(0, "review approve "+name+"@1.0.0")
	s.says(0, "pin "+name+" --yes", "grace@acme.example")
	before := s.calls.Load()
	s.says(0, "verify --no-connect")
	s.says(0, "verify --no-connect --offline")
	if s.calls.Load() != before {
		s.T.Error("verifying has contacted Sigstore")
	}
	s.Write("mcp-tools.lock", strings.Replace(s.Read("mcp-tools.lock"), "grace@", "mallory@", 1))
	s.says(1, "verify --no-connect", "wrong-publisher", "signed by subject grace@acme.example")
	s.says(0, "publisher retire grace --issuer "+s.people.url+" --subject grace@acme.example", "(retired)")
	grace.capture(name, "1.0.1").says(1, publish, "is retired")
}

func dryRun(s scene) {
	before := s.calls.Load()
	s.capture("org.dry/notes", "1.0.0").as(ada).says(0, publish+" --dry-run", "nothing was signed")
	s.as(ada).with("ASSAY_REGISTRY=nonsense").says(2, publish, "a registry's address")
	if s.calls.Load() != before {
		s.T.Error("Sigstore was contacted")
	}
}

func cosign(s scene) {
	const name, email = "org.interop/notes", "linus@acme.example"
	s.says(0, "publisher add linus --namespace org.interop --issuer "+s.people.url+" --subject "+email)
	s.capture(name, "1.0.0").Write("token", s.people.token(claims{"email": email}))
	s.Exits(0, "cosign", "sign-blob", "-y", "--identity-token", "token", "--signing-config", s.config, "--trusted-root",
		s.root, "--bundle", "b.json", "m.json")
	s.says(0, "publish m.json --bundle b.json", "pending")
	s.says(0, "review approve "+name+"@1.0.0")
	s.capture(name, "1.0.1").says(1, "publish m.json --bundle b.json", "does not match")
	s.says(0, publish+" --identity-token-file token", ": approved")
	s.says(0, "pin "+name+" --yes")
	for identity, status := range map[string]int{email: 0, ada: 1} {
		s.Exits(status, "cosign", "verify-blob", "--trusted-root", s.root, "--insecure-ignore-sct",
			"--use-signed-timestamps", "--certificate-oidc-issuer", s.people.url, "--certificate-identity", identity,
			"--bundle", "mcp-tools.lock.d/publisher@org.interop+notes.json", "m.json")
	}
}
