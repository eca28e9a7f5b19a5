//go:build !unix

package wire

import "os"

// writeNow writes nothing, since any write to a pipe may wait here.
func writeNow(*os.File, []byte) int { return 0 }
