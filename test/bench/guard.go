package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const (
	echoName = "com.acme/echo"
	// burst is the number of calls that one side makes in a row. One by one, whatever a guard leaves
	// for later, such as collecting garbage, would fall into the baseline's turn.
	burst = 200
)

// A guarded server is published, approved and pinned in a registry that runs on loopback.
type guarded struct {
	*user
	echo, relay string
	// busiest is the most memory that a guard has had after its calls.
	busiest float64
}

func (b *bench) guarded() (*guarded, error) {
	echo, echoErr := b.build("./test/bench/internal/echo")
	relay, relayErr := b.build("./test/bench/internal/relay")
	data, err := os.MkdirTemp("", "assay-bench-guard-")
	if err := errors.Join(echoErr, relayErr, err); err != nil {
		return nil, err
	}
	b.cleanup(func() { os.RemoveAll(data) })
	r, err := rig.Serve(data)
	if err != nil {
		return nil, err
	}
	b.cleanup(r.Stop)
	u, err := b.newUser("ASSAY_REGISTRY="+r.URL, "ASSAY_TOKEN="+r.Token)
	if err == nil {
		err = rig.WriteKey(filepath.Join(u.dir, "acme"))
	}
	for _, args := range [][]string{
		{"publisher", "add", "acme", "--key", "acme.pub", "--namespace", "com.acme"},
		{"trust", "add", filepath.Join(r.Data, "trust.json")},
		{"capture", "--name", echoName, "--version", "1.0.0", "-o", "manifest.json", "--", echo},
		{"publish", "manifest.json", "--key", "acme.key"},
		{"review", "approve", echoName + "@1.0.0", "--waive", "test data"},
		{"pin", echoName, "--yes", "--", echo},
	} {
		if err == nil {
			err = u.assay(args...)
		}
	}
	return &guarded{user: u, echo: echo, relay: relay}, err
}

func (g *guarded) guard() *exec.Cmd   { return g.command("guard", echoName) }
func (g *guarded) relayed() *exec.Cmd { return exec.CommandContext(g.bench.ctx, g.relay, g.echo) }
func (g *guarded) direct() *exec.Cmd  { return exec.CommandContext(g.bench.ctx, g.echo) }

func guardRows(b *bench) error {
	g, err := b.guarded()
	if err != nil {
		return err
	}
	return errors.Join(g.calls("64 B", "plain", 64), g.calls("16 KiB", "plain", 16<<10),
		g.calls("64 B, decoded by the server", "loud", 64), g.calls("16 KiB, decoded by the server", "loud", 16<<10), g.start())
}

func (g *guarded) calls(label, style string, size int) error {
	// Prose has line ends, quotes and letters beyond ASCII, each of which a JSON reader must stop for.
	const line = `A line of a café's \"daily\" notes, as a model might send them.\n`
	text := strings.Repeat(line, size/len(line))
	text += strings.Repeat("x", size-len(text))
	var taken [2]samples
	var sides [2]side
	var pids [2]int
	for i, cmd := range []*exec.Cmd{g.guard(), g.relayed()} {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		defer c.close()
		pids[i] = cmd.Process.Pid
		sides[i] = func() (time.Duration, error) {
			for range burst {
				took, err := c.echo(style, text)
				if taken[i] = append(taken[i], took); err != nil {
					return 0, err
				}
			}
			return 0, nil
		}
	}
	if _, _, err := g.bench.alternate(sides[0], sides[1]); err != nil {
		return err
	}
	guard, relay := samples(slices.Sorted(slices.Values(taken[0][burst:]))), samples(slices.Sorted(slices.Values(taken[1][burst:])))
	work := "tools/call through the guard, " + label
	g.bench.report(figure{Work: work + ", median", Unit: "ms", Value: guard.median(), Baseline: relay.median(), AtMost: 2})
	g.bench.report(figure{Work: work + ", p99", Unit: "ms", Value: guard.quantile(0.99), Baseline: relay.quantile(0.99), AtMost: 3})
	resident, err := peakResident(pids[0])
	g.busiest = max(g.busiest, resident)
	return err
}

// start holds what the guard adds to a server's own start against what the relay adds.
func (g *guarded) start() error {
	var resident, private float64
	var direct samples
	toList := func(cmd *exec.Cmd) (time.Duration, error) {
		began := time.Now()
		c, err := connect(cmd)
		if err != nil {
			return 0, err
		}
		took := time.Since(began)
		defer c.close()
		now, err := peakResident(cmd.Process.Pid)
		resident, private = max(resident, now), max(private, privateResident(cmd.Process.Pid))
		return took, err
	}
	guard, relay, err := g.bench.alternate(func() (time.Duration, error) { return toList(g.guard()) }, func() (time.Duration, error) {
		// Each of the two comes first as often, since a start after the guard's finds colder caches.
		cmds, took := [2]*exec.Cmd{g.direct(), g.relayed()}, [2]time.Duration{}
		for _, i := range [2]int{len(direct) / 2 % 2, 1 - len(direct)/2%2} {
			var err error
			if took[i], err = toList(cmds[i]); err != nil {
				return 0, err
			}
		}
		direct = append(direct, took[0])
		return took[1], nil
	})
	if err != nil {
		return err
	}
	slices.Sort(direct)
	if relay.median() <= direct.median() {
		return fmt.Errorf("the relay seems to add no time to a start of %.1f ms: the machine is too busy", direct.median())
	}
	g.bench.report(figure{Work: "time that the guard adds from start to first tools/list", Unit: "ms", Value: guard.median() - direct.median(), Baseline: relay.median() - direct.median(), AtMost: 10})
	g.bench.report(figure{Work: "guard's peak resident memory by then", Unit: "MB", Value: resident, AtMost: 40})
	g.bench.report(figure{Work: "of which its own, and not the binary's shared pages", Unit: "MB", Value: private})
	g.bench.report(figure{Work: "guard's peak resident memory after the calls", Unit: "MB", Value: g.busiest, AtMost: 40})
	return nil
}

// privateResident is for a process that [peakResident] has read.
func privateResident(pid int) (mb float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(rest, &mb)
	return mb * 1024 / 1e6
}
