package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox"
)

// A Command says how to start a server.
type Command struct {
	Args []string
	Dir  string
	// Env is the whole environment; nil inherits.
	Env             []string
	MaxMessageBytes int
	// OnLog gets each line of stdout that is not a message. It may be nil.
	OnLog func(line []byte)
	// OnMessage, if set, gets each message, [*MalformedError] or [*SizeError], and [Stdio.Receive] only reports
	// the end. A message that is malformed or too large then does not end the connection.
	OnMessage func(Message, error)
	// Sandbox, if set, confines the server.
	Sandbox *sandbox.Spec
	// Budget may be nil.
	Budget *Budget
	// Stderr gets a copy of the server's stderr, in whole lines. It may be nil.
	Stderr io.Writer
}

// An ExitError reports that the server's process ended.
type ExitError struct {
	// State is a text such as "exit status 1" or "signal: killed".
	State string
}

func (e *ExitError) Error() string { return fmt.Sprintf("the server exited (%s)", e.State) }

// A process is a running server, and our ends of its standard streams.
type process struct {
	tree                  *sandbox.Process
	stdin, stdout, stderr *os.File
}

// startProcess makes its own pipes, because those of os/exec close when the process exits, and its
// last output would be lost.
func startProcess(c Command) (*process, error) {
	if len(c.Args) == 0 {
		return nil, errors.New("the command is empty")
	}
	if info, err := os.Stat(c.Dir); c.Dir != "" && (err != nil || !info.IsDir()) {
		return nil, errors.New("its working directory does not exist")
	}
	inR, inW, inErr := os.Pipe()
	outR, outW, outErr := os.Pipe()
	errR, errW, errErr := os.Pipe()
	defer closeAll(inR, outW, errW)
	p := &process{stdin: inW, stdout: outR, stderr: errR}
	err := errors.Join(inErr, outErr, errErr)
	if err == nil {
		cmd := exec.Command(c.Args[0], c.Args[1:]...)
		cmd.Dir, cmd.Env = c.Dir, c.Env
		proctree.FindProgram(cmd)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, errW
		p.tree, err = sandbox.Start(cmd, c.Sandbox)
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return nil, innermost(err)
	}
	return p, nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// innermost removes the wrapping errors in which the standard library names a path, a URL or an address.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// exitDelay bounds the wait between the signs of one exit: the closed pipes and the exit status.
const exitDelay = time.Second

// Stdio is a [Transport] to a child process, with one message on each line.
type Stdio struct {
	*process
	log     tail
	logDone chan struct{}

	incoming chan Message
	// writing is a lock for stdin and encoder. It is a channel so that a caller can stop waiting for it.
	writing   chan struct{}
	encoder   Encoder
	closing   chan struct{}
	closeOnce sync.Once
	done      chan struct{}
	err       error // set before done is closed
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
		log := io.MultiWriter(&s.log, explainer{p.tree})
		if c.Stderr != nil {
			copyLines(c.Stderr, io.TeeReader(p.stderr, log))
		}
		// Keep reading if the copy fails, because a server blocks on a pipe that nobody reads.
		_, _ = io.Copy(log, p.stderr)
	}()
	go func() {
		defer close(s.done)
		s.err = s.read(c)
	}()
	go func() {
		// A detached descendant may hold stdout open long after the server has died.
		<-p.tree.Exited()
		if !await.Closed(s.done, exitDelay) {
			closeAll(p.stdout)
		}
	}()
	return s, nil
}

// longLineNote takes the place of a line of stderr that is longer than [bufio.MaxScanTokenSize].
const longLineNote = "assay: a line of the server's stderr is left out, because it is longer than 64 KiB\n"

