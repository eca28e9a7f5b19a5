package codelock

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/sandbox"
)

// A guard may live for a shorter time than an install takes, so it starts its own program again to do the install.
// Any program that links this package does that job if it gets the argument, and the variable is set.
const (
	detachedArgument = "assay-install"
	detachedVariable = "ASSAY_DETACHED_INSTALL"
	detachedPoll     = 200 * time.Millisecond
)

func init() {
	if len(os.Args) != 2 || os.Args[1] != detachedArgument || os.Getenv(detachedVariable) == "" {
		return
	}
	var job detachedJob
	err := json.UnmarshalRead(os.Stdin, &job)
	if err == nil {
		err = job.run()
	}
	// The parent may have ended, so nothing is written until the work is done.
	_ = json.MarshalWrite(os.Stdout, newDetachedResult(err), jsontext.AllowInvalidUTF8(true))
	os.Exit(0)
}

// A detachedJob is what the other process needs, apart from the environment that it inherits.
type detachedJob struct {
	Home string
	Code *manifest.Code
	Pin  User
	// ScriptHosts and MayRunUnconfined are for [Store.ForScripts]. Install scripts always get a sandbox here.
	ScriptHosts      []manifest.Host
	MayRunUnconfined bool
}

func (j detachedJob) run() error {
	scripts := &sandbox.Spec{Permissions: manifest.Permissions{Hosts: j.ScriptHosts}, Optional: j.MayRunUnconfined}
	s := NewStore(j.Home, lock.Environment{}, nil).ForScripts(scripts)
	release, err := s.takeTurn(context.Background(), j.Code)
	if err != nil {
		return err
	}
	defer release()
	pin := lock.Pin{File: j.Pin.Lockfile}
	pin.Name = j.Pin.Name
	_, err = s.Use(context.Background(), j.Code, UseOptions{Pin: pin})
	return err
}

// takeTurn waits until no other detached process is installing a lock.
func (s *Store) takeTurn(ctx context.Context, code *manifest.Code) (release func(), err error) {
	turn := s.fileLock(key(code) + ".detached")
	_, err = turn.TryLockContext(ctx, detachedPoll)
	return func() { _ = turn.Unlock() }, err
}

// A detachedResult carries an error, with its kind, from one process to the other.
type detachedResult struct {
	Message string
	Changed bool
	// Unconfined is the reason of a [sandbox.UnavailableError].
	Unconfined string
}

func newDetachedResult(err error) (r detachedResult) {
	if err != nil {
		r.Message, r.Changed = err.Error(), errors.Is(err, ErrChanged)
	}
	if unavailable, ok := errors.AsType[*sandbox.UnavailableError](err); ok {
		r.Unconfined = unavailable.Reason
	}
	return r
}

func (r *detachedResult) Error() string { return r.Message }

func (r *detachedResult) Unwrap() error {
	switch {
	case r.Changed:
		return ErrChanged
	case r.Unconfined != "":
		return &sandbox.UnavailableError{Reason: r.Unconfined}
	}
	return ErrUnavailable
}

// installDetached returns when the install has ended, or else leaves it running when ctx ends.
func (s *Store) installDetached(ctx context.Context, code *manifest.Code, pin lock.Pin) error {
	// Waiting here keeps a series of short sessions from each leaving a process behind.
	release, err := s.takeTurn(ctx, code)
	if release(); err != nil || !s.NeedsInstall(code) {
		return err
	}
	scripts := cmp.Or(s.scripts, &sandbox.Spec{})
	lockfile, pathErr := filepath.Abs(pin.File)
	job, jobErr := json.Marshal(detachedJob{
		Home: filepath.Dir(s.dir), Code: code, Pin: User{lockfile, pin.Name, code.Digest()},
		ScriptHosts: scripts.Permissions.Hosts, MayRunUnconfined: scripts.Optional,
	})
	program, err := os.Executable()
	if err := cmp.Or(err, pathErr, jobErr); err != nil {
		return err
	}
	cmd := exec.Command(program, detachedArgument)
	cmd.Dir, cmd.Env = s.dir, append(slices.Clone(s.env), detachedVariable+"=1")
	var answer bytes.Buffer
	cmd.Stdin, cmd.Stdout = bytes.NewReader(job), &answer
	s.progress("installing %s in the background", code)
	if err := proctree.StartDetached(cmd); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err = <-ended:
	}
	var result detachedResult
	if err := cmp.Or(err, json.Unmarshal(answer.Bytes(), &result)); err != nil {
		return fmt.Errorf("%w: the process that installs %s has failed: %w", ErrUnavailable, code, err)
	}
	if result.Message != "" {
		return &result
	}
	return nil
}
