package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

const connections = 8

// A caller makes GET requests over connections that stay open. It never decompresses.
type caller struct {
	bench  *bench
	client *http.Client
	base   string
	header http.Header
}

func (b *bench) caller(base string, header http.Header) caller {
	transport := &http.Transport{MaxIdleConnsPerHost: connections, DisableCompression: true}
	b.cleanup(transport.CloseIdleConnections)
	return caller{b, &http.Client{Transport: transport}, base, header}
}

// get leaves the answer in body, which must be a success.
func (c caller) get(path string, body *bytes.Buffer) error {
	req, err := http.NewRequestWithContext(c.bench.ctx, http.MethodGet, c.base+path, nil)
	if err != nil {
		return err
	}
	if c.header != nil {
		req.Header = c.header
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body.Reset()
	if _, err := io.Copy(body, resp.Body); err != nil || resp.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("GET %s: %s: %.300s", path, resp.Status, body)
}

// burst is a side that asks for the next n of the paths, going round them, over so many connections at once.
func (c caller) burst(paths []string, n, atOnce int) side {
	var next atomic.Int64
	bodies, errs := make([]bytes.Buffer, atOnce), make([]error, atOnce)
	return timed(func() error {
		var workers sync.WaitGroup
		for w := range atOnce {
			workers.Go(func() {
				for i := 0; i < n/atOnce && errs[w] == nil; i++ {
					errs[w] = c.get(paths[int(next.Add(1))%len(paths)], &bodies[w])
				}
			})
		}
		workers.Wait()
		return errors.Join(errs...)
	})
}
