//go:build linux || darwin

package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

const (
	// startTimeout bounds the wait for a jail, and drainTimeout the wait for its last reports.
	startTimeout   = time.Minute
	drainTimeout   = time.Second
	maxReportBytes = 64 << 10
)

// insideFiles is the folder of the files that only a sandbox on Linux has.
const insideFiles = "/run/assay"

// runtimeSettings are the folders in which runtimes look for settings that they can do without.
var runtimeSettings = []string{"/etc", "/usr", "/run", "/var/run"}

func checkPlatform() error { return nil }

// startJail starts a command that ends in the jail, and returns once the server runs in it.
func (b *box) startJail(cmd *exec.Cmd, c jail.Config) (*proctree.Tree, error) {
	theirConfig, config, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirConfig.Close()
	b.cleanup = append(b.cleanup, func() { _ = config.Close() })
	reports, theirReports, err := newReportChannel()
	if err != nil {
		return nil, err
	}
	// The command's own variables, such as LD_PRELOAD, must not affect the jail, which is not confined yet.
	cmd.Env, cmd.ExtraFiles = []string{jail.Variable + "=1", "GOMAXPROCS=2"}, []*os.File{theirConfig, theirReports}
	tree, err := proctree.Start(cmd)
	_, _ = theirConfig.Close(), theirReports.Close()
	if err != nil {
		_ = reports.Close()
		return nil, unavailablef("starting the sandbox: %v%s", err, namespaceAdvice())
	}
	started, ended := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(ended)
		b.readReports(reports, started)
	}()
	b.cleanup = append(b.cleanup, func() {
		_ = reports.SetReadDeadline(time.Now().Add(drainTimeout))
		<-ended
		_ = reports.Close()
	})
	// A jail that has failed does not read this, and its report says why.
	go func() { _ = json.NewEncoder(config).Encode(c) }()
	select {
	case err = <-started:
	case <-time.After(startTimeout):
		err = errors.New("the sandbox did not start in time")
	}
	if err != nil {
		tree.Stop(func() {})
		return nil, err
	}
	return tree, nil
}

func newReportChannel() (ours *net.UnixConn, theirs *os.File, err error) {
	// The lock keeps another command from inheriting the sockets before they are marked.
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, reportSocket, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	file, theirs := os.NewFile(uintptr(pair[0]), "reports"), os.NewFile(uintptr(pair[1]), "reports")
	defer file.Close()
	conn, err := net.FileConn(file)
	ours, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, nil, errors.Join(err, theirs.Close(), errors.ErrUnsupported)
	}
	return ours, theirs, nil
}

// readReports returns when the jail has ended. It first tells started whether the server runs.
func (b *box) readReports(conn *net.UnixConn, started chan<- error) {
	tell := func(err error) {
		select {
		case started <- err:
		default:
		}
	}
	data, control := make([]byte, maxReportBytes), make([]byte, syscall.CmsgSpace(4))
	for {
		n, controlBytes, _, _, err := conn.ReadMsgUnix(data, control)
		var r jail.Report
		if err != nil || json.Unmarshal(data[:n], &r) != nil {
			tell(unavailablef("the sandbox ended before it had started the server%s", namespaceAdvice()))
			return
		}
		switch {
		case r.Unavailable:
			tell(unavailablef("%s%s", r.Error, namespaceAdvice()))
		case r.Error != "":
			tell(errors.New(r.Error))
		case r.Started:
			tell(nil)
		case r.Listener || r.Resolver:
			if err := b.serve(r, control[:controlBytes]); err != nil {
				tell(fmt.Errorf("the sandbox's network cannot be served: %w", err))
			}
		case r.Write != "":
			b.explainWrite(r.Write, r.Protected)
		case r.Missing != "":
			if !jail.WithinAny(r.Missing, runtimeSettings) {
				b.explainRead(r.Missing)
			}
		default:
			b.proxy.Destination(r.Connect)
		}
	}
}

// serve gives the proxy the socket that came with a report.
func (b *box) serve(r jail.Report, control []byte) error {
	messages, err := syscall.ParseSocketControlMessage(control)
	if err != nil || len(messages) != 1 {
		return cmp.Or(err, errNoSocket)
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return cmp.Or(err, errNoSocket)
	}
	file := os.NewFile(uintptr(fds[0]), "socket")
	defer file.Close()
	if r.Resolver {
		conn, err := net.FilePacketConn(file)
		if err == nil {
			go b.proxy.ServeNames(conn)
		}
		return err
	}
	listener, err := net.FileListener(file)
	if err == nil {
		go b.proxy.Serve(listener)
	}
	return err
}

var errNoSocket = errors.New("a socket did not arrive")

// explainWrite ignores a write that has failed only because its folder is missing.
func (b *box) explainWrite(path string, protected bool) {
	l := b.layout
	isOwn := jail.Within(path, insideFiles) || l.install != "" && jail.Within(path, l.install)
	inNewTemp := jail.Within(path, "/tmp") && !exists(filepath.Dir(path))
	if protected || !isOwn && !inNewTemp && !jail.WithinAny(path, l.rules.Granted) {
		b.explainPath(Write, path, protected)
	}
}
