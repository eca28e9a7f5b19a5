package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// A stdioClient speaks to the echo server, through whatever the command puts in between.
type stdioClient struct {
	cmd     *exec.Cmd
	in      io.WriteCloser
	out     *bufio.Reader
	lastID  int
	request []byte
}

// connect starts the command, and returns when it has listed its tools.
func connect(cmd *exec.Cmd) (*stdioClient, error) { return connectFor(cmd, "echo19") }

// connectFor is connect for any server that lists this tool.
func connectFor(cmd *exec.Cmd, tool string) (*stdioClient, error) {
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	c := &stdioClient{cmd: cmd, in: in, out: bufio.NewReaderSize(out, 64<<10)}
	_, err := c.ask(`"serverInfo"`, "initialize",
		`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":%q,"version":"1"}}`, "bench")
	if err == nil {
		_, err = io.WriteString(in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	}
	if err == nil {
		_, err = c.ask(`"`+tool+`"`, "tools/list", "%s", "{}")
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// echo takes text as it is spelled in JSON.
func (c *stdioClient) echo(style, text string) (time.Duration, error) {
	return c.ask(text, "tools/call", `{"name":"echo0","arguments":{"style":"`+style+`","times":1,"text":"%s"}}`, text)
}

// ask times a request from its write to the read of its answer, which must hold what is wanted.
func (c *stdioClient) ask(want, method, params, argument string) (time.Duration, error) {
	c.lastID++
	c.request = fmt.Appendf(c.request[:0], `{"jsonrpc":"2.0","id":%d,"method":%q,"params":`+params+"}\n", c.lastID,
		method, argument)
	began := time.Now()
	if _, err := c.in.Write(c.request); err != nil {
		return 0, err
	}
	answer, err := c.out.ReadSlice('\n')
	took := time.Since(began)
	if err == nil && !bytes.Contains(answer, []byte(want)) {
		err = fmt.Errorf("%s is answered with %.300s", method, answer)
	}
	return took, err
}

func (c *stdioClient) close() {
	_ = c.in.Close()
	_ = c.cmd.Wait()
}
