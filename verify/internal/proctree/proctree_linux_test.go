package proctree

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

const parentVariable = "PROCTREE_TEST_PARENT"

// TestMain lets the test binary stand in for a program that is killed while its child runs.
func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) == "" {
		os.Exit(m.Run())
	}
	cmd := exec.Command("sh", "-c", "echo; exec sleep 60")
	cmd.Stdout = os.Stdout
	if tree, err := Start(cmd); err == nil {
		<-tree.Exited()
	}
}

// watch gives cmd a pipe that all its descendants inherit. The function that it returns takes the
// way to end them, and checks that the pipe's last holder goes.
func watch(t *testing.T, cmd *exec.Cmd) func(end func()) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout = w
	return func(end func()) {
		defer r.Close()
		_ = w.Close()
		_ = r.SetReadDeadline(time.Now().Add(30 * time.Second))
		if _, err := bufio.NewReader(r).ReadString('\n'); err != nil {
			t.Errorf("the command never got ready: %v", err)
		}
		end()
		if _, err := io.Copy(io.Discard, r); err != nil {
			t.Errorf("a process is left: %v", err)
		}
	}
}

func TestStop(t *testing.T) {
	for name, script := range map[string]string{
		"grandchild":      "sleep 60 & echo; wait",
		"ignores SIGTERM": "trap '' TERM; sleep 60 & echo; wait",
		"parent is gone":  "sleep 60 & echo",
		"own session":     "setsid sh -c 'echo; exec sleep 60' & wait",
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("sh", "-c", script)
			check := watch(t, cmd)
			tree, err := Start(cmd)
			if err != nil {
				t.Fatal(err)
			}
			check(func() { tree.Stop(func() {}) })
		})
	}
}

func TestChildDiesWithItsParent(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), parentVariable+"=1")
	check := watch(t, cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	check(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}
