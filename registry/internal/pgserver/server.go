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
	"strings"
	"sync"

	"github.com/gofrs/flock"
	"github.com/jackc/pgx/v5/pgconn"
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

// Start runs Postgres on the cluster in o.Dir. The context bounds the start only.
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
		return s.dir.notOurs(err)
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

// RunningURL returns the connection string of the server that runs in dir, or "" if none answers there.
func RunningURL(ctx context.Context, dir string) string {
	service := filepath.ToSlash(folder(dir).serviceFile())
	url := "service=assay servicefile='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(service) + "'"
	if conn, err := pgconn.Connect(ctx, url); err != nil || conn.Close(ctx) != nil {
		return ""
	}
	return url
}
