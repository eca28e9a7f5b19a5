package pgserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/diff"
)

const (
	pollInterval = 10 * time.Millisecond
	dialTimeout  = time.Second
	fastTimeout  = time.Minute      // for the checkpoint of a clean shutdown
	abortTimeout = 10 * time.Second // Postgres itself kills stuck backends after five seconds
)

// A stopMode is one of Postgres's shutdown modes, by its name in pg_ctl.
type stopMode string

const (
	fast      stopMode = "fast"      // roll back, checkpoint, exit
	immediate stopMode = "immediate" // exit; the next start replays the write-ahead log
)

// durabilitySettings go on the command line, where neither postgresql.conf nor ALTER SYSTEM can override them.
var durabilitySettings = []string{"-c", "fsync=on", "-c", "synchronous_commit=on", "-c", "full_page_writes=on"}

// launch starts the postmaster and waits until it is ready. Only ctx limits the wait, because
// the time for recovery depends on the length of the write-ahead log.
func (s *Server) launch(ctx context.Context) (*process, error) {
	log, err := openLog(s.dir.logFile())
	if err != nil {
		return nil, err
	}
	defer log.close()
	p, err := s.host.startPostmaster(ctx, log, durabilitySettings...)
	if err != nil {
		return nil, err
	}
	for {
		if pm := readPostmaster(s.dir); pm.pid == p.Pid && pm.ready {
			return p, nil
		}
		select {
		case <-p.done:
			return nil, log.explain("Postgres did not start", p.err)
		case <-ctx.Done():
			s.abort(p)
			return nil, log.explain("Postgres was not ready", context.Cause(ctx))
		case <-time.After(pollInterval):
		}
	}
}

func (s *Server) shutdown(p *process) error {
	s.host.signal(p.Process, fast)
	if !await.Closed(p.done, fastTimeout) {
		s.abort(p)
		return fmt.Errorf("shutting down Postgres took over %v; the next start recovers the data", fastTimeout)
	}
	if p.err != nil {
		return fmt.Errorf("shutting down Postgres: %w; see %s", p.err, s.dir.logFile())
	}
	return nil
}

func (s *Server) abort(p *process) {
	s.host.signal(p.Process, immediate)
	if !await.Closed(p.done, abortTimeout) {
		p.kill()
	}
}

// A postmaster is the content of postmaster.pid. The process may have exited long ago.
// If the folder is a copy, the process may be alive and serving the original.
type postmaster struct {
	pid       int
	data      string
	port      string
	socketDir string
	ready     bool
}

// readPostmaster returns the zero value for a missing or half-written file.
func readPostmaster(dir folder) postmaster {
	text, _ := os.ReadFile(dir.pidFile())
	lines := strings.Split(strings.ReplaceAll(string(text), "\r", ""), "\n")
	if len(lines) < 8 {
		return postmaster{}
	}
	pid, err := strconv.Atoi(lines[0])
	if err != nil || pid <= 0 {
		return postmaster{}
	}
	ready := strings.TrimSpace(lines[7]) == "ready"
	return postmaster{pid: pid, data: lines[1], port: lines[3], socketDir: lines[4], ready: ready}
}

// serves reports whether pm is alive on this very folder and not on the original of a copy.
// It asks the socket, not the process table, where a zombie or a reused pid looks alive.
func (pm postmaster) serves(dir folder) bool {
	theirs, err := os.Stat(pm.data)
	if err != nil {
		return false
	}
	ours, err := os.Stat(dir.data())
	if err != nil || !os.SameFile(theirs, ours) {
		return false
	}
	if pm.socketDir == "" {
		return socketAnswers("tcp", net.JoinHostPort(loopback, pm.port))
	}
	return socketAnswers("unix", filepath.Join(pm.socketDir, socketName(pm.port)))
}

