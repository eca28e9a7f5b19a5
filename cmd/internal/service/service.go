// Package service holds what the long-running commands share: listening, TLS, shutdown and memory use.
//
// A command calls [Flags.LoadTLS] before it starts anything, then [Flags.Listen] and [Serve].
package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify"
)

const (
	headerTimeout       = 10 * time.Second
	defaultDrainTimeout = 10 * time.Second
)

// Flags are the settings that the registry and the gateway share. The zero value serves plain HTTP.
type Flags struct {
	certFile, keyFile string
	drainTimeout      verify.Age
	tls               *tls.Config
}

// Define defines the flags.
func (o *Flags) Define(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.certFile, "tls-cert", "",
			"serve HTTPS with this certificate `file`, which is reloaded if it changes")
		f.StringVar(&o.keyFile, "tls-key", "", "private key `file` of the certificate")
		f.Var(cli.TextFlag("duration", &o.drainTimeout), "drain-timeout",
			"how long running requests may take to finish at shutdown (default 10s)")
	})
}

// DrainTimeout returns how long running requests may take to finish at shutdown.
func (o *Flags) DrainTimeout() time.Duration {
	return cmp.Or(time.Duration(o.drainTimeout), defaultDrainTimeout)
}

// LoadTLS loads the certificate, if the flags name one.
func (o *Flags) LoadTLS() error {
	if o.certFile == "" && o.keyFile == "" {
		return nil
	}
	c := &certificate{certFile: o.certFile, keyFile: o.keyFile}
	if _, err := c.get(nil); err != nil {
		return cli.WithHint(fmt.Errorf("cannot load the TLS certificate: %w", err),
			"give both --tls-cert and --tls-key, as PEM files")
	}
	o.tls = &tls.Config{GetCertificate: c.get, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	return nil
}

// Listen opens a listener, and also returns the start of its URL: "http://" or "https://".
func (o *Flags) Listen(address string) (_ net.Listener, scheme string, _ error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case err != nil:
		return nil, "", cli.WithHint(fmt.Errorf("cannot listen: %w", err), "choose another address with --listen")
	case o.tls != nil:
		return tls.NewListener(listener, o.tls), "https://", nil
	}
	return listener, "http://", nil
}

// Serve serves for as long as while runs, and then gives running requests the time drain to finish.
// The context of while ends when ctx does, or when the listener fails.
func Serve(
	ctx context.Context, server *http.Server, l net.Listener, drain time.Duration, while func(context.Context) error,
) error {
	server.ReadHeaderTimeout = headerTimeout
	running, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(l)
		stop()
	}()
	err := while(running)

	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
	defer cancel()
	if server.Shutdown(draining) != nil {
		_ = server.Close()
	}
	if cause := <-served; !errors.Is(cause, http.ErrServerClosed) {
		return cli.Exit(cli.Undecided, cause)
	}
	return err
}

// A certificate is reloaded when its file changes. It keeps the last good pair while a renewal is half written.
type certificate struct {
	certFile, keyFile string

	// mu guards modified and loaded.
	mu       sync.Mutex
	modified time.Time
	loaded   *tls.Certificate
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := os.Stat(c.certFile)
	if err == nil && (c.loaded == nil || !info.ModTime().Equal(c.modified)) {
		var pair tls.Certificate
		if pair, err = tls.LoadX509KeyPair(c.certFile, c.keyFile); err == nil {
			c.loaded, c.modified = &pair, info.ModTime()
		}
	}
	if c.loaded != nil {
		return c.loaded, nil
	}
	return nil, err
}

// A GCBudget says how much garbage may build up between two collections.
type GCBudget struct {
	Bytes uint64
	// A live heap smaller than MinLive counts as MinLive. A large one may always grow by MinPercent.
	MinLive    uint64
	MinPercent int
	Interval   time.Duration
}

// Maintain adjusts the garbage collector to the budget until ctx ends, unless the user has configured it.
// Unlike a memory limit, a budget cannot make a large heap collect all the time.
func (b GCBudget) Maintain(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	tick, current := time.Tick(b.Interval), 100
	for {
		metrics.Read(live)
		if percent := max(int(100*b.Bytes/max(live[0].Value.Uint64(), b.MinLive)), b.MinPercent); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
