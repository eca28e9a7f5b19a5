//go:build unix

package test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// fillPipe writes to a pipe until it takes no more.
func fillPipe(t *testing.T, pipe *os.File) {
	for _, size := range []int{4096, 1} {
		for written := false; ; written = true {
			if err := pipe.SetWriteDeadline(time.Now().Add(50 * time.Millisecond)); err != nil {
				t.Fatal(err)
			}
			_, err := pipe.Write(bytes.Repeat([]byte("\n"), size))
			if errors.Is(err, os.ErrDeadlineExceeded) && (written || size == 1) {
				break
			} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
		}
	}
}

// fullPipe returns the writing end of a pipe that is full, and that nobody reads.
func fullPipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	fillPipe(t, w)
	return w
}

func userWithAServer(t *testing.T) *rig.User {
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	u.Write("live.json", `{"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}`)
	u.Write("list.json", u.Read("live.json"))
	u.Release("com.acme/notes", "1.0.0", "--from", "list.json")
	u.Assay("pin", "com.acme/notes", "--yes", "--", "fakeserver", "live.json")
	u.Write("live.json.started", "")
	return u
}

func revocationEndsTheServer(t *testing.T, u *rig.User) {
	waitUntil(t, "the server starts", func() bool { return u.Read("live.json.started") != "" })
	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "key leaked")
	for _, field := range strings.Fields(u.Read("live.json.started")) {
		pid, _ := strconv.Atoi(field)
		waitUntil(t, "the server ends", func() bool { return syscall.Kill(pid, 0) != nil })
	}
}

func startUntilTerminated(t *testing.T, cmd *exec.Cmd) (terminates func()) {
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	return func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		waitUntil(t, "SIGTERM ends it", func() bool { return len(ended) > 0 })
	}
}

func TestAStuckOutputDelaysNoRevocation(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for _, stuck := range []string{"stderr", "stdout", "log"} {
		t.Run(stuck, func(t *testing.T) {
			t.Parallel()
			u, logPath := userWithAServer(t), filepath.Join(t.TempDir(), "events")
			cmd := u.Command("assay", "guard", "com.acme/notes", "--status-interval", "50ms", "--event-log", logPath)
			stdin, _ := cmd.StdinPipe()
			var stdout io.Reader
			var log *os.File
			switch stuck {
			case "stdout":
				cmd.Stdout = fullPipe(t)
			case "stderr":
				cmd.Stderr = fullPipe(t)
			case "log":
				err := syscall.Mkfifo(logPath, 0o600)
				if err == nil {
					log, err = os.OpenFile(logPath, os.O_RDWR, 0)
				}
				if err != nil {
					t.Fatal(err)
				}
				defer log.Close()
				if log.SetDeadline(time.Time{}) != nil {
					t.Skip("a named pipe takes no deadline here")
				}
			}
			if cmd.Stdout == nil {
				stdout, _ = cmd.StdoutPipe()
			}
			terminates := startUntilTerminated(t, cmd)
			fmt.Fprintln(stdin,
				`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`)
			answers := bufio.NewScanner(stdout)
			if stdout != nil && answers.Scan() && log != nil {
				fillPipe(t, log)
			}
			revocationEndsTheServer(t, u)
			if stdout != nil {
				fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"search"}}`)
				answers.Scan()
				contains(t, answers.Text(), "key leaked")
			}
			terminates()
		})
	}
}

func TestAStuckStderrDelaysNoRevocationInTheGateway(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u, address := userWithAServer(t), rig.FreeAddress(t)
	cmd := u.Command("assay", "gateway", "--listen", address, "--status-interval", "50ms")
	cmd.Stderr = fullPipe(t)
	stdout, _ := cmd.StdoutPipe()
	terminates := startUntilTerminated(t, cmd)
	bufio.NewScanner(stdout).Scan()
	session := connectGoSDK(t, &mcp.StreamableClientTransport{Endpoint: "http://" + address + "/mcp"})
	defer session.Close()
	call := &mcp.CallToolParams{Name: "notes.search"}
	// The fake server's own error shows that the call has reached it.
	_, err := session.CallTool(t.Context(), call)
	contains(t, fmt.Sprint(err), "no such method")
	revocationEndsTheServer(t, u)
	_, err = session.CallTool(t.Context(), call)
	contains(t, fmt.Sprint(err), "key leaked")
	terminates()
}
