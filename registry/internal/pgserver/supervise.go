package pgserver

import (
	"context"
	"time"
)

// The pause before a restart doubles from minBackoff to maxBackoff, and
// starts over once Postgres has stayed up for longer than maxBackoff.
const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// supervise keeps Postgres running until ctx ends, then shuts it down. It never
// gives up, because a full disk or a lack of memory can pass.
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

// restart returns a ready postmaster, or nil once ctx has ended, and the pause to use next.
func (s *Server) restart(ctx context.Context, cause error, backoff time.Duration) (*process, time.Duration) {
	for ctx.Err() == nil {
		s.log.Error("postgres is down; restarting it", "in", backoff, "cause", cause, "log", s.dir.logFile())
		if sleep(ctx, backoff) != nil {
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
