package main

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
)

const (
	listPath     = "/v0.1/servers?limit=50&version=latest"
	variedPaths  = 2000
	burstOfReads = 400
)

// catalogRows holds the MCP Registry API against a bare handler that writes the same bytes.
func catalogRows(b *bench) error {
	s, err := b.site(b.servers)
	if err != nil {
		return err
	}
	var gets []string
	for _, name := range s.names[:min(len(s.names), 5*variedPaths)] {
		gets = append(gets, "/v0.1/servers/"+url.PathEscape(name)+"/versions/latest")
	}
	for _, work := range []struct {
		what    string
		paths   []string
		header  http.Header
		atLeast float64
	}{
		{"list", s.pages, nil, 0.5},
		{"list with gzip", s.pages, http.Header{"Accept-Encoding": {"gzip"}}, 0.5},
		{"get", gets, nil, 0.5},
		{"search", searches(s.names), nil, 0.25},
	} {
		ours := b.caller(s.URL, work.header)
		address, stop, err := b.bare(ours, work.paths)
		if err != nil {
			return err
		}
		got, bare, err := b.alternate(ours.burst(work.paths, burstOfReads, connections),
			b.caller(address, work.header).burst(work.paths, burstOfReads, connections))
		if stop(); err != nil {
			return err
		}
		b.report(figure{
			Work: fmt.Sprintf("/v0.1 %s, beside a bare handler", work.what), Unit: "/s", AtLeast: work.atLeast,
			Value: 1000 * burstOfReads / got.median(), Baseline: 1000 * burstOfReads / bare.median(),
		})
	}
	return nil
}

// searches has, in equal parts: a word of a product, any 1 to 12 characters of a name, a whole name,
// and a text that no name has.
func searches(names []string) (paths []string) {
	r := rand.New(rand.NewPCG(1, 3))
	for i, name := range names[:min(len(names), variedPaths)] {
		_, product, _ := strings.Cut(name, "/")
		words, from := strings.Split(product, "-"), r.IntN(len(name))
		term := []string{words[r.IntN(len(words))], name[from:min(len(name), from+1+r.IntN(12))], name,
			product + words[0]}[i%4]
		paths = append(paths, listPath+"&search="+url.QueryEscape(term))
	}
	return paths
}

// bare starts the baseline, in a process of its own, with what the registry answers for the paths.
func (b *bench) bare(registry caller, paths []string) (address string, stop func(), err error) {
	answers := map[string][]byte{}
	for _, path := range paths {
		var body bytes.Buffer
		if err := registry.get(path, &body); err != nil {
			return "", nil, err
		}
		answers[path] = body.Bytes()
	}
	program, err := b.build("./test/bench/internal/bare")
	if err != nil {
		return "", nil, err
	}
	cmd := exec.CommandContext(b.ctx, program)
	cmd.Stderr = os.Stderr
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		in.Close()
		_ = cmd.Wait()
	}
	if err = gob.NewEncoder(in).Encode(answers); err == nil {
		_, err = fmt.Fscanln(out, &address)
	}
	if err != nil {
		stop()
	}
	return address, stop, err
}
