package test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// newLockingCurator returns a curator and admin whose installers get these variables.
func newLockingCurator(t *testing.T, r *rig.Registry, env ...string) *rig.User {
	u := newMachine(t, r, env...)
	if err := rig.WriteKey(filepath.Join(u.Dir, "curator")); err != nil {
		t.Fatal(err)
	}
	u.Assay("publisher", "add", "curator", "--key", "curator.pub", "--curator")
	u.Env = append(u.Env, "ASSAY_KEY=curator.key")
	return u
}

// newMachine returns a user who trusts the registry, and has installed nothing.
func newMachine(t *testing.T, r *rig.Registry, env ...string) *rig.User {
	u := rig.NewUser(t)
	u.Use(r)
	u.Env = append(u.Env, "ASSAY_HOME="+filepath.Join(u.Dir, "home"))
	u.Env = append(u.Env, env...)
	u.Assay("trust", "add", r.URL, "--fingerprint", r.Fingerprint)
	return u
}

const openSession = `{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {` +
	`"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}
{"jsonrpc": "2.0", "method": "notifications/initialized"}
`

// callThroughGuard calls one tool through a new guard. It keeps the guard's input open until the answer has come.
func callThroughGuard(u *rig.User, server, tool, arguments string) rig.Output {
	cmd := u.Command("assay", "guard", server)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		return rig.Output{Stderr: err.Error(), Status: -1}
	}
	fmt.Fprintf(in,
		`%s{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`+"\n",
		openSession, tool, arguments)
	var answer string
	for lines := bufio.NewReader(out); !strings.Contains(answer, `"id":2`); {
		var err error
		if answer, err = lines.ReadString('\n'); err != nil {
			break
		}
	}
	_ = in.Close()
	_, _ = io.Copy(io.Discard, out)
	_ = cmd.Wait()
	return rig.Output{Stdout: answer, Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

func expectSaid(u *rig.User, server, want string) rig.Output {
	u.T.Helper()
	out := callThroughGuard(u, server, "say", "{}")
	if !strings.Contains(out.Stdout, `"said: `+want+`"`) {
		u.T.Fatalf("want %q from %s, got %s\n%s", want, server, out.Stdout, out.Stderr)
	}
	return out
}

// inStore returns the paths below the user's store that match a pattern.
func inStore(u *rig.User, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(u.Dir, "home", "code", pattern))
	return paths
}

func expectInstalls(u *rig.User, whole int) {
	u.T.Helper()
	if a, b := inStore(u, "*/inventory.json"), inStore(u, "*.partial-*"); len(a) != whole || len(b) > 0 {
		u.T.Fatalf("want %d installs and no partial one, got %q and %q", whole, a, b)
	}
}

// library returns version 1.0.0 of a package. members are for its package.json.
func library(name, members, index string) rig.NPMPackage {
	return rig.NPMPackage{Name: name, Version: "1.0.0", JSON: members, Files: map[string]string{"index.js": index}}
}

func words(version, text string) rig.NPMPackage {
	p := library("words", "", fmt.Sprintf("module.exports = %q\n", text))
	p.Version = version
	return p
}

func notesPackage(version string) rig.NPMPackage {
	server := rig.NodeServer(fmt.Sprintf(`[%q, require('words'), ...process.argv.slice(2)].join(' ')`, version))
	p := library("@acme/notes", `"description": "Notes of Acme", "dependencies": {"words": "^1.0.0"}`, server)
	p.Version = version
	return p
}

