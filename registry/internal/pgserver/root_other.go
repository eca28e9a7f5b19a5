//go:build unix && !linux

package pgserver

import (
	"context"
	"errors"
	"log/slog"
	"syscall"
)

// Without a parent-death signal, the next Start stops a Postgres whose owner was killed.
const hasDeathSignal = false

func dieWithOwner(*syscall.SysProcAttr, syscall.Signal) {}

func (h *host) dropRoot(context.Context, *slog.Logger) error {
	return errors.New("cannot run Postgres as root on this system; run assay as an ordinary user")
}
