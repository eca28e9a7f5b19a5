// Package pgserver runs a private Postgres for as long as its owner, the calling process, lives.
//
// [Start] finds or downloads the binaries, creates the cluster if there is none, and returns once
// [Server.URL] accepts connections. A commit survives the killing of the owner and of Postgres.
// Existing data is never re-initialised, and never upgraded to another major version either.
package pgserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/assay-mcp/assay/verify/await"
)

// Options configures [Start]. Only Dir is required.
type Options struct {
	Dir    string       // holds the cluster (Dir/data), the lock and the log; created 0700
	Bin    string       // folder with initdb and postgres; empty means search, then download
	Mirror string       // base URL for the download; empty means the upstream releases
	Log    *slog.Logger // may be nil
}

// A Server is a running Postgres. Its methods are safe for concurrent use.
type Server struct {
	dir  folder
	log  *slog.Logger
	host *host
	undo []func() error // what Start acquired, in order
	stop func() error
}

// Start runs Postgres on the cluster in o.Dir. The context limits only the start, not the life of the server.
func Start(ctx context.Context, o Options) (*Server, error) {
	if o.Dir == "" {
		return nil, errors.New("a private Postgres needs a data folder")
	}
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, "\r\n") { // postmaster.pid has the path as one of its lines
		return nil, fmt.Errorf("the data folder %q has a line break in its path; choose another", dir)
	}
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	s := &Server{dir: folder(dir), log: o.Log}
	p, err := s.open(ctx, o)
	if err != nil {
		return nil, errors.Join(err, s.release())
	}

	life, end := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error, 1)
	go func() { stopped <- s.supervise(life, p) }()
	s.stop = sync.OnceValue(func() error {
		end()
		return errors.Join(<-stopped, s.release())
	})
	return s, nil
}

// URL returns a pgx connection string for the database, which is UTF-8 with C collation.
// It stays valid until [Server.Stop], also across a restart of Postgres.
func (s *Server) URL() string { return s.host.endpoint.url(database, s.dir.serviceFile()) }

// Stop disconnects clients and shuts Postgres down cleanly. Later calls return the first result.
func (s *Server) Stop() error { return s.stop() }

