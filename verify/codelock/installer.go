package codelock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox"
	"github.com/assay-mcp/assay/verify/secret"
)

const (
	// maxInstallerTime ends an installer that hangs.
	maxInstallerTime = 20 * time.Minute
	progressInterval = 10 * time.Second
	// maxInstallerOutput bounds what is kept of each of an installer's two streams.
	maxInstallerOutput = 32 << 20
	// outputDelay bounds the wait for output after an installer has exited.
	outputDelay   = 5 * time.Second
	maxQuoteBytes = 600
)

// A process is one run of npm, node, uv or python.
type process struct {
	command []string
	dir     string
	env     []string
	// sandbox is nil for a process that runs unconfined.
	sandbox *sandbox.Spec
}

// output is what a process has written.
type output struct{ stdout, stderr string }

// A Workspace is a folder in which npm and uv run. They read the user's settings there, and no project's.
type Workspace struct {
	Dir   string
	store *Store
}

// InWorkspace calls f with a new workspace, and then removes it.
func (s *Store) InWorkspace(f func(Workspace) error) error {
	release, err := s.hold(workspaceKey)
	if err != nil {
		return err
	}
	defer release()
	dir, err := s.makePartial(workspaceKey)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Without this file, npm would look for a project in the folders above.
	if err := files.WriteJSON(filepath.Join(dir, "package.json"), npmEntry{}); err != nil {
		return err
	}
	return f(Workspace{dir, s})
}

// NPM runs a command of npm with install scripts turned off, and returns what it prints.
func (w Workspace) NPM(ctx context.Context, args ...string) (string, error) {
	out, err := w.run(ctx, npm(args...)...)
	return out.stdout, err
}

// UV runs "uv pip" with one verb, and returns what it prints. It takes only wheels, because building a package runs
// its code.
func (w Workspace) UV(ctx context.Context, verb string, args ...string) (string, error) {
	out, err := w.run(ctx, append([]string{"uv", "pip", verb, "--only-binary=:all:"}, args...)...)
	return out.stdout, err
}

// run gives a program the user's environment, which an installer's settings may refer to. The arguments must keep it
// from running any package's code.
func (w Workspace) run(ctx context.Context, command ...string) (output, error) {
	// uv refuses to have this variable overridden by [noBytecode].
	asksForBytecode := func(pair string) bool { return strings.HasPrefix(pair, "UV_COMPILE_BYTECODE=") }
	env := slices.DeleteFunc(slices.Clone(w.store.env), asksForBytecode)
	return w.store.run(ctx, process{command: command, dir: w.Dir, env: env})
}

// runScripts runs a command that executes packages' install scripts. It is the only place where their code runs
// during an install, and they get only the variables that every program needs.
func (w Workspace) runScripts(ctx context.Context, command ...string) error {
	s := w.store
	_, err := s.run(ctx, process{command: command, dir: w.Dir, env: s.scriptEnv, sandbox: s.scriptSandbox(w.Dir)})
	return err
}

// run is the only place where this package starts a process.
func (s *Store) run(ctx context.Context, p process) (output, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxInstallerTime,
		fmt.Errorf("%w: %s has not finished in %s", ErrUnavailable, p.command[0], maxInstallerTime))
	defer cancel()
	cmd, err := p.find()
	if err != nil {
		return output{}, err
	}
	stdout, outErr := newPipe()
	stderr, errErr := newPipe()
	cmd.Stdout, cmd.Stderr = stdout.writer, stderr.writer
	err = errors.Join(outErr, errErr)
	var tree *sandbox.Process
	if err == nil {
		tree, err = sandbox.Start(cmd, p.sandbox)
	}
	if err == nil {
		err = s.wait(ctx, tree, filepath.Base(p.command[0]))
	}
	out := output{stdout.finish(), stderr.finish()}
	// npm only warns if it cannot write a file of an archive, as happens on a full disk.
	if err == nil && (!tree.State().Success() || strings.Contains(out.stderr, "TAR_ENTRY_ERROR")) {
		// A process that a signal has ended may have said nothing.
		err = p.explain(cmp.Or(p.quote(out.stderr), tree.State().String()))
	}
	return out, err
}

func (p process) find() (*exec.Cmd, error) {
	cmd := exec.Command(p.command[0], p.command[1:]...)
	// The environment is never nil, which would inherit Assay's own secrets.
	cmd.Dir, cmd.Env = p.dir, append([]string{"NO_COLOR=1"}, p.env...)
	proctree.FindProgram(cmd)
	if errors.Is(cmd.Err, exec.ErrNotFound) {
		return nil, fmt.Errorf("%w: %s is not installed, or not on PATH; %s, and try again",
			ErrUnavailable, p.command[0], installAdvice[p.command[0]])
	}
	return cmd, nil
}

