//go:build !unix

package mcp

import "os"

// writeWithoutWaiting writes nothing, because any write to a pipe may block on this system.
func writeWithoutWaiting(*os.File, []byte) (written int) { return 0 }