func (s *Server) open(ctx context.Context, o Options) (*process, error) {
	if err := s.lock(); err != nil {
		return nil, err
	}
	major, err := s.dir.clusterVersion()
	if err != nil {
		return nil, err
	}
	inst, err := locate(ctx, o, major)
	if err != nil {
		return nil, err
	}
	if inst.release != nil {
		s.undo = append(s.undo, inst.release)
	}
	if s.host, err = newHost(ctx, s.dir, inst, s.log); err != nil {
		return nil, err
	}
	s.undo = append(s.undo, s.host.close)
	if err := s.host.endpoint.writeService(s.dir.serviceFile()); err != nil {
		return nil, err
	}
	s.undo = append(s.undo, func() error { return removeFile(s.dir.serviceFile()) })

	if major == noCluster {
		if err := s.createCluster(ctx); err != nil {
			return nil, err
		}
	}
	p, err := s.launch(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.createDatabase(ctx); err != nil {
		s.abort(p)
		return nil, err
	}
	s.log.Debug("postgres is ready", "version", inst.major, "bin", inst.bin, "data", s.dir.data())
	return p, nil
}

func (s *Server) lock() error {
	if err := os.MkdirAll(string(s.dir), 0o700); err != nil {
		return err
	}
	lock := flock.New(s.dir.lockFile())
	locked, err := lock.TryLock()
	if errors.Is(err, fs.ErrPermission) {
		return s.dir.explainOwner(err)
	} else if err != nil {
		return fmt.Errorf("locking the data folder: %w", err)
	}
	if !locked {
		return fmt.Errorf("%s is in use by another assay process; stop it, or choose another folder", s.dir)
	}
	s.undo = append(s.undo, lock.Unlock)
	return nil
}

func (s *Server) release() (err error) {
	for i := len(s.undo) - 1; i >= 0; i-- {
		err = errors.Join(err, s.undo[i]())
	}
	return err
}

// RunningURL returns the connection string of the server that runs in dir, or "" if there is none.
// A server that hangs counts as running, so that the caller reports it as one that does not answer.
func RunningURL(ctx context.Context, dir string) string {
	service := filepath.ToSlash(folder(dir).serviceFile())
	url := "service=assay servicefile='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(service) + "'"
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err == nil {
		_ = conn.Close(ctx)
	} else if ctx.Err() == nil {
		return ""
	}
	return url
}

// The pause before a restart doubles from minBackoff to maxBackoff, and
// starts over once Postgres has stayed up for longer than maxBackoff.
const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// supervise keeps Postgres running until ctx ends, then shuts it down. It never
// gives up, because a full disk or a lack of memory may be temporary.
func (s *Server) supervise(ctx context.Context, p *process) error {
	for backoff := minBackoff; p != nil; {
		since := time.Now()
		select {
		case <-ctx.Done():
			return s.shutdown(p)
		case <-p.done:
		}
		if time.Since(since) > maxBackoff {
			backoff = minBackoff
		}
		p, backoff = s.restart(ctx, p.err, backoff)
	}
	return nil
}

// restart returns a ready postmaster, or nil once ctx has ended. It also returns the next pause to use.
func (s *Server) restart(ctx context.Context, cause error, backoff time.Duration) (*process, time.Duration) {
	for ctx.Err() == nil {
		s.log.Error("postgres is down; restarting it", "in", backoff, "cause", cause, "log", s.dir.logFile())
		if !await.Sleep(ctx, backoff) {
			break
		}
		backoff = min(2*backoff, maxBackoff)
		p, err := s.launch(ctx)
		if err == nil {
			s.log.Info("postgres is back")
			return p, backoff
		}
		cause = err
	}
	return nil, backoff
}

const (
	superuser = "assay"
	database  = "assay"

	noCluster  = 0       // the version of a cluster that does not exist yet
	initPrefix = "init-" // names a cluster that initdb has not finished
)

// A folder is the absolute form of [Options.Dir].
type folder string

func (f folder) join(name string) string { return filepath.Join(string(f), name) }
func (f folder) data() string            { return f.join("data") }
func (f folder) lockFile() string        { return f.join("lock") }
func (f folder) logFile() string         { return f.join("postgres.log") }
func (f folder) serviceFile() string     { return f.join("pg_service.conf") }
func (f folder) pidFile() string         { return filepath.Join(f.data(), "postmaster.pid") }

// clusterVersion returns the major version of the data. It returns noCluster only if the data folder is empty.
func (f folder) clusterVersion() (int, error) {
	name := filepath.Join(f.data(), "PG_VERSION")
	text, err := os.ReadFile(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if entries, _ := os.ReadDir(f.data()); len(entries) > 0 {
			return 0, fmt.Errorf("%s has files but no PG_VERSION; restore it from a backup, or move it away", f.data())
		}
		return noCluster, nil
	case errors.Is(err, fs.ErrPermission):
		return 0, f.explainOwner(err)
	case err != nil:
		return 0, err
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || major <= 0 {
		return 0, fmt.Errorf("%s holds %.20q, not a supported version; restore it from a backup", name, text)
	}
	return major, nil
}

func (f folder) explainOwner(err error) error {
	return fmt.Errorf("%w; run as the owner of %s, or take it over with chown -R", err, f)
}

// createCluster runs initdb beside the data folder and renames the result. A crash
// before the rename leaves a folder that nothing reads and the next attempt removes.
func (s *Server) createCluster(ctx context.Context) error {
	for _, stale := range withPrefix(string(s.dir), initPrefix) {
		_ = os.RemoveAll(stale) // a killed initdb's child may still be writing there
	}
	tmp, err := os.MkdirTemp(string(s.dir), initPrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(tmp) }()

	log, err := openLog(s.dir.logFile())
	if err != nil {
		return err
	}
	defer log.close()
	s.log.Debug("creating a postgres cluster", "data", s.dir.data())
	p, err := s.host.startInitdb(tmp, log.file,
		"--username="+superuser, "--encoding=UTF8", "--locale=C", "--data-checksums")
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		p.kill()
		return fmt.Errorf("creating the Postgres cluster: %w", context.Cause(ctx))
	case <-p.done:
	}
	if p.err != nil {
		return log.explain("initdb failed", p.err)
	}
	// Remove succeeds only on an empty folder, which Rename would not replace.
	if err := removeFile(s.dir.data()); err != nil {
		return err
	}
	if err := os.Rename(tmp, s.dir.data()); err != nil {
		return err
	}
	return errors.Join(syncFolder(string(s.dir)), syncFolder(filepath.Dir(string(s.dir))))
}

// createDatabase runs on every start, because the owner can die between initdb and this step.
func (s *Server) createDatabase(ctx context.Context) error {
	conn, err := pgconn.Connect(ctx, s.host.endpoint.url("postgres", s.dir.serviceFile()))
	if err != nil {
		return fmt.Errorf("connecting to the cluster in %s: %w", s.dir.data(), err)
	}
	defer func() { _ = conn.Close(ctx) }()
	found := conn.ExecParams(ctx, "SELECT FROM pg_database WHERE datname = '"+database+"'", nil, nil, nil, nil).Read()
	if err = found.Err; err == nil && len(found.Rows) == 0 {
		err = conn.Exec(ctx, "CREATE DATABASE "+database).Close()
	}
	if err != nil {
		return fmt.Errorf("creating the database: %w", err)
	}
	return nil
}

// withPrefix lists the paths in dir whose names have the prefix. A glob would misread a "[" or "*" in dir.
func withPrefix(dir, prefix string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}

func removeFile(name string) error {
	if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
