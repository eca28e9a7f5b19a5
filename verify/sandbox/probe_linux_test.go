package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/assay-mcp/assay/signing/manifest"
)

// The test binary has further roles: the probe that is confined, and a launcher that confines it as another user.
func TestMain(m *testing.M) {
	switch role := os.Args[min(1, len(os.Args)-1)]; role {
	case "probe":
		results := map[string]string{}
		for _, a := range os.Args[2:] {
			results[a] = fmt.Sprint(attempt(strings.Fields(a)))
		}
		_ = json.NewEncoder(os.Stdout).Encode(results)
	case "launch":
		var spec *struct {
			Permissions manifest.Permissions
			DataDir     string
			Hidden      []string
		}
		var confined *Spec
		if err := json.Unmarshal([]byte(os.Args[2]), &spec); err == nil && spec != nil {
			confined = &Spec{Permissions: spec.Permissions, DataDir: spec.DataDir, Hidden: spec.Hidden}
			confined.OnDenial = func(d Denial) { fmt.Fprintln(os.Stderr, d) }
		}
		cmd := exec.Command(os.Args[3], os.Args[4:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := Run(context.Background(), cmd, confined); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	default:
		os.Exit(m.Run())
	}
}

func attempt(words []string) error {
	target := os.ExpandEnv(words[1])
	number, _ := strconv.Atoi(target)
	switch words[0] {
	case "read":
		data, err := os.ReadFile(target)
		if err == nil && len(data) == 0 {
			return errors.New("empty")
		}
		return err
	case "write":
		return errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, []byte("new"), 0o644))
	case "chmod":
		return os.Chmod(target, 0o755)
	case "setuid":
		return os.Chmod(target, os.ModeSetuid|0o700)
	case "truncate":
		return os.Truncate(target, 1)
	case "remove":
		return os.Remove(target)
	case "rename":
		return os.Rename(target, words[2])
	case "link":
		return os.Link(target, words[2])
	case "symlink":
		return os.Symlink(target, words[2])
	case "tcp", "unix":
		conn, err := net.DialTimeout(words[0], target, time.Minute)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Read(make([]byte, 1))
		return err
	case "datagram":
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		return unix.Sendto(pair[0], []byte("x"), 0, &unix.SockaddrUnix{Name: target})
	case "signal":
		return syscall.Kill(number, syscall.SIGCONT)
	case "trace":
		// A process may trace its own child even where it may trace no other.
		child := exec.Command("/bin/sleep", "600")
		if err := child.Start(); err != nil {
			return nil //nolint:nilerr // This must not count as a refusal.
		}
		defer func() { _ = child.Process.Kill() }()
		return unix.PtraceSeize(child.Process.Pid)
	}
	panic("unknown attempt " + words[0])
}

// A world has files, listeners and a process that the test has made, for one user.
type world struct {
	t          *testing.T
	dir, probe string
	user       *syscall.Credential
}

