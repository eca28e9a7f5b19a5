package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/verify"
)

// operating has the settings of a registry or a gateway that runs as a service. The zero value logs only faults.
type operating struct {
	logFormat, logLevel       string
	tlsCert, tlsKey           string
	trustedProxies            []string
	readTimeout, drainTimeout verify.Age

	proxies []netip.Prefix
}

func (o *operating) operatingFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.logFormat, "log-format", "text", "`format` of the log: text or json")
		f.StringVar(&o.logLevel, "log-level", "info", "`level`: debug also logs reads; info, warn or error")
		f.StringVar(&o.tlsCert, "tls-cert", "", "serve HTTPS with this certificate `file`, which is read again when it changes")
		f.StringVar(&o.tlsKey, "tls-key", "", "the certificate's private key `file`")
		f.StringSliceVar(&o.trustedProxies, "trusted-proxy", nil, "`address` or CIDR range of a proxy whose X-Forwarded-For is believed")
		f.Var(textFlag("duration", &o.readTimeout), "read-timeout", "limit on receiving one request (default 1m)")
		f.Var(textFlag("duration", &o.drainTimeout), "drain-timeout", "how long requests may finish at shutdown (default 10s)")
	})
}

// prepare checks the settings before anything is started.
func (o *operating) prepare() (*slog.Logger, *tls.Config, error) {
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
		o.proxies = append(o.proxies, prefix)
	}
	if o.tlsCert == "" && o.tlsKey == "" {
		return log, nil, nil
	}
	c := &certificate{certFile: o.tlsCert, keyFile: o.tlsKey}
	if _, err := c.get(nil); err != nil {
		return nil, nil, hinted{fmt.Errorf("cannot load the TLS certificate: %w", err), "give both --tls-cert and --tls-key, as PEM files"}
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
