package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox/internal/egress"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

// reportSocket keeps no boundaries between packets here, where the jail sends only one.
const reportSocket = syscall.SOCK_STREAM

// start runs the jail under a Seatbelt profile. macOS has no network namespaces, so variables tell the server of the
// proxy, and a server that ignores them reaches nothing.
func (b *box) start() (*proctree.Tree, error) {
	work, err := os.MkdirTemp("", "assay-sandbox")
	if err != nil {
		return nil, err
	}
	b.cleanup = append(b.cleanup, func() { _ = os.RemoveAll(work) })
	work = realPath(work)
	home, temp := cmp.Or(b.layout.data, filepath.Join(work, "home")), filepath.Join(work, "tmp")
	c := jail.Config{Program: b.program, Dir: b.dir, ForbiddenFile: filepath.Join(work, "forbidden")}
	bundles, err := b.bundles()
	err = errors.Join(err, os.MkdirAll(home, 0o700), os.Mkdir(temp, 0o700), os.WriteFile(c.ForbiddenFile, nil, 0o600))
	for name, data := range bundles {
		err = errors.Join(err, os.WriteFile(filepath.Join(temp, name), data, 0o600))
	}
	program, programErr := os.Executable()
	tunnels, tunnelsErr := b.listen()
	forbidden, forbiddenErr := b.listen()
	if err := errors.Join(err, programErr, tunnelsErr, forbiddenErr); err != nil {
		return nil, err
	}
	c.ForbiddenAddress = addressOf(forbidden)
	password := rand.Text()
	go b.proxy.ServeTunnels(tunnels, password)

	args, env := b.inside(home, temp, temp)
	proxy := url.URL{Scheme: "http", User: url.UserPassword(egress.TunnelUser, password), Host: tunnels.Addr().String()}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY"} {
		env = env.with(name, proxy.String()).with(strings.ToLower(name), proxy.String())
	}
	c.Args, c.Env = args, env.with("NODE_USE_ENV_PROXY", "1")
	own := []string{home, temp}
	if b.layout.install != "" {
		own = append(own, b.layout.install)
	}
	profile := b.layout.seatbeltProfile(realPath(program), realPath(b.dir), own, addressOf(tunnels).Port())
	const launcher = "/usr/bin/sandbox-exec"
	return b.startJail(childCommand(b.cmd, launcher, []string{launcher, "-p", profile, program, jail.Name}), c)
}

func (b *box) listen() (net.Listener, error) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err == nil {
		b.cleanup = append(b.cleanup, func() { _ = l.Close() })
	}
	return l, err
}

func addressOf(l net.Listener) netip.AddrPort { return netip.MustParseAddrPort(l.Addr().String()) }

func namespaceAdvice() string { return "" }