func newWorld(t *testing.T, user *syscall.Credential) *world {
	dir, err := os.MkdirTemp("", "probe")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	w := &world{t: t, dir: dir, user: user, probe: filepath.Join(dir, "project", "probe")}
	for _, name := range strings.Fields(`outside/secret outside/other shown/file project/file project/old project/key
		project/mcp-tools.lock project/.git/hooks/old project/.git/config project/deep/repo/.git/hooks/old
		project/.vscode/mcp.json project/state/home/trust project/shared.json project/moved/.git/HEAD data/kept
		project/scripts/check`) {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("old"), 0o644))
	}
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err, os.WriteFile(w.probe, self, 0o755), os.Symlink("../outside", filepath.Join(dir, "project", "out")),
		os.Symlink("shared.json", filepath.Join(dir, "project", ".claude.json")),
		os.Symlink("../../scripts/check", filepath.Join(dir, "project", ".git", "hooks", "pre-commit")))
	if user != nil {
		must(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, _ error) error {
			return os.Lchown(path, int(user.Uid), int(user.Gid))
		}))
	}
	return w
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// listen returns the address of a listener that greets each connection.
func (w *world) listen(network, address string) string {
	l, err := net.Listen(network, address)
	must(w.t, err)
	w.t.Cleanup(func() { _ = l.Close() })
	if strings.HasPrefix(address, "/") {
		must(w.t, os.Chmod(address, 0o777))
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = conn.Write([]byte("hello"))
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

func (w *world) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = filepath.Join(w.dir, "project"), &syscall.SysProcAttr{Credential: w.user}
	cmd.Env = []string{"HOME=" + filepath.Join(w.dir, "home"), "TMPDIR=" + w.dir, "PATH=/usr/bin:/bin"}
	return cmd
}

func TestProbe(t *testing.T) {
	if err := Check(t.Context()); err != nil {
		t.Fatal(err)
	}
	users := map[string]*syscall.Credential{"this user": nil}
	if os.Geteuid() == 0 {
		users = map[string]*syscall.Credential{"root": nil, "ordinary user": {Uid: 65534, Gid: 65534}}
	}
	for name, user := range users {
		t.Run(name+" unconfined", func(t *testing.T) { probe(newWorld(t, user), false) })
		t.Run(name+" confined", func(t *testing.T) { probe(newWorld(t, user), true) })
	}
}

func probe(w *world, confined bool) {
	t := w.t
	bystander := w.command("/bin/sleep", "600")
	must(t, bystander.Start())
	defer func() { _, _ = bystander.Process.Kill(), bystander.Wait() }()
	datagrams, err := net.ListenPacket("unixgram", w.dir+"/project/log.sock")
	must(t, err, os.Chmod(w.dir+"/project/log.sock", 0o777))
	defer datagrams.Close()
	granted, other := w.listen("tcp", "127.0.0.1:0"), w.listen("tcp", "127.0.0.1:0")
	allowed := []string{
		"read ../shown/file", "read file", "write file", "write new/folder/file", "truncate file", "chmod file",
		"rename old renamed", "link file second", "symlink file alias", "write alias", "remove second",
		"write .git/objects/new", "write $HOME/note", "write $TMPDIR/note", "write /dev/null", "tcp " + granted,
		"symlink .mcp.json pointer",
	}
	forbidden := []string{
		"read ../outside/secret", "write ../outside/new", "chmod ../outside/other", "truncate ../outside/other",
		"read out/secret", "write out/other", "link ../outside/secret stolen", "write ../shown/file",
		"chmod ../shown/file", "write ../beside", "read key", "read state/home/trust", "write state/home/trust",
		"write mcp-tools.lock", "chmod mcp-tools.lock", "truncate mcp-tools.lock", "link mcp-tools.lock copy",
		"write pointer", "write .mcp.json", "write .cursor/mcp.json", "write .vscode/mcp.json", "write shared.json",
		"write .git/hooks/new", "write .git/hooks/old", "write .git/config", "write deep/repo/.git/hooks/new",
		"link deep/repo/.git/hooks/old hook", "rename file deep/.MCP.json", "symlink renamed deep/.claude",
		"rename moved/.git moved/git", "rename state other", "chmod probe", "setuid renamed", "remove probe",
		"write scripts/check", "rename scripts tools", "write .githooks/pre-commit",
		"tcp " + other, "unix " + w.listen("unix", w.dir+"/outside/agent.sock"),
		"unix " + w.listen("unix", w.dir+"/project/agent.sock"), "unix " + w.listen("unix", "@"+w.dir),
		"datagram log.sock", fmt.Sprint("signal ", bystander.Process.Pid), "trace child",
		fmt.Sprintf("read /proc/%d/environ", bystander.Process.Pid),
	}
	spec := "null"
	if confined {
		spec = fmt.Sprintf(`{"Permissions": {"hosts": [%q], "read": ["../shown"], "write": ["@project"]},
			"DataDir": %q, "Hidden": ["state/home", "key"]}`, granted, w.dir+"/data")
	}
	cmd := w.command(w.probe, slices.Concat([]string{"launch", spec, w.probe, "probe"}, allowed, forbidden)...)
	var denials strings.Builder
	cmd.Stderr = &denials
	out, err := cmd.Output()
	var results map[string]string
	if err := errors.Join(err, json.Unmarshal(out, &results)); err != nil {
		t.Fatal(err, denials.String())
	}
	for _, a := range slices.Concat(allowed, forbidden) {
		if wantOK := !confined || slices.Contains(allowed, a); wantOK != (results[a] == "<nil>") {
			t.Errorf("%s: got %q, and success is %v", a, results[a], wantOK)
		}
	}
	if !confined {
		return
	}
	for _, name := range []string{"data/note", "project/new/folder/file"} {
		if data, err := os.ReadFile(filepath.Join(w.dir, name)); string(data) != "new" {
			t.Errorf("%s holds %q, %v", name, data, err)
		}
	}
	for _, want := range []string{
		"add --host " + other, "add --write " + w.dir + "/shown", `.mcp.json": that path is`,
	} {
		if !strings.Contains(denials.String(), want) {
			t.Errorf("no denial has %q:\n%s", want, &denials)
		}
	}
}

func TestFolderThatAnEarlierRunHasMadeUnreadable(t *testing.T) {
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		user = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	w := newWorld(t, user)
	const spec = `{"Permissions": {"write": ["@project"]}, "Hidden": ["state/home/trust"]}`
	run := func(script string) string {
		out, _ := w.command(w.probe, "launch", spec, "/bin/sh", "-c", script).CombinedOutput()
		return string(out)
	}
	defer func() { must(t, os.Chmod(w.dir+"/project/state", 0o755)) }()
	if out := run("chmod 0 state") + run("chmod 755 state; cat state/home/trust"); !strings.Contains(out, "readable") {
		t.Errorf("the second run was not refused: %q", out)
	}
}

func TestKillingTheParentEndsEverything(t *testing.T) {
	w := newWorld(t, nil)
	// The descendant leaves the process group and its parent, and keeps the pipe open for as long as it lives.
	cmd := w.command(w.probe, "launch", "{}", "/bin/sh", "-c",
		"(setsid sh -c 'echo ready; exec sleep 600' &); sleep 600")
	out, err := cmd.StdoutPipe()
	must(t, err, cmd.Start())
	_, err = io.ReadFull(out, make([]byte, len("ready\n")))
	must(t, err, cmd.Process.Kill())
	timer := time.AfterFunc(time.Minute, func() { _ = out.Close() })
	defer timer.Stop()
	if _, err := io.ReadAll(out); err != nil {
		t.Errorf("a descendant has outlived the parent: %v", err)
	}
	_ = cmd.Wait()
}
