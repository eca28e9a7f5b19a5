package pgserver

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// scratch outlives single tests, and every user may pass through it.
var scratch string

func TestMain(m *testing.M) {
	if dir := os.Getenv("OWNER_DIR"); dir != "" {
		exitOn(own(Options{Dir: dir, Bin: os.Getenv("OWNER_BIN"), Mirror: os.Getenv("OWNER_MIRROR")}))
		return
	}
	var err error
	scratch, err = os.MkdirTemp("", "pgserver-test-")
	exitOn(err)
	exitOn(os.Chmod(scratch, 0o711))
	m.Run()
	exitOn(os.RemoveAll(scratch))
}

func exitOn(err error) {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// own is the test binary's second role: an owner that prints its URL and drains until its input ends.
func own(o Options) error {
	searchPath = func() [][]string { return nil }
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() { fmt.Println(<-interrupts) }()
	s, err := Start(context.Background(), o)
	if err != nil {
		return err
	}
	fmt.Println(s.URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
	return s.Stop()
}

type owner struct {
	cmd *exec.Cmd
	in  io.Closer
	out *bufio.Reader
	url string
}

func ownerCommand(t *testing.T, o Options, argv ...string) *exec.Cmd {
	if argv == nil {
		argv = []string{self(t)}
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "OWNER_DIR="+o.Dir, "OWNER_BIN="+o.Bin, "OWNER_MIRROR="+o.Mirror)
	return cmd
}

func self(t *testing.T) string {
	path, err := os.Executable()
	check(t, err)
	return path
}

func spawnOwner(t *testing.T, cmd *exec.Cmd) *owner {
	t.Helper()
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	cmd.Stderr = os.Stderr
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	return &owner{cmd: cmd, in: in, out: bufio.NewReader(out)}
}

func startOwner(t *testing.T, cmd *exec.Cmd) *owner {
	t.Helper()
	o := spawnOwner(t, cmd)
	line, _ := o.out.ReadString('\n')
	if o.url = strings.TrimSpace(line); !strings.HasPrefix(o.url, "postgres://") {
		rest, _ := io.ReadAll(o.out)
		t.Fatalf("the owner did not start: %s%s", line, rest)
	}
	return o
}

func (o *owner) stop(t *testing.T) {
	t.Helper()
	check(t, o.in.Close())
	rest, _ := io.ReadAll(o.out)
	if err := o.cmd.Wait(); err != nil {
		t.Fatalf("the owner failed: %v: %s", err, rest)
	}
}

var findOnce = sync.OnceValues(func() (installation, bool) { return findInstalled(context.Background(), noCluster) })

// installed gives every test a Bin to name, so that none falls back to the real download.
func installed(t *testing.T) installation {
	t.Helper()
	inst, ok := findOnce()
	if !ok && os.Getenv("CI") == "true" {
		t.Fatal("Postgres is not installed, and CI must not skip its tests")
	} else if !ok {
		t.Skip("Postgres is not installed")
	}
	return inst
}

var template = sync.OnceValues(func() (string, error) {
	inst, _ := findOnce()
	dir := filepath.Join(scratch, "template")
	s, err := Start(context.Background(), Options{Dir: dir, Bin: inst.bin})
	if err != nil {
		return "", err
	}
	return dir, s.Stop()
})

// existing returns options for a ready-made cluster, which saves a run of initdb.
func existing(t *testing.T) Options {
	t.Helper()
	o := Options{Dir: filepath.Join(t.TempDir(), "pg"), Bin: installed(t).bin}
	src, err := template()
	check(t, err)
	check(t, os.CopyFS(o.Dir, os.DirFS(src)))
	return o
}

func start(t *testing.T, o Options) *Server {
	t.Helper()
	s, err := Start(t.Context(), o)
	check(t, err)
	t.Cleanup(func() { check(t, s.Stop()) })
	return s
}

func refused(t *testing.T, o Options, wants ...string) {
	t.Helper()
	s, err := Start(t.Context(), o)
	if err == nil {
		t.Fatalf("Start succeeded (Stop: %v), want an error with %q", s.Stop(), wants)
	}
	contains(t, err.Error(), wants...)
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want it to contain %q", got, want)
		}
	}
}

// try runs sql on a new connection and returns the last value in its results.
func try(ctx context.Context, url, sql string) (value string, err error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	for _, result := range results {
		for _, row := range result.Rows {
			value = string(row[0])
		}
	}
	return value, err
}

func query(t *testing.T, url, sql, want string) {
	t.Helper()
	if got, err := try(t.Context(), url, sql); err != nil || got != want {
		t.Fatalf("%s: got %q, %v; want %q", sql, got, err, want)
	}
}

const (
	commitNote = "CREATE TABLE notes AS SELECT 'kept' AS note"
	readNote   = "SELECT note FROM notes"
)

// eventually has no deadline of its own: on a slow machine, only go test's timeout fails it.
func eventually(done func() bool) {
	for !done() {
		time.Sleep(pollInterval)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("starts or downloads Postgres")
	}
}
