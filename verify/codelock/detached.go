package codelock

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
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
	// maxDetachedTime bounds the life of that process.
	maxDetachedTime = time.Hour
)

// maxTurnWait is how long a process may wait for its turn and still begin an install. After that, the release may have
// been withdrawn, and each waiting process would repeat an install that hangs. A test shortens it.
var maxTurnWait = 5 * time.Second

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
	ctx, cancel := context.WithTimeout(context.Background(), maxDetachedTime)
	defer cancel()
	go s.cancelIfRemoved(ctx, cancel)
	release, err := s.takeTurn(ctx, j.Code)
	if err != nil {
		return err
	}
	defer release()
	pin := lock.Pin{File: j.Pin.Lockfile}
	pin.Name = j.Pin.Name
	_, err = s.Use(ctx, j.Code, UseOptions{Pin: pin})
	return err
}

// cancelIfRemoved stops an install whose store has been deleted, since npm and uv would make its folders again.
func (s *Store) cancelIfRemoved(ctx context.Context, cancel func()) {
	for !await.Closed(ctx.Done(), detachedPoll) {
		if _, err := os.Stat(filepath.Join(s.dir, locksFolder)); errors.Is(err, fs.ErrNotExist) {
			cancel()
		}
	}
}

// takeTurn waits until no other detached process is installing a lock.
func (s *Store) takeTurn(ctx context.Context, code *manifest.Code) (release func(), err error) {
	turn, began := s.fileLock(key(code)+".detached"), time.Now()
	if _, err := turn.TryLockContext(ctx, detachedPoll); err != nil {
		return nil, err
	}
	release = func() { _ = turn.Unlock() }
	if time.Since(began) > maxTurnWait && s.NeedsInstall(code) {
		release()
		return nil, fmt.Errorf(`%w: another process has failed to install %s; "assay verify" shows why`,
			ErrUnavailable, code)
	}
	return release, nil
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
	if err != nil {
		return err
	}
	release()
	if !s.NeedsInstall(code) {
		return nil
	}
	s.progress("installing %s in the background", code)
	result, err := s.runDetached(ctx, code, pin)
	switch {
	case !s.NeedsInstall(code):
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		// An upgrade may have removed this program's file, for example.
		s.progress("the install goes on in this process, because no other one could do it: %v", err)
		return s.install(ctx, code)
	case result.Message != "":
		return &result
	}
	return nil
}

// runDetached returns an error if the other process has given no result.
func (s *Store) runDetached(ctx context.Context, code *manifest.Code, pin lock.Pin) (detachedResult, error) {
	scripts := cmp.Or(s.scripts, &sandbox.Spec{})
	lockfile, pathErr := filepath.Abs(pin.File)
	job, jobErr := json.Marshal(detachedJob{
		Home: filepath.Dir(s.dir), Code: code, Pin: User{lockfile, pin.Name, code.Digest()},
		ScriptHosts: scripts.Permissions.Hosts, MayRunUnconfined: scripts.Optional,
	})
	program, err := ownProgram()
	if err := cmp.Or(err, pathErr, jobErr); err != nil {
		return detachedResult{}, err
	}
	cmd := exec.Command(program, detachedArgument)
	cmd.Dir, cmd.Env = s.dir, append(s.envWithout(pin.Launch), detachedVariable+"=1")
	// The process gets none of this one's streams, whose end an editor waits for.
	var answer bytes.Buffer
	cmd.Stdin, cmd.Stdout = bytes.NewReader(job), &answer
	if err := proctree.StartDetached(cmd); err != nil {
		return detachedResult{}, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return detachedResult{}, context.Cause(ctx)
	case err = <-ended:
	}
	var result detachedResult
	err = cmp.Or(err, json.Unmarshal(answer.Bytes(), &result))
	return result, err
}

// ownProgram returns the file of this program. It fails in a shared library or a plugin, whose host would start
// without running this package's init.
func ownProgram() (string, error) {
	isLibrary := func(s debug.BuildSetting) bool {
		return s.Key == "-buildmode" && s.Value != "exe" && s.Value != "pie"
	}
	if info, ok := debug.ReadBuildInfo(); ok && slices.ContainsFunc(info.Settings, isLibrary) {
		return "", errors.New("this code is a library of another program")
	}
	return os.Executable()
}

// envWithout returns the installers' environment without the variables of a server, which hold its secrets. Those
// that every program gets stay, and so do the settings of npm and uv.
func (s *Store) envWithout(server lock.Launch) []string {
	variables := server.Variables()
	return slices.DeleteFunc(slices.Clone(s.env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		prefix, _, _ := strings.Cut(strings.ToUpper(name), "_")
		isNamed := slices.ContainsFunc(variables, func(other string) bool { return strings.EqualFold(name, other) })
		return isNamed && prefix != "NPM" && prefix != "UV" && !slices.Contains(s.scriptEnv, pair)
	})
}
