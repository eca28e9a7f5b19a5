package main

import (
	"os/exec"
	"time"
)

const (
	lockedPackage = "@modelcontextprotocol/server-filesystem@2026.8.31"
	lockedName    = "com.acme/files"
	// maxLockedStart is the target, as a share of the time that npx takes.
	maxLockedStart = 0.5
)

// lockedRow compares the start of a locked and guarded server, with the check of its install, against plain npx. Both
// get the package from the machine's own npm registry, and the first turn fills npx's cache.
func lockedRow(b *bench) error {
	u, err := b.newPublisher(
		[]string{"import", "npm:" + lockedPackage, "--name", lockedName, "--key", "acme.key", "--yes"},
		[]string{"review", "approve", lockedName + "@2026.8.31", "--waive", "test data"},
		[]string{"pin", lockedName, "--yes", "--arg", "."},
	)
	if err != nil {
		return err
	}
	guard := func() *exec.Cmd { return u.command("guard", lockedName) }
	npx := func() *exec.Cmd {
		cmd := exec.CommandContext(b.ctx, "npx", "-y", lockedPackage, ".")
		cmd.Dir, cmd.Env = u.dir, u.env
		return cmd
	}
	locked, plain, err := b.alternate(timeToList(guard, "read_file"), timeToList(npx, "read_file"))
	if err == nil {
		b.report(figure{
			Work: "a locked server-filesystem's start to the first tools/list, against npx", Unit: "ms",
			Value: locked.median(), Baseline: plain.median(), AtMost: maxLockedStart,
		})
	}
	return err
}

// timeToList measures the time from a command's start until it has listed a tool.
func timeToList(command func() *exec.Cmd, tool string) side {
	return func() (time.Duration, error) {
		began := time.Now()
		c, err := connectFor(command(), tool)
		if err != nil {
			return 0, err
		}
		defer c.close()
		return time.Since(began), nil
	}
}
