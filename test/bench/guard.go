package main

import (
	"errors"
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
	// burst is the number of calls that one side makes in a row. If the sides took turns after each call,
	// the guard's deferred work, such as collecting garbage, would be counted for the baseline.
	burst = 200
)

// A guarded server is published, approved and pinned in a registry that runs on loopback.
type guarded struct {
	*user
	echo, relay string
	// own and resident are the most memory that a guard has had during its calls, in MB.
	own, resident float64
}

func (b *bench) guarded() (*guarded, error) {
	echo, echoErr := b.build("./test/bench/internal/echo")
	relay, relayErr := b.build("./test/bench/internal/relay")
	if err := errors.Join(echoErr, relayErr); err != nil {
		return nil, err
	}
	u, err := b.newPublisher(
		[]string{"capture", "--name", echoName, "--version", "1.0.0", "-o", "manifest.json", "--", echo},
		[]string{"publish", "manifest.json", "--key", "acme.key"},
		[]string{"review", "approve", echoName + "@1.0.0", "--waive", "test data"},
		[]string{"pin", echoName, "--yes", "--", echo},
	)
	return &guarded{user: u, echo: echo, relay: relay}, err
}

// newPublisher starts a registry, and runs the commands as its admin, whose acme.key may publish in com.acme.
func (b *bench) newPublisher(commands ...[]string) (*user, error) {
	data, err := os.MkdirTemp("", "assay-bench-guard-")
	if err != nil {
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
	for _, args := range append([][]string{
		{"publisher", "add", "acme", "--key", "acme.pub", "--namespace", "com.acme"},
		{"trust", "add", filepath.Join(r.Data, "trust.json")},
	}, commands...) {
		if err == nil {
			err = u.assay(args...)
		}
	}
	return u, err
}

func (g *guarded) guard() *exec.Cmd   { return g.command("guard", echoName) }
func (g *guarded) relayed() *exec.Cmd { return exec.CommandContext(g.bench.ctx, g.relay, g.echo) }

func guardRows(b *bench) error {
	g, err := b.guarded()
	if err != nil {
		return err
	}
	small, large := g.calls("64 B", "plain", 64, 3), g.calls("16 KiB, decoded by the server", "loud", 16<<10, 2)
	if err := errors.Join(small, large); err != nil {
		return err
	}
	b.report(figure{Work: "guard's own memory, without shared pages", Unit: "MB", Value: g.own, AtMost: 20})
	b.report(figure{Work: "guard's peak resident memory, with shared pages", Unit: "MB", Value: g.resident})
	return g.start()
}

// calls measures calls with size bytes of text. The median may take atMost times as long as the relay's.
func (g *guarded) calls(label, style string, size int, atMost float64) error {
	// Prose has line ends, quotes and letters beyond ASCII, each of which a JSON reader must stop for.
	const line = `A line of a café's \"daily\" notes, as a model might send them.\n`
	text := strings.Repeat(line, size/len(line))
	text += strings.Repeat("x", size-len(text))
	var taken [2]samples
	var sides [2]side
	guardCmd := g.guard()
	for i, cmd := range []*exec.Cmd{guardCmd, g.relayed()} {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		defer c.close()
		sides[i] = func() (time.Duration, error) {
			for range burst {
				took, err := c.echo(style, text)
				if err != nil {
					return 0, err
				}
				taken[i] = append(taken[i], took)
			}
			// The kernel keeps no peak of a process's own memory, so it is sampled after each burst.
			own, err := memory(guardCmd.Process.Pid, "RssAnon")
			g.own = max(g.own, own)
			return 0, err
		}
	}
	if _, _, err := g.bench.alternate(sides[0], sides[1]); err != nil {
		return err
	}
	guard, relay := taken[0][burst:], taken[1][burst:]
	slices.Sort(guard)
	slices.Sort(relay)
	f := figure{Work: "tools/call through the guard, " + label + ", median", Unit: "ms", AtMost: atMost}
	f.Value, f.Baseline = guard.median(), relay.median()
	g.bench.report(f)
	f.Work, f.AtMost = "tools/call through the guard, "+label+", p99", 0
	f.Value, f.Baseline = guard.quantile(0.99), relay.quantile(0.99)
	g.bench.report(f)
	resident, err := memory(guardCmd.Process.Pid, "VmHWM")
	g.resident = max(g.resident, resident)
	return err
}

// start measures the time from a server's start to its first list of tools. It has no target.
func (g *guarded) start() error {
	guard, relay, err := g.bench.alternate(timeToList(g.guard, "echo19"), timeToList(g.relayed, "echo19"))
	if err == nil {
		const work = "start to the first tools/list through the guard"
		g.bench.report(figure{Work: work, Unit: "ms", Value: guard.median(), Baseline: relay.median()})
	}
	return err
}
