package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// filledMark is in a data folder whose fill has ended. A change to what a fill writes needs a new name.
const filledMark = "filled-1"

// filled returns the data folder of a registry of that size, which it fills unless an earlier run has.
func (b *bench) filled(servers int) (string, error) {
	dir := filepath.Join(b.data, fmt.Sprintf("servers-%d", servers))
	if _, err := os.Stat(filepath.Join(dir, filledMark)); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	r, err := rig.Serve(dir)
	if err != nil {
		return "", err
	}
	defer r.Stop()
	if err := fill(b.ctx, dir, servers); err != nil {
		return "", fmt.Errorf("cannot fill %s: %w", dir, err)
	}
	return dir, os.WriteFile(filepath.Join(dir, filledMark), nil, 0o600)
}

// A site is a filled registry that runs until the end of the run.
type site struct {
	*rig.Registry
	admin *user
	// pages has the path of every page of the list, and names every server's name. Both are shuffled.
	pages, names []string
	// started is the time to the first answer, and prepared the time from there until nothing is left to do first.
	started, prepared time.Duration
}

func (b *bench) site(servers int) (*site, error) {
	if s := b.sites[servers]; s != nil {
		return s, nil
	}
	dir, err := b.filled(servers)
	if err != nil {
		return nil, err
	}
	s, began := &site{}, time.Now()
	if s.Registry, err = rig.Serve(dir, "--rate-burst", "100000"); err != nil {
		return nil, err
	}
	b.cleanup(s.Stop)
	if s.admin, err = b.newUser("ASSAY_REGISTRY="+s.URL, "ASSAY_TOKEN="+s.Token); err != nil {
		return nil, err
	}
	c, body := b.caller(s.URL, asAdmin(s)), &bytes.Buffer{}
	if err := c.get(listPath, body); err != nil {
		return nil, err
	}
	s.started = time.Since(began)
	// The console's search ends when every server is indexed, and a review when every tool's name is.
	if err := inTurn(
		func() error { return s.walk(c, listPath) },
		// Releases that are not the latest are prepared last, which would otherwise go on beneath the rows.
		func() error { return new(site).walk(c, "/v0.1/servers?limit=100&include_deleted=true") },
		func() error { return awaitSearch(c, body) },
		func() error { return c.get(s.reviews()[0], body) },
	); err != nil {
		return nil, err
	}
	if len(s.names) < servers {
		return nil, fmt.Errorf("%s lists only %d servers; remove it", dir, len(s.names))
	}
	s.prepared, b.sites[servers] = time.Since(began)-s.started, s
	return s, awaitSummaries(b.ctx, dir)
}

// awaitSearch repeats a search for as long as it is refused because its index is being built.
func awaitSearch(c caller, body *bytes.Buffer) error {
	for {
		body.Reset()
		if err := c.get("/?q=absent", body); err == nil || !bytes.Contains(body.Bytes(), []byte("is being built")) {
			return err
		}
	}
}

// walk reads a whole list.
func (s *site) walk(c caller, first string) error {
	valuesOf := func(body []byte, key string) (values []string) {
		for _, rest := range bytes.Split(body, []byte(key))[1:] {
			values = append(values, string(rest[:bytes.IndexByte(rest, '"')]))
		}
		return values
	}
	var body bytes.Buffer
	for path := first; path != ""; {
		if err := c.get(path, &body); err != nil {
			return err
		}
		s.pages, s.names, path = append(s.pages, path),
			append(s.names, valuesOf(body.Bytes(), `"server":{"name":"`)...), ""
		for _, cursor := range valuesOf(body.Bytes(), `"nextCursor":"`) {
			path = first + "&cursor=" + cursor
		}
	}
	r := rand.New(rand.NewPCG(1, 4))
	for _, list := range [][]string{s.pages, s.names} {
		r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	}
	return nil
}