func socketAnswers(network, address string) bool {
	conn, err := net.DialTimeout(network, address, dialTimeout)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// A process is an initdb or a postmaster that something is waiting for.
type process struct {
	*os.Process
	done chan struct{}
	err  error // how it ended; valid once done is closed
}

func spawn(cmd *exec.Cmd) (*process, error) {
	p := &process{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that forked ends, and Go ends
		// a thread whose goroutine exits while locked to it. The lock keeps others off this thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		p.Process = cmd.Process
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *process) kill() {
	_ = p.Kill() // fails only if it has exited
	<-p.done
}

// environment has only the variables that Postgres needs, so that it gets no PG* settings and no secrets.
func environment() []string {
	env := []string{"LC_ALL=C", "TZ=UTC"}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT", "COMSPEC", "TEMP"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

const (
	maxLogSize   = 16 << 20 // a larger log is renamed when Postgres next starts
	maxTailBytes = 4096
	maxTailLines = 4
)

var fatalLine = regexp.MustCompile(`(FATAL|PANIC|initdb: error):`)

// A logFile takes the output of one run. It is a file and not a pipe, so that
// Postgres never waits for its owner, and its last messages are kept if the owner dies.
type logFile struct {
	file  *os.File
	start int64 // where this run's output begins
}

func openLog(name string) (*logFile, error) {
	if info, err := os.Stat(name); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(name, name+".1") // a long log is no reason not to start
	}
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	l := &logFile{file: file}
	l.start = l.size()
	return l, nil
}

func (l *logFile) close() { _ = l.file.Close() }

func (l *logFile) size() int64 {
	info, err := l.file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// explain adds this run's last lines to cause, which alone is only an exit status.
// Invisible characters are spelled out, because the log quotes clients' data.
func (l *logFile) explain(what string, cause error) error {
	text, _ := io.ReadAll(io.NewSectionReader(l.file, max(l.start, l.size()-maxTailBytes), maxTailBytes))
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	// The cause is often followed by a statement or by messages about the shutdown.
	first := slices.IndexFunc(lines, fatalLine.MatchString)
	if first < 0 || first > len(lines)-maxTailLines {
		first = max(0, len(lines)-maxTailLines)
	}
	var tail strings.Builder
	for _, line := range lines[first:min(first+maxTailLines, len(lines))] {
		tail.WriteString("\n  " + diff.Visible(line))
	}
	if cause == nil {
		return fmt.Errorf("%s; see %s%s", what, l.file.Name(), &tail)
	}
	return fmt.Errorf("%s (%w); see %s%s", what, cause, l.file.Name(), &tail)
}

const loopback = "127.0.0.1"

// An endpoint is where Postgres listens: host is a socket's folder or, on Windows, loopback.
type endpoint struct {
	host, port, password string
}

func socketName(port string) string { return ".s.PGSQL." + port }

// overrides cancel the environment variables from which pgx fills in what a URL leaves out.
// Each is added only if its variable is set, so that psql also accepts the usual URL.
var overrides = []struct{ variable, key, value string }{
	{"PGAPPNAME", "application_name", ""},
	{"PGCHANNELBINDING", "channel_binding", "prefer"},
	{"PGCONNECT_TIMEOUT", "connect_timeout", "0"},
	{"PGMAXPROTOCOLVERSION", "max_protocol_version", "3.0"},
	{"PGMINPROTOCOLVERSION", "min_protocol_version", "3.0"},
	{"PGOPTIONS", "options", ""},
	{"PGREQUIREAUTH", "require_auth", ""},
	{"PGSSLCERTMODE", "sslcertmode", "disable"},
	{"PGSSLNEGOTIATION", "sslnegotiation", "postgres"},
	{"PGSSLROOTCERT", "sslrootcert", ""},
	{"PGTARGETSESSIONATTRS", "target_session_attrs", "any"},
	{"PGTZ", "timezone", "UTC"},
}

func (e endpoint) url(dbname, serviceFile string) string {
	query := url.Values{"host": {e.host}, "port": {e.port}, "sslmode": {"disable"}}
	for _, o := range overrides {
		if _, set := os.LookupEnv(o.variable); set {
			query.Set(o.key, o.value)
		}
	}
	// A service cannot be switched off, only replaced by another.
	if os.Getenv("PGSERVICE") != "" {
		query.Set("service", database)
		query.Set("servicefile", serviceFile)
	}
	u := url.URL{Scheme: "postgres", User: url.User(superuser), Path: "/" + dbname}
	if e.password != "" {
		u.User = url.UserPassword(superuser, e.password)
	}
	// Postgres URLs do not read "+" as a space.
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

// writeService writes a libpq service file, with which psql and pg_dump find the server.
func (e endpoint) writeService(name string) error {
	text := fmt.Sprintf("[%s]\nhost=%s\nport=%s\nuser=%s\ndbname=%s\n", database, e.host, e.port, superuser, database)
	if e.password != "" {
		text += "password=" + e.password + "\n"
	}
	// A copied folder brings the original's file, with any owner and mode.
	if err := removeFile(name); err != nil {
		return err
	}
	return os.WriteFile(name, []byte(text), 0o600)
}
