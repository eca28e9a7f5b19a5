//go:build !unix

package proxy

import "os"

// clientStreams returns stdin and stdout, for a guard to serve its one client on.
func clientStreams() (in, out *os.File, restore func()) { return os.Stdin, os.Stdout, func() {} }
