// Relay is the guard's baseline: it starts a server, and only copies bytes to and from it.
//
// Usage: relay COMMAND…
package main

import (
	"io"
	"log"
	"os"
	"os/exec"
)

func main() {
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	// The wrappers keep the server from being handed the streams themselves.
	cmd.Stdin, cmd.Stdout = struct{ io.Reader }{os.Stdin}, struct{ io.Writer }{os.Stdout}
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
}
