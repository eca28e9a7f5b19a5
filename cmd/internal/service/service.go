// Package service holds what the commands that listen for HTTP share: logging, TLS, time limits and memory use.
package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify"
)

const (
	HeaderTimeout = 10 * time.Second
	BodyTimeout   = time.Minute
	AnswerTimeout = 10 * time.Minute
	DrainTimeout  = 10 * time.Second
)

// Flags has the settings of a registry or a gateway that runs as a service. The zero value logs only faults.
type Flags struct {
	logFormat, logLevel       string
	TLSCert, TLSKey           string
	trustedProxies            []string
	ReadTimeout, DrainTimeout verify.Age

	Proxies []netip.Prefix
}

func (o *Flags) Define(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.logFormat, "log-format", "text", "`format` of the log: text or json")
		f.StringVar(&o.logLevel, "log-level", "info", "`level`: debug also logs reads; info, warn or error")
		f.StringVar(&o.TLSCert, "tls-cert", "", "serve HTTPS with this certificate `file`, which is read again when it changes")
		f.StringVar(&o.TLSKey, "tls-key", "", "the certificate's private key `file`")
		f.StringSliceVar(&o.trustedProxies, "trusted-proxy", nil, "`address` or CIDR range of a proxy whose X-Forwarded-For is believed")
		f.Var(cli.TextFlag("duration", &o.ReadTimeout), "read-timeout", "limit on receiving one request (default 1m)")
		f.Var(cli.TextFlag("duration", &o.DrainTimeout), "drain-timeout", "how long requests may finish at shutdown (default 10s)")
	})
}

// Prepare checks the settings before anything is started.
func (o *Flags) Prepare() (*slog.Logger, *tls.Config, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(cmp.Or(o.logLevel, "warn"))) != nil || !slices.Contains([]string{"", "text", "json"}, o.logFormat) {
		return nil, nil, errors.New("log-level is debug, info, warn or error, and log-format is text or json")
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	if o.logFormat == "json" {
		log = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	}
	for _, text := range o.trustedProxies {
		prefix, err := netip.ParsePrefix(text)
		if address, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, nil, fmt.Errorf("trusted-proxy: %q is neither an address nor a range such as 10.0.0.0/8", text)
		}
		o.Proxies = append(o.Proxies, prefix)
	}
	if o.TLSCert == "" && o.TLSKey == "" {
		return log, nil, nil
	}
	c := &certificate{certFile: o.TLSCert, keyFile: o.TLSKey}
	if _, err := c.get(nil); err != nil {
		return nil, nil, cli.WithHint(fmt.Errorf("cannot load the TLS certificate: %w", err), "give both --tls-cert and --tls-key, as PEM files")
	}
	return log, &tls.Config{GetCertificate: c.get, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}, nil
}

// A certificate follows its files, and keeps the last good pair while a renewal is half written.
type certificate struct {
	certFile, keyFile string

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

// Listen also returns how a URL of the listener starts. A nil config means plain HTTP.
func Listen(address string, config *tls.Config) (_ net.Listener, scheme string, _ error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case err != nil:
		return nil, "", cli.WithHint(fmt.Errorf("cannot listen: %w", err), "choose another address with --listen")
	case config != nil:
		return tls.NewListener(listener, config), "https://", nil
	}
	return listener, "http://", nil
}

// A Headroom is how much garbage may gather between two collections.
type Headroom struct {
	bytes uint64
	// A heap smaller than leastLive may grow as if that were live. A large one may grow by leastPercent.
	leastLive    uint64
	leastPercent int
	every        time.Duration
}

// A server's heap is mostly its index, which lives for good. Go would let garbage grow as large again.
func ServerHeadroom() Headroom {
	return Headroom{48 << 20, 16 << 20, 20, 250 * time.Millisecond}
}

// A guard's heap is so small that Go would collect after every hundred large calls, which shows in the slowest.
func GuardHeadroom() Headroom { return Headroom{8 << 20, 4 << 20, 100, 5 * time.Second} }

// Keep holds the collector to h until ctx ends. Unlike a memory limit, that cannot choke a large heap.
func (h Headroom) Keep(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live, tick, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.Tick(h.every), 100
	for {
		metrics.Read(live)
		if percent := max(int(100*h.bytes/max(live[0].Value.Uint64(), h.leastLive)), h.leastPercent); percent != set {
			set = percent
			debug.SetGCPercent(percent)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
