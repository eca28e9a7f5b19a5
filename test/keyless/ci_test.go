package keyless

import (
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const release = ".github/workflows/release.yml"

func github(s scene) {
	const name = "com.actions/notes"
	run := func(repository, workflow, ref string) scene {
		return s.with(s.github.job(repository, ref, repository+"/"+workflow+"@"+ref)...)
	}
	identity := "--issuer " + s.github.url + " --repository https://github.com/acme/notes --workflow " + release
	s.says(0, "publisher add actions --namespace com.actions "+identity)
	s.says(0, "names check "+name+" "+identity, "holds the namespace")
	run("acme/notes", release, "refs/tags/v1.0.0").capture(name, "1.0.0").says(0, publish, "pending")
	s.says(0, "review approve "+name+"@1.0.0")
	s.says(0, "pin "+name+" --yes")

	// Another tag is the same identity, for the version-only rule and for the pin.
	run("acme/notes", release, "refs/tags/notes@1.0.1").capture(name, "1.0.1").says(0, publish, ": approved")
	s.says(0, "pin "+name+" --yes", "1.0.1")
	s.says(0, "verify --no-connect")

	s.capture(name, "1.0.2")
	for _, other := range []scene{
		run("acme/notes", release, "refs/heads/main"),
		run("acme/notes", ".github/workflows/test.yml", "refs/tags/v1"),
		run("acme/notes-fork", release, "refs/tags/v1"),
		s.with(s.github.job("mallory/caller", "refs/tags/v1", "acme/notes/"+release+"@refs/tags/v1")...),
	} {
		other.says(1, publish, "unknown publisher")
	}

	// An exact subject does not make good a workflow that has leaked.
	s.says(
		0,
		"publisher add actions --issuer "+s.github.url+
			" --subject https://github.com/acme/notes/"+release+"@refs/tags/v2",
	)
	s.says(0, "publisher retire actions --leaked --reason stolen "+identity, "quarantined 2 releases")
	run("acme/notes", release, "refs/tags/v2").says(1, publish, "marked as leaked")
	s.says(1, "verify --no-connect", "quarantined")
}

func reusable(s scene) {
	const shared = "platform/shared/.github/workflows/sign.yml"
	call := func(caller string) scene {
		return s.with(s.github.job(caller, "refs/tags/v1", shared+"@refs/heads/main")...)
	}
	s.says(
		0,
		"publisher add shared --namespace io.shared --issuer "+s.github.url+
			" --subject https://github.com/"+shared+"@refs/heads/main",
	)
	call("acme/wiki").capture("io.shared/wiki", "1.0.0").says(1, publish, "unknown publisher")
	s.says(
		0,
		"publisher add shared --issuer "+s.github.url+
			" --repository https://github.com/acme/wiki --workflow https://github.com/"+shared,
	)
	call("mallory/wiki").says(1, publish, "unknown publisher")
	call("acme/wiki").says(0, publish, "pending")
}

func gitlab(s scene) {
	run := func(tag string) scene {
		return s.with(
			"SIGSTORE_ID_TOKEN=" + s.gitlab.token(
				claims{
					"project_path":      "acme/maps",
					"ref":               tag,
					"ci_config_ref_uri": "gitlab.com/acme/maps//.gitlab-ci.yml@refs/tags/" + tag,
				},
			),
		)
	}
	run("v1").says(0, "publisher request maps --keyless --namespace net.maps",
		"workflow .gitlab-ci.yml on tags of https://gitlab.com/acme/maps")
	s.says(0, "publisher approve maps")
	run("v2").capture("net.maps/atlas", "2.0.0").says(0, publish, "pending")
}

func allowlistFile(s scene) {
	admin := s.with()
	admin.Use(rig.NewRegistry(s.T, "--sigstore-root", s.root))
	file := fmt.Sprintf(
		"publishers:\n- id: acme\n  namespaces: [com.acme]\n  keys:\n  - {issuer: %q, subject: %s}\n"+
			"  - {issuer: %q, repository: 'https://github.com/acme/notes', workflow: %s}\n",
		s.people.url,
		ada,
		s.github.url,
		release,
	)
	s.Write("allow.yaml", file)
	admin.says(0, "allowlist apply allow.yaml", "gains subject "+ada, "gains workflow "+release)
	admin.as(ada).capture("com.acme/notes", "1.0.0").says(0, publish)
	s.Write("again.yaml", admin.says(0, "allowlist export", "subject: "+ada, "workflow: "+release))
	if out := admin.says(0, "allowlist apply again.yaml"); strings.Contains(out, "acme") {
		s.T.Errorf("the export changes something:\n%s", out)
	}
	for want, broken := range map[string]string{
		`unknown key "subjekt"`: strings.Replace(file, "subject:", "subjekt:", 1),
		"* is not a wildcard":   strings.Replace(file, ada, "a*@acme.example", 1),
	} {
		s.Write("allow.yaml", broken)
		admin.says(2, "allowlist apply allow.yaml", want)
	}
}