// copyLines writes whole lines, so that out can find a secret which has arrived in pieces. It leaves out a line that is
// too long, because a cut could split a secret.
func copyLines(out io.Writer, in io.Reader) {
	lines, inLongLine := bufio.NewScanner(in), false
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		end := bytes.LastIndexAny(data, "\r\n") + 1
		switch {
		case len(data) == 0:
		case inLongLine && end == 0:
			return len(data), nil, nil
		case inLongLine:
			inLongLine = false
			// An empty token makes the scanner look at the rest before it reads more.
			return bytes.IndexAny(data, "\r\n") + 1, []byte{}, nil
		case end > 0:
			return end, data[:end], nil
		case len(data) == bufio.MaxScanTokenSize:
			inLongLine = true
			return len(data), []byte(longLineNote), nil
		case atEOF:
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		if len(lines.Bytes()) == 0 {
			continue
		}
		if _, err := out.Write(lines.Bytes()); err != nil {
			return
		}
	}
}

// An explainer lets the sandbox look for denied paths in a server's stderr.
type explainer struct{ process *sandbox.Process }

func (e explainer) Write(p []byte) (int, error) {
	e.process.ExplainError(string(p))
	return len(p), nil
}

// Process returns the server's process.
func (s *Stdio) Process() *sandbox.Process { return s.tree }

// Stderr returns the end of what the server has written there.
func (s *Stdio) Stderr() string { return s.log.String() }

func (s *Stdio) read(c Command) error {
	metered := c.Budget.meter(s.stdout, s.closing)
	defer metered.finish()
	lines := newLineReader(metered, c.MaxMessageBytes)
	var idle flood
	for ; ; metered.finish() {
		line, readErr := lines.next()
		if tooLarge, ok := errors.AsType[*SizeError](readErr); ok {
			if c.OnMessage == nil {
				return tooLarge
			}
			if tooLarge.Outlines, ok = lines.skipLine(line); !ok {
				return tooLarge
			}
			c.OnMessage(Message{}, tooLarge)
			continue
		}
		m, err := decodeFromServer(line)
		m.lease = metered.lease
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
				// After a read error, the exit that cut the line short is the more useful error.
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
	if !await.Closed(s.tree.Exited(), exitDelay) {
		return &ExitError{State: "it closed its stdout"}
	}
	await.Closed(s.logDone, exitDelay)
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
	// Most lines fit into the pipe at once. Only the rest of one needs a goroutine, which can wait for the server.
	if line = line[writeWithoutWaiting(s.stdin, line):]; len(line) == 0 {
		<-s.writing
		return nil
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
	case await.Closed(s.done, 2*exitDelay):
		// The exit status says more than "broken pipe".
		return s.err
	}
	return &ExitError{State: "it closed its stdin"}
}

// Receive returns the next message. A server's exit is an [*ExitError].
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
	s.closeOnce.Do(func() {
		close(s.closing)
		s.tree.Stop(func() { closeAll(s.stdin) })
		// Descendants share stderr, so its end shows that the signals have taken effect.
		await.Closed(s.logDone, exitDelay)
		closeAll(s.stdout, s.stderr)
		await.Closed(s.done, exitDelay)
	})
}

// claimsJSONRPC reports whether a line is meant as a message, however broken, and not as a log line.
// A log line may quote a message, so only a key of the outermost object counts.
func claimsJSONRPC(line []byte) bool {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(bom)))
	if batch, ok := bytes.CutPrefix(line, []byte("[")); ok {
		line = bytes.TrimSpace(batch)
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(line), lenient)
	if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '{' {
		return false
	}
	for dec.PeekKind() != '}' {
		key, err := dec.ReadToken()
		if err == nil && strings.EqualFold(key.String(), "jsonrpc") {
			return true
		}
		if err != nil || dec.SkipValue() != nil {
			// The TypeScript SDK puts this key last, after whatever is broken.
			return bytes.Contains(line, []byte(`"jsonrpc"`))
		}
	}
	return false
}

const maxTailBytes = 16 << 10

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-maxTailBytes):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The first line of a full tail may begin with the end of a secret. The start of a long line is never quoted.
	if end := bytes.IndexByte(t.data, '\n'); len(t.data) == maxTailBytes && end < maxTailBytes/2 {
		return string(t.data[end+1:])
	}
	return string(t.data)
}
