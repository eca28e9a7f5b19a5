package pgserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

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

// clusterVersion returns noCluster only if there is nothing to lose in the data folder.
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
		return 0, f.notOurs(err)
	case err != nil:
		return 0, err
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || major <= 0 {
		return 0, fmt.Errorf("%s holds %.20q, not a supported version; restore it from a backup", name, text)
	}
	return major, nil
}

func (f folder) notOurs(err error) error {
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
	p, err := s.host.startInitdb(tmp, log.file, "--username="+superuser, "--encoding=UTF8", "--locale=C", "--data-checksums")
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

// createDatabase runs on every start, since the owner can die between initdb and here.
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

// withPrefix stands in for a glob, which would misread a "[" or "*" in dir.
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
