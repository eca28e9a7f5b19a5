package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

func TestGrantsThatAreRefused(t *testing.T) {
	w := newWorld(t, nil)
	project := filepath.Join(w.dir, "project")
	t.Setenv("HOME", project)
	c := command{program: w.probe, args: []string{"probe"}, dir: project}
	for folder, want := range map[string]string{
		"out": "a link leads", project + "/out": "a link leads", "missing": "does not exist", "/": "the system",
		"/proc/sys": "the system", "state/home": "Assay's own",
	} {
		p := manifest.Permissions{Read: []manifest.Folder{manifest.Folder(folder)}, Write: []manifest.Folder{"~/"}}
		_, err := newLayout(c, &Spec{Permissions: p, Hidden: []string{"state"}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", folder, err, want)
		}
	}
	l, err := newLayout(c, &Spec{Permissions: manifest.Permissions{Write: []manifest.Folder{manifest.Project}}})
	if err != nil || len(l.rules.Granted) > 0 {
		t.Errorf("the home folder counts as a project: %v", err)
	}
	c.args = []string{"probe", ".", "--root=..", "deep"}
	l, err = newLayout(c, &Spec{Permissions: manifest.Permissions{Write: []manifest.Folder{manifest.Arguments}}})
	if must(t, err); !slices.Equal(l.rules.Granted, []string{project + "/deep"}) {
		t.Errorf("the arguments grant %q", l.rules.Granted)
	}
}

func TestOptionalNeedsAMachineThatCannotConfine(t *testing.T) {
	// No folder can be made below a file, so only this command's sandbox fails.
	spec := &Spec{Optional: true, Empty: []string{"/etc/hosts/folder"}}
	err := Run(t.Context(), exec.Command("/bin/sh", "-c", ":"), spec)
	if !strings.Contains(fmt.Sprint(err), "setting up the file system") {
		t.Errorf("got %v, want no unconfined start", err)
	}
}

func TestAProjectsProgramIsNoContainerRuntime(t *testing.T) {
	project := t.TempDir()
	for word, want := range map[string]bool{
		"docker": true, "/opt/bin/docker": true, "./docker": false, project + "/tools/podman": false,
	} {
		cmd := &exec.Cmd{Path: word, Args: []string{word, "run", "image"}, Dir: project}
		if word == "docker" {
			cmd.Path = "/usr/bin/docker"
		}
		if got := isContainerRuntime(cmd, &Spec{}); got != want {
			t.Errorf("%s: got %v", word, got)
		}
	}
}

func TestContainerFlags(t *testing.T) {
	args, err := containerArgs(strings.Fields("docker run -i --rm -e A image -v"), &Spec{})
	if got := strings.Join(args, " "); err != nil || !strings.HasPrefix(got, "docker run --network=none --read-only") {
		t.Errorf("got %q, %v", got, err)
	}
	withHost := &Spec{Permissions: manifest.Permissions{Hosts: []manifest.Host{{Name: "example.com"}}}}
	for command, spec := range map[string]*Spec{
		"docker run image": withHost, "docker run -v /:/x image": {}, "docker run --network=host image": {},
		"docker run -e A --privileged image": {}, "docker exec running sh": {},
	} {
		if _, err := containerArgs(strings.Fields(command), spec); !IsUnavailable(err) {
			t.Errorf("%s: got %v", command, err)
		}
	}
}

func TestProofFailsWithoutConfinement(t *testing.T) {
	w := newWorld(t, nil)
	listener := netip.MustParseAddrPort(w.listen("tcp", "127.0.0.1:0"))
	for _, file := range []string{"outside/secret", "missing"} {
		err := jail.Prove(filepath.Join(w.dir, file), listener)
		if !strings.Contains(fmt.Sprint(err), "forbidden read") {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestSeatbeltProfile(t *testing.T) {
	l := &layout{
		hidden: []string{"/p/home"},
		rules:  jail.WriteRules{Granted: []string{`/p"`}, Fixed: []string{`/p"/a/b`}},
	}
	profile := l.seatbeltProfile("/assay", "/p", []string{"/p/home/data"}, 1234)
	for _, rule := range []string{
		"(deny default)", `file-write* (subpath "/p\""))`, `(deny file-read* (subpath "/p/home"))`,
		`file-write-unlink (literal "/p\"/a"))`, `(subpath "/p/home/data"))`, `(remote tcp "localhost:1234")`,
	} {
		_, rest, found := strings.Cut(profile, rule)
		if profile = rest; !found {
			t.Fatalf("%s is missing or out of order", rule)
		}
	}
	patterns := regexp.MustCompile(strings.Join(protectedPatterns(), "|"))
	const paths = "/p/.git /p/.git/HEAD /p/.Git/Hooks/x /p/a.code-workspace /p/.vscode/x /p/x /p/hooks"
	for path := range strings.FieldsSeq(paths) {
		if patterns.MatchString(path) != (jail.WriteRules{}).Protects(path) {
			t.Errorf("the profile and the broker differ about %s", path)
		}
	}
}

func TestAdviceForUbuntu(t *testing.T) {
	restricted := func(name string) string {
		return map[string]string{"kernel/apparmor_restrict_unprivileged_userns": "1"}[name]
	}
	advice := adviceFor(restricted, "/opt/assay")
	if !strings.Contains(advice, `"/opt/assay" flags=(unconfined) { userns, }`) {
		t.Error(advice)
	}
}

func TestNamesAndAddressesInside(t *testing.T) {
	hosts := []manifest.Host{{Name: "*.example.com"}, {Name: "192.0.2.1", Port: 443}, {Name: "2001:db8::1", Port: 81}}
	var denials []string
	spec := &Spec{Permissions: manifest.Permissions{Hosts: hosts}}
	spec.OnDenial = func(d Denial) { denials = append(denials, d.Flag) }
	// Only names are looked up, at the sandbox's own resolver.
	cmd := exec.Command("/bin/sh", "-c", "getent hosts api.example.com && ! getent hosts other.invalid")
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := Run(t.Context(), cmd, spec); err != nil || !strings.HasPrefix(out.String(), "198.18.") {
		t.Errorf("got %q, %v", &out, err)
	}
	if !slices.Contains(denials, "--host other.invalid") {
		t.Errorf("the denials are %q", denials)
	}
}

func TestReadsThatFailInSilenceAreReported(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"absolute", "relative"} {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	var flags []string
	spec := &Spec{WatchReads: true, OnDenial: func(d Denial) { flags = append(flags, d.Flag) }}
	cmd := exec.Command("/bin/sh", "-c", `! cat "$PWD/absolute" relative missing`)
	cmd.Dir = dir
	must(t, Run(t.Context(), cmd, spec))
	if want := []string{"--read " + dir + "/absolute", "--read " + dir + "/relative"}; !slices.Equal(flags, want) {
		t.Errorf("got %q, want %q", flags, want)
	}
}
