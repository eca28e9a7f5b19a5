package jail

import (
	"os"
	"syscall"
)

// start proves that the Seatbelt profile is in force, and only then starts the server.
func start(c *Config) (pid int, err error) {
	if err := Prove(c.ForbiddenFile, c.ForbiddenAddress); err != nil {
		return 0, unavailableError{err}
	}
	return startServer(c)
}

// endAll kills the jail's process group, in which the server runs too.
func endAll() {
	_ = syscall.Kill(0, syscall.SIGKILL)
	os.Exit(1)
}
