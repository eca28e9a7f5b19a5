package main

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/test/internal/rig"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	growth   = 10
	maxSlack = 1.5
	pins     = 50
	// maxPushes bounds what a run adds to the registries that it keeps.
	maxPushes          = 100
	readsInOneTurn     = 100
	turnsWithoutTarget = 30
)

// A pair is a registry and one a tenth its size, in that order.
type pair struct {
	*bench
	sites [2]*site
}

func (b *bench) pair() (p pair, err error) {
	if p.sites[1], err = b.site(b.servers); err == nil {
		p.sites[0], err = b.site(growth * b.servers)
	}
	p.bench = b
	return p, err
}

func (p pair) show(what string, large, small samples, each, atMost float64) {
	what = fmt.Sprintf("%s, %d servers beside %d", what, growth*p.servers, p.servers)
	p.report(figure{Work: what, Unit: "ms", Value: large.median() / each, Baseline: small.median() / each,
		AtMost: atMost})
}

// compare measures at both sizes the side that prepare returns, which does its work so many times.
func (p pair) compare(what string, each, atMost float64, prepare func(*site) (side, error)) (err error) {
	var sides [2]side
	for i, s := range p.sites {
		if sides[i], err = prepare(s); err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	turns := math.MaxInt
	if atMost == 0 {
		turns = turnsWithoutTarget
	}
	large, small, err := p.alternateUpTo(turns, sides[0], sides[1])
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	p.show(what, large, small, each, atMost)
	return nil
}

// reads compares GET requests that are made one after another.
func (p pair) reads(
	what string, each int, atMost float64, header func(*site) http.Header, paths func(*site) []string,
) error {
	return p.compare(what, float64(each), atMost, func(s *site) (side, error) {
		c, all := p.caller(s.URL, header(s)), paths(s)
		if each == 1 {
			return c.burst(all, 1, 1), nil
		}
		// The smaller registry would otherwise be the only one to meet its pages a second time.
		_, err := c.burst(all, len(all), 1)()
		return c.burst(all, each, 1), err
	})
}

func anonymous(*site) http.Header { return nil }

func scaleRows(b *bench) error {
	p, err := b.pair()
	if err != nil {
		return err
	}
	terms := searches(p.sites[1].names)
	return inTurn(
		p.pushes,
		func() error {
			return p.reads("list", readsInOneTurn, maxSlack, anonymous, func(s *site) []string { return s.pages })
		},
		func() error {
			return p.reads("search", readsInOneTurn, maxSlack, anonymous, func(*site) []string { return terms })
		},
		func() error { return p.compare("assay resolve", 1, maxSlack, b.resolver) },
		func() error { return p.compare("a fresh client's verify of 50 pins", 1, maxSlack, b.verifier) },
	)
}

func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// pushes publishes and approves the same new servers at both sizes. It times the calls alone: the start
// of a process would hide a difference.
func (p pair) pushes() error {
	seed, prefix := uint64(time.Now().UnixNano()), filepath.Join(p.work, "newcomer")
	if err := rig.WriteKey(prefix); err != nil {
		return err
	}
	pem, _ := os.ReadFile(prefix + ".key")
	key, err := signing.ParseKey(pem, nil)
	if err != nil {
		return err
	}
	var sides [2]side
	var approvals [2]samples
	for i, s := range p.sites {
		in, id := newInventor(seed), fmt.Sprintf("run-%x", seed)
		namespace := ledger.Namespace("org." + in.coin(4))
		if err := s.admin.assay("publisher", "add", id, "--key", prefix+".pub", "--namespace",
			string(namespace)); err != nil {
			return err
		}
		api := client.Client{Endpoint: endpoint.Endpoint{URL: s.URL, Token: s.Token}}
		sides[i] = func() (time.Duration, error) {
			file := in.design(in.name(string(namespace))).manifest("1.0.0")
			bundle, err := key.Sign(file)
			if err != nil {
				return 0, err
			}
			began := time.Now()
			receipt, err := api.Publish(p.ctx, model.Push{Manifest: file, Bundle: bundle})
			if err != nil {
				return 0, err
			}
			published := time.Now()
			_, err = api.Approve(p.ctx, model.ApprovalRequest{Ref: receipt.Ref, Waive: "made up for the benchmark"})
			approvals[i] = append(approvals[i], time.Since(published))
			return published.Sub(began), err
		}
	}
	large, small, err := p.alternateUpTo(maxPushes, sides[0], sides[1])
	if err != nil {
		return err
	}
	p.show("publish", large, small, 1, maxSlack)
	slices.Sort(approvals[0])
	slices.Sort(approvals[1])
	p.show("approve", approvals[0], approvals[1], 1, maxSlack)
	return nil
}
