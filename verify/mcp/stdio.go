package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// settle bounds the wait between the signs of one death: the closed pipes and the exit status.
const settle = time.Second

// Stdio is a [Transport] to a child process, with one message on each line.
type Stdio struct {
	*process
	log     tail
	logDone chan struct{}

	incoming chan Message
	writing  chan struct{} // a lock that can be given up on
	encoder  Encoder
	closing  chan struct{}
	shut     sync.Once
	done     chan struct{}
	err      error // set before done is closed
}

// Start starts a server. The caller must call [Stdio.Close].
func Start(c Command) (*Stdio, error) {
	p, err := startProcess(c)
	if err != nil {
		return nil, fmt.Errorf("cannot start the server: %w", err)
	}
	s := &Stdio{
		process: p, logDone: make(chan struct{}), incoming: make(chan Message),
		writing: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	go func() {
		defer close(s.logDone)
		if c.Stderr != nil {
			_, _ = io.Copy(io.MultiWriter(&s.log, c.Stderr), p.stderr)
		}
		// Also after the copy has failed: a server blocks on a pipe that nobody reads.
		_, _ = io.Copy(&s.log, p.stderr)
	}()
	go func() {
		defer close(s.done)
		s.err = s.read(c)
	}()
	go func() {
		// A detached descendant may hold stdout open long after the server has died.
		<-p.tree.Exited()
		if !within(s.done, settle) {
			closeAll(p.stdout)
		}
	}()
	return s, nil
}

// Stderr returns the end of what the server has written there.
func (s *Stdio) Stderr() string { return s.log.String() }

func (s *Stdio) read(c Command) error {
	lines := newLineReader(s.stdout, "\n", c.MaxMessageBytes)
	var idle flood
	for {
		line, readErr := lines.next()
		if _, ok := errors.AsType[*SizeError](readErr); ok {
			return readErr
		}
		m, err := Decode(line)
		if err == nil || claimsJSONRPC(line) {
			idle = flood{}
			if c.OnMessage != nil {
				c.OnMessage(m, err)
			} else if err == nil {
				select {
				case s.incoming <- m:
				case <-s.closing:
					return errClosed
				}
			} else if readErr == nil {
				// Otherwise the server died in mid-line, which is the better report.
				return err
			}
		} else if err := idle.add(len(line)); err != nil {
			return err
		} else if c.OnLog != nil && len(bytes.TrimSpace(line)) > 0 {
			c.OnLog(line)
		}
		if readErr != nil {
			return s.ended()
		}
	}
}

func (s *Stdio) ended() error {
	if !within(s.tree.Exited(), settle) {
		return &ExitError{State: "it closed its stdout"}
	}
	within(s.logDone, settle)
	return &ExitError{State: s.tree.State().String()}
}

// Send writes one line. A write that ctx abandons still completes, so lines never mix.
func (s *Stdio) Send(ctx context.Context, m Message) error {
	select {
	case s.writing <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	line, err := s.encoder.Line(m)
	if err != nil {
		<-s.writing
		return err
	}
	written := make(chan error, 1)
	go func() { written <- s.write(line) }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-written:
		return err
	}
}

// write releases the writing lock when the line is out.
func (s *Stdio) write(line []byte) error {
	_, err := s.stdin.Write(line)
	<-s.writing
	switch {
	case err == nil:
		return nil
	case within(s.done, 2*settle):
		// The exit status says more than "broken pipe".
		return s.err
	}
	return &ExitError{State: "it closed its stdin"}
}

// Receive returns the next message. A server's death is an [*ExitError].
func (s *Stdio) Receive(ctx context.Context) (Message, error) {
	select {
	case m := <-s.incoming:
		return m, nil
	case <-s.done:
		return Message{}, s.err
	case <-ctx.Done():
		return Message{}, context.Cause(ctx)
	}
}

// Close ends the server and all that it started.
func (s *Stdio) Close() {
	s.shut.Do(func() {
		close(s.closing)
		s.tree.Stop(func() { closeAll(s.stdin) })
		// Descendants share stderr, so its end shows that the signals have taken effect.
		within(s.logDone, settle)
		closeAll(s.stdout, s.stderr)
		within(s.done, settle)
	})
}

func within(done <-chan struct{}, d time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(d):
		return false
	}
}
