package rig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// FreeAddress returns a loopback address on which nothing listens just now.
func FreeAddress(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

// Eventually waits for something that happens after a commit. The limit only ends a test that would hang.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// A Service is an outside program on loopback, which a test can stop and start again.
type Service struct {
	Address string

	t       testing.TB
	command func() *exec.Cmd
	ready   func() bool
	running *exec.Cmd
	// stopSignal is SIGQUIT unless it is set.
	stopSignal syscall.Signal
}

// Start returns once the service answers.
func (s *Service) Start() {
	s.t.Helper()
	s.running = s.command()
	if err := s.running.Start(); err != nil {
		s.t.Fatal(err)
	}
	Eventually(s.t, s.running.Path+" answers", s.ready)
}

// PID returns the id of the service's process.
func (s *Service) PID() int { return s.running.Process.Pid }

// Stop ends the service at once, together with its children.
func (s *Service) Stop() {
	_ = s.running.Process.Signal(cmp.Or(s.stopSignal, syscall.SIGQUIT))
	_ = s.running.Wait()
}

// DockerRegistry starts Debian's OCI registry, which has no referrers API.
func DockerRegistry(t testing.TB, env ...string) *Service {
	t.Helper()
	program, dir := Tool(t, "docker-registry"), t.TempDir()
	s := &Service{t: t, Address: FreeAddress(t)}
	config := filepath.Join(dir, "config.yml")
	if err := os.WriteFile(
		config,
		fmt.Appendf(
			nil,
			"version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n",
			dir,
			s.Address,
		),
		0o600,
	); err != nil {
		t.Fatal(err)
	}
	s.command = func() *exec.Cmd {
		cmd := exec.Command(program, "serve", config)
		cmd.Env = append(os.Environ(), env...)
		return cmd
	}
	s.ready = s.listens
	s.Start()
	t.Cleanup(s.Stop)
	return s
}

func (s *Service) listens() bool {
	conn, err := net.Dial("tcp", s.Address)
	return err == nil && conn.Close() == nil
}

// PgBouncer starts Debian's pooler in front of a Postgres. It lends its connections in turn, each for one transaction,
// so anything that a client leaves in a session soon meets another client.
func PgBouncer(t testing.TB, postgres *Service, user, password string) *Service {
	t.Helper()
	program, dir := Tool(t, "pgbouncer"), t.TempDir()
	s := &Service{t: t, Address: FreeAddress(t), stopSignal: syscall.SIGKILL}
	_, port, _ := net.SplitHostPort(s.Address)
	_, postgresPort, _ := net.SplitHostPort(postgres.Address)
	config, users := filepath.Join(dir, "pgbouncer.ini"), filepath.Join(dir, "users")
	settings := fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = md5
auth_file = %s
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
`, postgresPort, port, users)
	err := cmp.Or(
		os.WriteFile(config, settings, 0o600),
		os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", user, password), 0o600),
	)
	if err != nil {
		t.Fatal(err)
	}
	args := []string{config}
	if os.Geteuid() == 0 {
		args = []string{"--user", "nobody", config}
	}
	s.command = func() *exec.Cmd { return exec.Command(program, args...) }
	s.ready = s.listens
	s.Start()
	t.Cleanup(s.Stop)
	return s
}

// Postgres starts an installed Postgres with a password, as a container would. It returns the database's URL without
// the password.
func Postgres(t testing.TB, user, password string) (*Service, string) {
	t.Helper()
	Slow(t)
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(found) == 0 {
		Missing(t, "Debian's Postgres")
	}
	bin := found[len(found)-1]
	dir, err := os.MkdirTemp("/tmp", "assay-pg-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if err := cmp.Or(
		os.WriteFile(filepath.Join(dir, "password"), []byte(password), 0o644),
		os.Chmod(dir, 0o777),
	); err != nil {
		t.Fatal(err)
	}
	run := func(program string, args ...string) *exec.Cmd {
		args = append([]string{filepath.Join(bin, program), "-D", "data"}, args...)
		if os.Geteuid() == 0 {
			args = append([]string{Tool(t, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"}, args...)
		}
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, []string{"LC_ALL=C.UTF-8"}
		return cmd
	}
	if out, err := run(
		"initdb",
		"--no-sync",
		"--auth=scram-sha-256",
		"--username",
		user,
		"--pwfile=password",
	).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s := &Service{t: t, Address: FreeAddress(t)}
	_, port, _ := net.SplitHostPort(s.Address)
	execute := func(statement string) bool {
		conn, err := pgx.Connect(
			t.Context(),
			fmt.Sprintf("postgres://%s:%s@%s/postgres?sslmode=disable", user, password, s.Address),
		)
		if err == nil {
			_, err = conn.Exec(t.Context(), statement)
			err = cmp.Or(err, conn.Close(t.Context()))
		}
		return err == nil
	}
	s.command = func() *exec.Cmd { return run("postgres", "-h", "127.0.0.1", "-p", port, "-k", "") }
	s.ready = func() bool { return execute("SELECT") }
	s.Start()
	t.Cleanup(s.Stop)
	if !execute("CREATE DATABASE " + user) {
		t.Fatal("cannot make the database")
	}
	return s, fmt.Sprintf("postgres://%s@%s/%[1]s?sslmode=disable", user, s.Address)
}
