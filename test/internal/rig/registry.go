package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing"
)

// A Registry is a running "assay serve".
type Registry struct {
	URL         string `json:"url"`
	Fingerprint string `json:"fingerprint"`
	Data        string `json:"data"`
	// Token is the admin's.
	Token string `json:"-"`

	cmd *exec.Cmd
	log bytes.Buffer
}

// Serve starts a registry on a free port of the loopback interface, and returns when it is up.
func Serve(data string, args ...string) (*Registry, error) { return ServeWith(nil, data, args...) }

// ServeWith is [Serve] with more environment variables.
func ServeWith(env []string, data string, args ...string) (*Registry, error) {
	if err := DependOnSources(); err != nil {
		return nil, err
	}
	r := &Registry{
		cmd: exec.Command(
			"assay",
			append([]string{"serve", "--json", "--home", data, "--data", data, "--listen", "127.0.0.1:0"}, args...)...),
	}
	r.cmd.Env, r.cmd.Stderr = append(os.Environ(), env...), &r.log
	stdout, err := r.cmd.StdoutPipe()
	if err == nil {
		err = r.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	if json.NewDecoder(stdout).Decode(r) != nil {
		err := r.cmd.Wait()
		return nil, fmt.Errorf("assay serve: %w: %s", err, &r.log)
	}
	token, err := os.ReadFile(filepath.Join(data, "admin.token"))
	r.Token = strings.TrimSpace(string(token))
	return r, err
}

// Stop ends the registry as an operator would. It may be called again.
func (r *Registry) Stop() {
	if r.cmd.Process.Signal(os.Interrupt) != nil {
		_ = r.cmd.Process.Kill()
	}
	_ = r.cmd.Wait()
}

// Log stops the registry, and returns what it has logged.
func (r *Registry) Log() string {
	r.Stop()
	return r.log.String()
}

// PID returns the id of the registry's process.
func (r *Registry) PID() int { return r.cmd.Process.Pid }

// Kill ends the registry at once.
func (r *Registry) Kill() {
	_ = r.cmd.Process.Kill()
	_ = r.cmd.Wait()
}

// NewRegistry starts a registry for the length of a test.
func NewRegistry(t testing.TB, args ...string) *Registry {
	t.Helper()
	return Restart(t, t.TempDir(), args...)
}

// Restart starts a registry on a data folder, for the rest of a test.
func Restart(t testing.TB, data string, args ...string) *Registry {
	t.Helper()
	Slow(t)
	r, err := Serve(data, args...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Stop)
	return r
}

// WriteKey writes PREFIX.key and PREFIX.pub. The key is not encrypted, which saves a second at each use.
func WriteKey(prefix string) error {
	key, err := signing.GenerateKey()
	if err != nil {
		return err
	}
	private, err := key.PKCS8()
	if err != nil {
		return err
	}
	if err := os.WriteFile(prefix+".key", private, 0o600); err != nil {
		return err
	}
	return os.WriteFile(prefix+".pub", key.Identity().PEM(), 0o644)
}

// Use points the user at a registry, as its admin.
func (u *User) Use(r *Registry) {
	u.Env = append(u.Env, "ASSAY_REGISTRY="+r.URL, "ASSAY_TOKEN="+r.Token)
}

// NewAdmin returns a user who trusts the registry, is its admin, and has acme.key,
// which may publish in com.acme.
func NewAdmin(t testing.TB, r *Registry) *User {
	t.Helper()
	u := NewUser(t)
	u.Use(r)
	if err := WriteKey(filepath.Join(u.Dir, "acme")); err != nil {
		t.Fatal(err)
	}
	u.Assay("publisher", "add", "acme", "--key", "acme.pub", "--namespace", "com.acme")
	u.Assay("trust", "add", filepath.Join(r.Data, "trust.json"))
	return u
}

// Release captures a server into manifest.json, publishes that and approves it.
// The launch is "--" and a command, or "--url" and a URL, or "--from" and a file.
func (u *User) Release(name, version string, launch ...string) {
	u.T.Helper()
	u.Assay(append([]string{"capture", "--name", name, "--version", version, "-o", "manifest.json"}, launch...)...)
	u.Assay("publish", "manifest.json", "--key", "acme.key")
	u.Assay("review", "approve", name+"@"+version, "--waive", "test data")
}
