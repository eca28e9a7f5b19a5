package pgserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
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

// durable goes on the command line, where neither postgresql.conf nor ALTER SYSTEM overrides it.
var durable = []string{"-c", "fsync=on", "-c", "synchronous_commit=on", "-c", "full_page_writes=on"}

// launch starts the postmaster and waits for it. Only ctx bounds the wait, since
// recovery takes as long as the write-ahead log is long.
func (s *Server) launch(ctx context.Context) (*process, error) {
	log, err := openLog(s.dir.logFile())
	if err != nil {
		return nil, err
	}
	defer log.close()
	p, err := s.host.startPostmaster(ctx, log, durable...)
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
	if !p.exitsWithin(fastTimeout) {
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
	if !p.exitsWithin(abortTimeout) {
		p.kill()
	}
}

// A postmaster is what postmaster.pid says. The process may be long dead, or,
// if the folder is a copy, alive and serving the original.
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
	return postmaster{pid: pid, data: lines[1], port: lines[3], socketDir: lines[4], ready: strings.TrimSpace(lines[7]) == "ready"}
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