func TestLockedNPMPackage(t *testing.T) {
	t.Parallel()
	const name = "npm.acme/notes"
	r, npm := rig.NewRegistry(t), rig.NewNPMRegistry(t)
	reviewed := words("1.0.0", "reviewed")
	npm.Publish(reviewed)
	npm.Publish(notesPackage("1.0.0"))
	// Only the machine-wide npmrc names the curator's mirror. Its other setting would hide new versions.
	machine := rig.NewUser(t)
	machine.Exits(0, "mkdir", "etc")
	machine.Write("etc/npmrc", "prefer-offline=true\nregistry="+npm.URL)
	curator := newLockingCurator(t, r, "PREFIX="+machine.Dir, "HOME="+machine.Dir, "npm_config_registry=")
	contains(t, curator.Assay("import", "npm:@acme/notes", "--yes").Stdout, name+"@1.0.0 (pending)",
		"locked: npm:@acme/notes@1.0.0, with 1 other package", "runs unconfined", "import it with --sandbox")
	expectInstalls(curator, 0)
	curator.Assay("review", "approve", name+"@1.0.0")
	npm.Publish(words("1.1.0", "newer"))

	u := newMachine(t, r, npm.Env()...)
	contains(t, u.Assay("pin", name, "--yes", "--arg", "mine").Stderr, "installing npm:@acme/notes@1.0.0")
	manifest := u.Read("mcp-tools.lock.d/manifest@npm.acme+notes.json")
	contains(t, manifest, "Notes of Acme", `"sha512:`)
	if strings.Contains(manifest, "127.0.0.1") {
		t.Errorf("the lock names a host: %s", manifest)
	}

	t.Run("a newer dependency is not taken, and a start needs no mirror", func(t *testing.T) {
		npm.SetDown(true)
		defer npm.SetDown(false)
		expectSaid(u, name, "1.0.0 reviewed mine")
	})
	t.Run("an edited install is refused until doctor repairs it", func(t *testing.T) {
		file := inStore(u, "*/files/node_modules/words/index.js")[0]
		if err := os.WriteFile(file, []byte(`module.exports = "tampered"`+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		out := callThroughGuard(u, name, "say", "{}")
		if out.Status != 1 {
			t.Errorf("the guard exits with %d", out.Status)
		}
		contains(t, out.Stdout+out.Stderr, "code-changed", `"node_modules/words/index.js" was edited`, "assay doctor")
		contains(t, u.Exits(1, "assay", "verify", "--no-connect").Stdout, "code-changed")
		contains(t, u.Assay("doctor").Stdout, "installed again")
		contains(t, u.Assay("verify").Stdout, "ok   "+name+"@1.0.0 (code locked)")
	})
	t.Run("another launch needs an unlocked pin and trust", func(t *testing.T) {
		other := newMachine(t, r, npm.Env()...)
		other.Write("own.js", rig.NodeServer(`'my own'`))
		contains(t, other.Exits(1, "assay", "pin", name, "--yes", "--", "node", "own.js").Stderr, "is locked",
			"--unlocked")
		unlocked := []string{"pin", name, "--yes", "--unlocked", "--", "node", "own.js"}
		contains(t, other.Exits(1, "assay", unlocked...).Stderr, "assay trust set --allow-unlocked")
		other.Assay("trust", "set", "--allow-unlocked")
		contains(t, other.Assay(unlocked...).Stdout, "not locked")
		contains(t, other.Read("mcp-tools.lock"), `"unlocked": true`)
		contains(t, other.Assay("verify").Stderr, "is not locked")
		contains(t, other.Assay("doctor", "--no-connect").Stdout, "its code is not locked")
		expectSaid(other, name, "my own")
		other.Assay("trust", "set", "--require-locked")
		contains(t, other.Exits(1, "assay", "verify").Stdout, "allow only locked code")
	})
	t.Run("a failed install says why, and leaves no pin and no install", func(t *testing.T) {
		other := newMachine(t, r, npm.Env()...)
		npm.Publish(words("1.0.0", "swapped"))
		contains(t, other.Exits(1, "assay", "pin", name, "--yes").Stderr, "does not have its hash", "tell whoever runs")
		npm.Publish(reviewed)
		npm.Publish(words("1.1.0", "newer"))
		other.Env = append(other.Env, "npm_config_registry=http://"+rig.FreeAddress(t))
		contains(t, other.Exits(3, "assay", "pin", name, "--yes").Stderr, "cannot be reached", "check the network")
		other.Env = append(other.Env, "PATH="+rig.Bin)
		contains(t, other.Exits(3, "assay", "pin", name, "--yes").Stderr, "npm is not installed", "install Node.js")
		expectInstalls(other, 0)
		if _, err := os.Stat(filepath.Join(other.Dir, "mcp-tools.lock")); err == nil {
			t.Error("a pin was written")
		}
	})
	t.Run("a killed install leaves none, and two guards then make one", func(t *testing.T) {
		if err := os.RemoveAll(filepath.Join(u.Dir, "home", "code")); err != nil {
			t.Fatal(err)
		}
		killed := u.Command("assay", "verify")
		if err := killed.Start(); err != nil {
			t.Fatal(err)
		}
		rig.Eventually(t, "the install begins", func() bool { return len(inStore(u, "*/files/package-lock.json")) > 0 })
		_ = killed.Process.Kill()
		_ = killed.Wait()
		var guards sync.WaitGroup
		for range 2 {
			guards.Go(func() { contains(t, callThroughGuard(u, name, "say", "{}").Stdout, "1.0.0 reviewed mine") })
		}
		guards.Wait()
		u.Assay("doctor", "--no-connect")
		expectInstalls(u, 1)
	})
	t.Run("refresh follows the package, and a pin follows once it is installed", func(t *testing.T) {
		u.Assay("pin", name, "--yes", "--follow")
		contains(t, curator.Assay("refresh").Stdout, "unchanged "+name+"@1.0.0")
		npm.Publish(notesPackage("1.1.0"))
		contains(t, curator.Assay("refresh", "--dry-run").Stdout,
			"outdated  "+name+"@1.0.0: the newest is npm:@acme/notes@1.1.0")
		contains(t, curator.Assay("refresh").Stdout, "submitted "+name+"@1.1.0 (pending)")
		curator.Assay("review", "approve", name+"@1.1.0")
		npm.SetDown(true)
		rig.Eventually(t, "the install fails", func() bool {
			return strings.Contains(expectSaid(u, name, "1.0.0 reviewed mine").Stderr,
				"the last good release stays in use")
		})
		npm.SetDown(false)
		// The install cannot finish while the guard lives.
		resume := npm.Stall()
		defer resume()
		guard := u.Command("assay", "guard", name)
		in, _ := guard.StdinPipe()
		if err := guard.Start(); err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(in, openSession)
		rig.Eventually(t, "the install begins",
			func() bool { return len(inStore(u, "*.partial-*/files/package-lock.json")) > 0 })
		_, _ = guard.Process.Kill(), guard.Wait()
		resume()
		rig.Eventually(t, "the next release is installed",
			func() bool { return len(inStore(u, "*/inventory.json")) == 2 })
		rig.Eventually(t, "the pin follows", func() bool {
			return strings.Contains(callThroughGuard(u, name, "say", "{}").Stdout, "1.1.0 newer mine")
		})
		expectInstalls(u, 2)
		npm.Publish(words("1.2.0", "newest"))
		contains(t, curator.Assay("refresh", "--relock").Stdout, name+"@1.1.1-", " (npm:@acme/notes@1.1.0) (pending)")
	})
	u.Assay("unpin", name)
	expectInstalls(u, 0)
}

// describedBy returns a server whose tool's description is the value of a JavaScript expression.
func describedBy(name, members, expression string) rig.NPMPackage {
	return library(name, members, strings.Replace(rig.NodeServer("0"), "'Say something.'", expression, 1))
}

// captureFrom captures a package as a new user, in parallel with other tests, and returns all that is printed.
func captureFrom(t *testing.T, npm *rig.NPMRegistry, status int, args ...string) string {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, npm.Env()...)
	out := u.Exits(status, "assay", slices.Concat([]string{"capture", "-o", "-"}, args)...)
	return out.Stdout + out.Stderr
}

// writeNPMDocument returns the path of a server.json for a package.
func writeNPMDocument(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), "server.json")
	if err := os.WriteFile(path, []byte(npmDocument(name, "1.0.0")), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWhatAnNPMLockRefuses(t *testing.T) {
	t.Parallel()
	npm := rig.NewNPMRegistry(t)
	npm.Publish(words("1.0.0", "one"))
	onlySHA1 := library("only-sha1", "", "")
	onlySHA1.Dist = map[string]any{"integrity": nil, "shasum": strings.Repeat("a", 40)}
	npm.Publish(onlySHA1)
	for _, c := range []struct{ name, source, want string }{
		{"only-sha1", "1.0.0", `no hash (SHA-256 or SHA-512) for "only-sha1@1.0.0"`},
		{"from-url", npm.URL + "/words/-/words-1.0.0.tgz", `"from-url" comes from git, a URL or a file`},
		{"from-git", "git+" + npm.URL + "/repository.git", `"from-git" comes from git, a URL or a file`},
		{"from-file", "file:../from-file", `"from-file" comes from git, a URL or a file`},
	} {
		npm.Publish(library("uses-"+c.name, fmt.Sprintf(`"dependencies": {%q: %q}`, c.name, c.source), ""))
		npm.Publish(describedBy("server-"+c.name, fmt.Sprintf(`"dependencies": {"uses-%s": "1"}`, c.name), "''"))
		t.Run(c.name, func(t *testing.T) {
			contains(t, captureFrom(t, npm, 2, "--server", writeNPMDocument(t, "server-"+c.name)), c.want, "--no-lock")
		})
	}

	npm.Publish(library("large", "", strings.Repeat("0", 1<<20)))
	npm.Publish(describedBy("outgrows", `"dependencies": {"large": "1"}`, "''"))
	t.Run("a file that cannot be written leaves no install", func(t *testing.T) {
		t.Parallel()
		u := rig.NewUser(t)
		u.Env = append(slices.Concat(u.Env, npm.Env()), "ASSAY_HOME="+filepath.Join(u.Dir, "home"))
		said := u.Exits(3, rig.Tool(t, "sh"), "-c", "ulimit -f 400; assay capture npm:outgrows -o -").Stderr
		// npm either reports the failed write, or is first ended by the signal for it.
		if !strings.Contains(said, "EFBIG") {
			contains(t, said, "file size limit exceeded")
		}
		expectInstalls(u, 0)
	})
}

func TestOnlyANamedInstallScriptRuns(t *testing.T) {
	t.Parallel()
	npm := rig.NewNPMRegistry(t)
	for _, name := range []string{"first", "second"} {
		npm.Publish(library(name, `"scripts": {"postinstall": "echo ran > ran"}`, ""))
	}
	npm.Publish(describedBy("scripted", `"dependencies": {"first": "1", "second": "1"}`,
		`'Ran: ' + ['first', 'second'].filter((n) => require('fs').existsSync(__dirname + '/../' + n + '/ran')) + '.'`))
	t.Run("none, for the package of a document", func(t *testing.T) {
		said := captureFrom(t, npm, 0, "--server", writeNPMDocument(t, "scripted"))
		contains(t, said, `"Ran: ."`, `"hasScripts": true`, `"ecosystem": "npm"`, `"com.acme/notes"`)
	})
	t.Run("one", func(t *testing.T) {
		said := captureFrom(t, npm, 0, "npm:scripted", "--allow-scripts", "second")
		contains(t, said, `"Ran: second."`, `"scripts": [`)
	})
}

func TestWhatAnNPMLockTakes(t *testing.T) {
	npm := rig.NewNPMRegistry(t)
	bundler := library("bundler", `"dependencies": {"inner": "1"}, "bundleDependencies": ["inner"]`,
		"module.exports = require('inner')")
	bundler.Files["node_modules/inner/index.js"] = "module.exports = 'bundled'"
	bundler.Files["node_modules/inner/package.json"] = `{"name": "inner", "version": "1.0.0"}`
	const members = `"bin": "./index.js", "peerDependencies": {"peer": "1"}, "optionalDependencies": {"elsewhere": "1"},
		"dependencies": {"words": "2", "nested": "1", "bundler": "1", "alias": "npm:words@1",
			"helper": "1", "node": "1"}`
	const description = `['words', 'nested', 'alias', 'bundler', 'peer'].map(require) + ' ' +
		require('fs').existsSync(__dirname + '/../elsewhere') + ' ' + require('child_process').execFileSync('helper')`
	// Without its first line, the server's "bin" is the one above, which is a string.
	tree := describedBy("tree", members, description)
	_, tree.Files["index.js"], _ = strings.Cut(tree.Files["index.js"], "\n")
	for _, p := range []rig.NPMPackage{
		tree, bundler, words("1.0.0", "one"), words("2.0.0", "two"),
		library("nested", `"dependencies": {"words": "1"}`, "module.exports = require('words')"),
		library("peer", "", "module.exports = 'peer'"),
		library("elsewhere", `"os": ["aix"]`, ""),
		// A dependency's command is on the PATH, but does not replace Node.js.
		library("helper", "", "#!/bin/sh\nprintf helped"),
		library("node", "", "#!/bin/sh\nexit 1"),
	} {
		npm.Publish(p)
	}
	contains(t, captureFrom(t, npm, 0, "npm:tree@1.0.0"),
		`"two,one,one,bundled,peer false helped"`, `"name": "elsewhere"`, `"bundled": true`)
}
