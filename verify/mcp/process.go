package mcp

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/proctree"
)

// A Command says how to start a server.
type Command struct {
	Args []string
	Dir  string
	// Env is the whole environment; nil inherits.
	Env             []string
	MaxMessageBytes int
	// OnLog gets each line of stdout that is no message. It may be nil.
	OnLog func(line []byte)
	// OnMessage, if set, takes the place of [Stdio.Receive], which then only reports the end.
	// It gets each message or [*MalformedError], and the latter does not end the connection.
	OnMessage func(Message, error)
	// Stderr gets a copy of the server's. It may be nil.
	Stderr io.Writer
}

// An ExitError reports that the server's process ended.
type ExitError struct {
	// State is such as "exit status 1" or "signal: killed".
	State string
}

func (e *ExitError) Error() string { return fmt.Sprintf("the server exited (%s)", e.State) }

// A process is a running server, and our ends of its standard streams.
type process struct {
	tree                  *proctree.Tree
	stdin, stdout, stderr *os.File
}

// startProcess makes its own pipes: those of os/exec close when the process exits, with its last
// words unread.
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
		findProgram(cmd)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, errW
		p.tree, err = proctree.Start(cmd)
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return nil, innermost(err)
	}
	return p, nil
}

// findProgram looks for the program in the command's own PATH, where os/exec looks in this process's.
// It skips relative folders, through which a project could supply the program.
func findProgram(cmd *exec.Cmd) {
	name, path := cmd.Args[0], os.Getenv("PATH")
	for _, pair := range cmd.Env {
		variable, value, _ := strings.Cut(pair, "=")
		if variable == "PATH" || runtime.GOOS == "windows" && strings.EqualFold(variable, "PATH") {
			path = value
		}
	}
	if filepath.Base(name) != name || path == os.Getenv("PATH") {
		return
	}
	cmd.Err = exec.ErrNotFound
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			cmd.Path, cmd.Err = found, nil
			return
		}
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// innermost sheds the wrappers in which the standard library names a path, a URL or an address.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
