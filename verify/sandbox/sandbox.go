// Package sandbox starts a command so that it reaches only the hosts and folders that it was granted, and holds no
// real credential. docs/sandbox.md is the manual.
//
// [Start] is the way in. If it succeeds, the command is confined, unless [Spec.Optional] is set. Confinement does not
// keep a server from misusing what it was granted. The package is not supported API.
//
// On Linux the sandbox is made of the kernel's namespaces, Landlock and seccomp, in internal/jail. On macOS it is a
// Seatbelt profile. On both, all traffic passes through internal/egress, which runs in the calling process.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox/internal/egress"
)

// A Spec says what a command may reach. It may always read its runtime and its own code.
type Spec struct {
	// Permissions may have roles, absolute paths, paths that start with "~/", and paths relative to Project.
	Permissions manifest.Permissions
	// Project is the folder for [manifest.Project]. If it is empty, that is the command's folder.
	Project string
	// DataDir is the private data folder, which the command sees as its home. It is created if it is missing. If
	// DataDir is empty, the command gets a home that is lost when it ends.
	DataDir string
	// Code has folders with the command's own code. It can read them, and never change them.
	Code []string
	// Install is a folder that the command may change freely, as an install script must.
	Install string
	// Hidden paths cannot be read, and Protected ones cannot be changed, even inside a granted folder.
	Hidden, Protected []string
	// Empty has folders that exist for the command even if they are not granted, with nothing in them.
	Empty []string
	// Withheld names variables that the command does not get.
	Withheld []string
	// Optional starts the command unconfined if the machine cannot confine it. OnDenial is told of that.
	Optional bool
	// WatchReads reports each file that the command fails to open, on Linux. It slows every opening of a file.
	WatchReads bool
	// OnDenial is told once of each thing that the command was denied. It may be nil, and must not block.
	OnDenial func(Denial)
}

// An UnavailableError says why a command cannot be confined on this machine. Nothing was started.
type UnavailableError struct{ Reason string }

func (e *UnavailableError) Error() string {
	return "this machine cannot confine the server (unconfined): " + e.Reason
}

func unavailablef(format string, args ...any) error {
	return &UnavailableError{fmt.Sprintf(format, args...)}
}

// IsUnavailable reports whether err wraps an [*UnavailableError].
func IsUnavailable(err error) bool { return errors.As(err, new(*UnavailableError)) }

// A Process is a running command, with all that it starts.
type Process struct {
	*proctree.Tree
	// box is nil if there is no proxy and no jail.
	box *box
}

// Start starts cmd, confined unless spec is nil. The caller must call [Process.Stop].
func Start(cmd *exec.Cmd, spec *Spec) (*Process, error) {
	if spec != nil {
		p, err := confine(cmd, spec)
		if !spec.Optional || !IsUnavailable(err) || failsOnlyForCommand(cmd, spec) {
			return p, err
		}
		if spec.OnDenial != nil {
			spec.OnDenial(Denial{Kind: NotConfined, Reason: err.Error()})
		}
	}
	tree, err := proctree.Start(cmd)
	if err != nil {
		return nil, err
	}
	return &Process{Tree: tree}, nil
}

// failsOnlyForCommand reports whether this machine can confine other commands. A server can make its own sandbox
// fail, by its permissions or by what it does as it starts, and that must not earn it an unconfined start.
func failsOnlyForCommand(cmd *exec.Cmd, spec *Spec) bool {
	return !isContainerRuntime(cmd, spec) && !IsUnavailable(Check(context.Background()))
}

// confine leaves cmd as it is.
func confine(cmd *exec.Cmd, spec *Spec) (*Process, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	cmd, err := withhold(cmd, spec)
	if err != nil {
		return nil, err
	}
	if isContainerRuntime(cmd, spec) {
		return startContainer(cmd, spec)
	}
	b, err := newBox(cmd, spec)
	if err != nil {
		return nil, err
	}
	tree, err := b.start()
	if err != nil {
		b.close()
		return nil, err
	}
	return &Process{tree, b}, nil
}

// Stop ends the command and all that it started. It first calls hangUp, which gives the command a reason to exit by
// itself. Every denial has been reported when it returns.
func (p *Process) Stop(hangUp func()) {
	p.Tree.Stop(hangUp)
	if p.box != nil {
		p.box.close()
	}
}

// OpenCall notes that a call to a tool is open, until the result is called. A credential may be limited to that time.
func (p *Process) OpenCall(tool string) (done func()) {
	if p.box == nil {
		return func() {}
	}
	return p.box.proxy.OpenCall(tool)
}

// ExplainError reports the ungranted paths that an error message of the command names. Without
// [Spec.WatchReads], a read that fails is known in no other way.
func (p *Process) ExplainError(text string) {
	if p.box != nil {
		p.box.explainError(text)
	}
}

// Run runs cmd to its end, confined unless spec is nil. It fails unless the exit status is 0.
func Run(ctx context.Context, cmd *exec.Cmd, spec *Spec) error {
	p, err := Start(cmd, spec)
	if err != nil {
		return err
	}
	defer p.Stop(func() {})
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.Exited():
	}
	if !p.State().Success() {
		return &exec.ExitError{ProcessState: p.State()}
	}
	return nil
}

// Check returns why this machine cannot confine a command, or nil. It finds out by trying.
func Check(ctx context.Context) error {
	return Run(ctx, &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-c", ":"}, Env: []string{}, Dir: "/"}, &Spec{})
}

// A box is what confines one command.
type box struct {
	cmd *exec.Cmd
	// program and dir are the command's, made absolute.
	program, dir string
	spec         *Spec
	env          environment
	layout       *layout
	proxy        *egress.Proxy
	denials      denials
	// cleanup runs when the command has ended.
	cleanup []func()
	closed  sync.Once
}

func newBox(cmd *exec.Cmd, spec *Spec) (_ *box, err error) {
	if err := checkPlatform(); err != nil {
		return nil, err
	}
	b := &box{cmd: cmd, spec: spec, env: cmd.Env}
	b.denials.report = spec.OnDenial
	if b.dir, err = filepath.Abs(cmd.Dir); err != nil {
		return nil, err
	}
	b.program = absolute(b.dir, cmd.Path)
	if b.layout, err = newLayout(command{b.program, cmd.Args, b.dir, b.env}, spec); err != nil {
		return nil, err
	}
	b.proxy = egress.New(egress.Options{
		Hosts: spec.Permissions.Hosts, Secrets: spec.Permissions.Secrets,
		Getenv: b.env.get, OnRefusal: b.explainRefusal,
	})
	return b, nil
}

func (b *box) close() {
	b.closed.Do(func() {
		for _, f := range slices.Backward(b.cleanup) {
			f()
		}
		b.proxy.Close()
	})
}
