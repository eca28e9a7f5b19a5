package wire

import "context"

// Send writes one line. A write that ctx abandons still completes, so lines never mix.
func (s *Stdio) Send(ctx context.Context, m Message) error {
	select {
	case s.writing <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	written := make(chan error, 1)
	s.write(m, func(err error) { written <- err })
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-written:
		return err
	}
}

// Post is [Stdio.Send] for a caller that must not wait. It reports false, and writes nothing, if
// another line is still on its way. Otherwise it calls done, now or later.
func (s *Stdio) Post(m Message, done func(error)) bool {
	select {
	case s.writing <- struct{}{}:
		s.write(m, done)
		return true
	default:
		return false
	}
}

// write gives up the lock when the line is out. Only what the pipe does not take at once costs a goroutine.
func (s *Stdio) write(m Message, done func(error)) {
	line, err := s.encoder.Line(m)
	if err == nil {
		line = line[writeNow(s.stdin, line):]
	}
	if err != nil || len(line) == 0 {
		<-s.writing
		done(err)
		return
	}
	go func() {
		_, err := s.stdin.Write(line)
		switch <-s.writing; {
		case err == nil:
			done(nil)
		case within(s.done, 2*settle):
			// The exit status says more than "broken pipe".
			done(s.err)
		default:
			done(&ExitError{State: "it closed its stdin"})
		}
	}()
}
