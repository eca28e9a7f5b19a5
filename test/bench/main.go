// Command bench measures Assay's real binary on loopback, each row beside its baseline in the same run.
// docs/performance.md has the method and the figures.
//
//	go run ./test/bench [-rows NAME,…] [-time 3s] [-json]
//
// It exits with 1 if a row misses its target, and with 2 if one could not be measured.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A row is what -rows selects. It reports one or more figures.
type row struct {
	name    string
	measure func(*bench) error
}

func rows() []row {
	return []row{
		{"guard", guardRows},
		{"locked", lockedRow},
		{"sandbox", sandboxRows},
		{"gateway", gatewayRows},
		{"catalog", catalogRows},
		{"scale", scaleRows},
		{"reviewer", reviewerRows},
		{"fleet", fleetRows},
		{"footprint", footprintRows},
		{"lookalike", lookalikeRow},
	}
}

func main() { os.Exit(run()) }

func run() int {
	var names []string
	for _, r := range rows() {
		names = append(names, r.name)
	}
	b := &bench{sites: map[int]*site{}}
	chosen := flag.String("rows", strings.Join(names, ","), "the `rows` to measure")
	limit := flag.Duration("limit", 30*time.Minute, "give up after this long")
	flag.DurationVar(&b.time, "time", 3*time.Second, "how long to measure each side of a figure")
	flag.StringVar(&b.assay, "assay", "", "the `binary` to measure (default: build this checkout's)")
	flag.StringVar(&b.data, "data", filepath.Join(os.TempDir(), "assay-bench"),
		"`folder` that keeps the filled registries from run to run")
	flag.IntVar(&b.servers, "servers", 20_000, "the size of the smaller registry; the larger has ten times as many")
	flag.IntVar(&b.machines, "machines", 100_000, "the size of the larger fleet; the smaller has a tenth as many")
	flag.IntVar(&b.people, "people", 1000, "how many people use the gateway")
	flag.BoolVar(&b.json, "json", false, "print each figure as a line of JSON")
	flag.Parse()
	wanted := strings.Split(*chosen, ",")
	for _, name := range slices.Concat(wanted, flag.Args()) {
		if !slices.Contains(names, name) || flag.NArg() > 0 {
			fmt.Fprintf(os.Stderr, "bench: cannot measure %q; give -rows some of %s\n", name, strings.Join(names, ","))
			return 2
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	b.ctx = ctx
	defer b.close()
	if err := b.open(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		return 2
	}
	status := 0
	for _, r := range rows() {
		if b.row = r.name; !slices.Contains(wanted, r.name) {
			continue
		}
		if err := r.measure(b); err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", r.name, err)
			status = 2
		}
	}
	if b.missed {
		status = max(status, 1)
	}
	return status
}
