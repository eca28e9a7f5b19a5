package guard

import (
	"context"
	"io"

	"github.com/assay-mcp/assay/verify/mcp"
)

// Refuse answers each request with the reason why there is no guard, until in or ctx ends.
// A client that only saw the process exit would show a person nothing.
func Refuse(ctx context.Context, in io.Reader, out io.Writer, reason error) {
	p := &pipe{out: out}
	p.gone, p.quit = context.WithCancel(ctx)
	go func() {
		read(in, defaultMessageBytes, p.write, func(m mcp.Message) {
			if m.IsRequest() {
				p.write(replyTo(m.ID, reason).Message)
			}
		})
		p.quit()
	}()
	<-p.gone.Done()
}

func read(in io.Reader, limit int, out outlet, take func(mcp.Message)) {
	for m, err := range mcp.ReadMessages(in, limit) {
		if err != nil {
			out(replyTo(m.ID, asFailure(err)).Message)
		} else {
			take(m)
		}
	}
}

// write sends a message of the guard's own.
func (p *pipe) write(m mcp.Message) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writeLocked(m)
}

// forward sends a request or a notification. Like [pipe.respond], it looks at the pin's state once
// it has the lock: a client that does not read can keep a message waiting until after a withdrawal.
func (p *pipe) forward(m mcp.Message) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.guard.Err() == nil && p.writeLocked(m)
}

func (p *pipe) respond(s *session, answer reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := s.withdrawal(); err != nil && answer.err == nil {
		answer = replyTo(answer.ID, err)
	}
	p.writeLocked(answer.Message)
}

func (p *pipe) writeLocked(m mcp.Message) bool {
	line, err := p.encoder.Line(m)
	if err != nil || p.gone.Err() != nil {
		return false
	}
	if _, err = p.out.Write(line); err != nil {
		p.quit()
	}
	return err == nil
}
