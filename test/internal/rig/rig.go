// Package rig runs the real binary for end-to-end tests, as a user would.
//
// A TestMain calls [Main]. A test then starts a registry with [NewRegistry], and runs commands as a [User].
package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Bin is the folder that holds assay and fakeserver, once [Main] has built them.
var Bin string

// Root returns the repository's root.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Main builds the programs, puts them first on PATH and runs the tests.
func Main(m *testing.M) (status int) {
	var err error
	if Bin, err = os.MkdirTemp("", "assay-bin-"); err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(Bin)
	build := exec.Command(
		"go",
		"build",
		"-o",
		Bin+string(filepath.Separator),
		"./cmd/assay",
		"./test/internal/fakeserver",
	)
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Printf("%s%v\n", out, err)
		return 1
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(
			pair,
			"=",
		); strings.HasPrefix(name, "ASSAY_") &&
			!strings.HasPrefix(name, "ASSAY_POSTGRES_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("PATH", Bin+string(filepath.ListSeparator)+os.Getenv("PATH"))
	return m.Run()
}

// Missing skips a test on a user's machine, and fails it in CI.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing", what)
	}
	t.Skipf("%s is missing; .ci/run shows how to get it", what)
}

// Slow skips a test under "go test -short". Everything here that needs a registry, an outside program
// or real data calls it.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test is slow")
	}
}

// Tool returns the path of an outside program.
func Tool(t testing.TB, name string) string {
	t.Helper()
	Slow(t)
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// NPM returns the path of a program of the packages in test/npm.
func NPM(t testing.TB, name string) string {
	t.Helper()
	Tool(t, "node")
	return existing(t, filepath.Join(Root(), "test", "npm", "node_modules", ".bin", name))
}

// Shared returns a path in the folder of real data that lies beside the repository.
func Shared(t testing.TB, name string) string {
	t.Helper()
	return existing(t, filepath.Join(Root(), "..", "shared", name))
}

func existing(t testing.TB, path string) string {
	t.Helper()
	Slow(t)
	if _, err := os.Stat(path); err != nil {
		Missing(t, path)
	}
	return path
}

// A User has a working folder, an ASSAY_HOME and an environment of their own.
type User struct {
	T   testing.TB
	Dir string
	Env []string
}

// NewUser returns a user who trusts no registry.
func NewUser(t testing.TB) *User {
	if err := DependOnSources(); err != nil {
		t.Fatal(err)
	}
	return &User{T: t, Dir: t.TempDir(), Env: append(os.Environ(), "ASSAY_HOME="+t.TempDir())}
}

// Output is what a program has printed, and its exit status.
type Output struct {
	Stdout, Stderr string
	Status         int
}

// Command returns a program that is set up to run as this user.
func (u *User) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = u.Dir, u.Env
	return cmd
}

// Try runs a program, whatever its exit status.
func (u *User) Try(program string, args ...string) Output {
	u.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		u.T.Errorf("%s: %v", program, err)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Exits runs a program, and requires that exit status.
func (u *User) Exits(status int, program string, args ...string) Output {
	u.T.Helper()
	out := u.Try(program, args...)
	if out.Status != status {
		u.T.Fatalf("%s %q exits with %d, want %d\n%s%s", program, args, out.Status, status, out.Stdout, out.Stderr)
	}
	return out
}

// Assay runs assay, and requires success.
func (u *User) Assay(args ...string) Output {
	u.T.Helper()
	return u.Exits(0, "assay", args...)
}

// Write writes a file in the user's folder.
func (u *User) Write(name, content string) {
	u.T.Helper()
	if err := os.WriteFile(filepath.Join(u.Dir, name), []byte(content), 0o644); err != nil {
		u.T.Fatal(err)
	}
}

// Read reads a file in the user's folder.
func (u *User) Read(name string) string {
	u.T.Helper()
	data, err := os.ReadFile(filepath.Join(u.Dir, name))
	if err != nil {
		u.T.Fatal(err)
	}
	return string(data)
}
