package main

import (
	"os"
	"path/filepath"
	"time"
)

func (b *bench) developer(s *site) (*user, error) {
	u, err := b.newUser("ASSAY_REGISTRY=" + s.URL)
	if err != nil {
		return nil, err
	}
	return u, u.assay("trust", "add", filepath.Join(s.Data, "trust.json"))
}

// resolver resolves another name each time.
func (b *bench) resolver(s *site) (side, error) {
	u, err := b.developer(s)
	turn := 0
	return timed(func() error {
		turn++
		return u.assay("resolve", s.names[turn%len(s.names)])
	}), err
}

// verifier checks one lockfile, each time as someone who has only just added the registry's trust.
func (b *bench) verifier(s *site) (side, error) {
	author, err := b.developer(s)
	for _, name := range s.names[:min(len(s.names), pins)] {
		if err == nil {
			err = author.assay("pin", name, "--yes")
		}
	}
	return func() (time.Duration, error) {
		fresh, err := b.developer(s)
		if err != nil {
			return 0, err
		}
		defer os.RemoveAll(fresh.dir)
		return timed(func() error {
			return fresh.assay("verify", "--no-connect", "--lock", filepath.Join(author.dir, "mcp-tools.lock"))
		})()
	}, err
}