var installAdvice = map[string]string{
	"npm":  "install Node.js, which includes npm",
	"node": "install Node.js",
	"uv":   "install uv, the Python package manager",
}

func (s *Store) wait(ctx context.Context, tree *sandbox.Process, program string) error {
	defer tree.Stop(func() {})
	for began := time.Now(); ; {
		select {
		case <-tree.Exited():
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(progressInterval):
			s.progress("%s is still working (%s)", program, time.Since(began).Round(time.Second))
		}
	}
}

// A pipe collects one stream of a process.
type pipe struct {
	reader, writer *os.File
	text           strings.Builder
	reading        sync.WaitGroup
}

func newPipe() (p *pipe, err error) {
	p = &pipe{}
	if p.reader, p.writer, err = os.Pipe(); err == nil {
		p.reading.Go(func() {
			_, _ = io.Copy(&p.text, io.LimitReader(p.reader, maxInstallerOutput))
			_, _ = io.Copy(io.Discard, p.reader)
		})
	}
	return p, err
}

// finish returns the text. A script may have left a process behind that keeps the pipe open.
func (p *pipe) finish() string {
	_ = p.writer.Close()
	_ = p.reader.SetReadDeadline(time.Now().Add(outputDelay))
	p.reading.Wait()
	_ = p.reader.Close()
	return p.text.String()
}

// installerFailures recognise why npm or uv has failed. They only choose the message: any failure stops the install.
var installerFailures = []struct {
	signs   []string
	kind    error
	message string
}{
	{
		[]string{"ENOSPC", "EDQUOT", "No space left", "quota exceeded"}, ErrUnavailable,
		"the disk is full; free some space, and try again",
	},
	{
		[]string{"EINTEGRITY", "Hash mismatch"}, ErrChanged,
		"an archive does not have its hash, so nothing was installed; " +
			"the package may have been replaced, so tell whoever runs your package registry or mirror",
	},
	{
		[]string{"E401", "E403", "ENEEDAUTH", "401 Unauthorized", "403 Forbidden"}, ErrUnavailable,
		"the package registry or mirror refuses access; check the login in your settings for PROGRAM, and try again",
	},
	{
		[]string{
			"ECONNRE", "ENOTFOUND", "EAI_AGAIN", "TIMEDOUT", "TIMEOUT", "ENETUNREACH", "EHOSTUNREACH", "ENOTCACHED",
			"code E5", "FETCH_ERROR", "CERT", "Failed to fetch", "error sending request", "network was disabled",
		},
		ErrUnavailable,
		"the package registry or mirror cannot be reached; check the network and your settings for PROGRAM, " +
			"and try again",
	},
	{
		[]string{"E404", "ETARGET", "not found in the", "no version of"}, ErrUnavailable,
		"the package registry or mirror lacks a package or version; check its name, and your settings for PROGRAM",
	},
}

// explain turns an installer's failure into a message with the cause, the next step and the installer's own words.
func (p process) explain(said string) error {
	program := p.command[0]
	for _, f := range installerFailures {
		if slices.ContainsFunc(f.signs, func(sign string) bool { return strings.Contains(said, sign) }) {
			message := strings.ReplaceAll(f.message, "PROGRAM", program)
			return fmt.Errorf("%w: %s (%s said: %.*s)", f.kind, message, program, maxQuoteBytes, said)
		}
	}
	return fmt.Errorf("%w: %s failed: %.*s", ErrUnavailable, program, maxQuoteBytes, said)
}

// quote returns an installer's errors on one line, without its log and without credentials.
func (p process) quote(stderr string) string {
	var words []string
	for line := range strings.Lines(stderr) {
		fields := strings.Fields(line)
		if len(fields) > 1 && fields[0] == "npm" {
			isError := fields[1] == "error" || fields[1] == "ERR!" || strings.Contains(line, "TAR_ENTRY_ERROR")
			if !isError || strings.Contains(line, "A complete log") || strings.Contains(line, "    at ") {
				continue
			}
			fields = fields[2:]
		}
		words = append(words, fields...)
	}
	text := strings.Join(words, " ")
	secrets := secret.URLPasswords(text)
	for _, pair := range p.env {
		name, value, _ := strings.Cut(pair, "=")
		secrets = append(secrets, secret.InVariable(name, value)...)
	}
	return secret.NewSet(secrets...).Redact(text)
}
