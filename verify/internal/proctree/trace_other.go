//go:build !linux

package proctree

import (
	"os"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}

func descendants(int) []*os.Process { return nil }
