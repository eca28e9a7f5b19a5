//go:build linux || darwin

package jail

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

func init() {
	if len(os.Args) > 0 && os.Args[len(os.Args)-1] == Name && os.Getenv(Variable) != "" {
		os.Exit(run())
	}
}

// An unavailableError means that the machine lacks something that confinement needs.
type unavailableError struct{ error }

// run returns the server's exit status.
func run() int {
	syscall.CloseOnExec(configFD)
	syscall.CloseOnExec(reportFD)
	// The server is in the same process group and gets these signals itself. The jail must outlive it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	parent := os.NewFile(configFD, "config")
	var c Config
	if err := json.NewDecoder(parent).Decode(&c); err != nil {
		report(Report{Error: err.Error()})
		return 1
	}
	go func() {
		_, _ = io.Copy(io.Discard, parent)
		endAll()
	}()
	server, err := start(&c)
	if err != nil {
		report(Report{Error: err.Error(), Unavailable: errors.As(err, new(unavailableError))})
		return 1
	}
	// The parent sees that the server has closed a stream only if no other process holds it.
	_, _ = os.Stdin.Close(), os.Stdout.Close()
	report(Report{Started: true})
	return wait(server)
}

// startServer starts the program on the calling thread, whose restrictions it inherits.
func startServer(c *Config) (pid int, err error) {
	return syscall.ForkExec(c.Program, c.Args, &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: []uintptr{0, 1, 2}})
}

// wait also collects the orphans that the jail inherits.
func wait(server int) int {
	const killedBase = 128
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 1
		case pid == server && status.Signaled():
			return killedBase + int(status.Signal())
		case pid == server:
			return status.ExitStatus()
		}
	}
}

// report sends a packet to the parent. It fails only if the parent has died, which ends the jail anyway.
func report(r Report, files ...int) {
	data, _ := json.Marshal(r)
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(files...)
	}
	for errors.Is(unix.Sendmsg(reportFD, data, rights, nil, 0), unix.EINTR) {
	}
}
