// Package proctree runs a command so that what it starts ends with it.
//
// It cleans up after launchers such as npx, and servers that ignore the end of stdin. It is not a
// sandbox: on Unix, a process that leaves both its process group and its parent is out of reach.
package proctree

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/await"
)

// A process gets hangUpWait to exit by itself, and terminateWait after it is asked to.
const (
	hangUpWait    = 200 * time.Millisecond
	terminateWait = time.Second
)

// A Tree is a running command and its descendants.
type Tree struct {
	cmd    *exec.Cmd
	group  group
	exited chan struct{}
	stop   sync.Once
}

// Start starts cmd, whose standard streams must be files or nil. The caller must call [Tree.Stop].
func Start(cmd *exec.Cmd) (*Tree, error) {
	t := &Tree{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the starting thread ends, so that thread is kept.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		t.group, err = startGroup(cmd)
		started <- err
		if err != nil {
			return
		}
		_ = cmd.Wait() // State reports the outcome.
		// This cannot wait until Stop, because by then the group's id may belong to another process.
		t.group.kill()
		close(t.exited)
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return t, nil
}

// Exited is closed once the command has ended and the rest of its group has been killed.
func (t *Tree) Exited() <-chan struct{} { return t.exited }

// State says how the command ended. It is valid once [Tree.Exited] is closed.
func (t *Tree) State() *os.ProcessState { return t.cmd.ProcessState }

// Stop ends the tree. It first calls hangUp, which gives the command a reason to exit by itself.
func (t *Tree) Stop(hangUp func()) {
	t.stop.Do(func() {
		// Descendants outside the group can be traced only while their parents live.
		var detached []*os.Process
		select {
		case <-t.exited:
		default:
			detached = descendants(t.cmd.Process.Pid)
		}
		hangUp()
		if !await.Closed(t.exited, hangUpWait) {
			t.group.terminate()
			if !await.Closed(t.exited, terminateWait) {
				_ = t.cmd.Process.Kill()
				// A process of another user (sudo) cannot be killed, so this wait is bounded too.
				await.Closed(t.exited, terminateWait)
			}
		}
		for _, p := range detached {
			_ = p.Kill()
			_ = p.Release()
		}
	})
}
