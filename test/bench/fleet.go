package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/test/internal/rig"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const (
	serversPerMachine = 5
	// readsPerTurn makes a turn long enough for many check-ins.
	readsPerTurn = 10 * burstOfReads
	// rareMachines have the release that "fleet list --server" asks for, whatever the size of the fleet.
	rareMachines = 100
	rareRelease  = "com.acme/rare@1.0.0"
	// officeSize is how many simulated machines share one address.
	officeSize = 250
)

// A simulatedFleet signs check-ins with a key for each machine, and sends them as a proxy in front of offices would.
type simulatedFleet struct {
	bench    *bench
	url      string
	origin   ledger.Origin
	client   *http.Client
	keys     []*signing.Key
	sequence atomic.Int64
}

// fleetRows measures check-ins beside the catalog's readers, and a question to a fleet beside one a tenth its size.
func fleetRows(b *bench) error {
	large, fleet, err := b.fleetSite(b.machines)
	if err != nil {
		return err
	}
	small, _, err := b.fleetSite(b.machines / growth)
	if err != nil {
		return err
	}
	reads := b.caller(large.URL, nil).burst(large.pages, readsPerTurn, connections)
	perSecond := float64(b.machines) / checkin.Interval.Seconds()
	var sent int
	var busy time.Duration
	loaded, idle, err := b.alternate(func() (time.Duration, error) {
		stop := fleet.keepCheckingIn(perSecond)
		took, err := reads()
		n, failure := stop()
		sent, busy = sent+n, busy+took
		return took, cmp.Or(err, failure)
	}, reads)
	if err != nil {
		return err
	}
	b.report(figure{
		Work: fmt.Sprintf("check-ins taken, beside those due from %d machines", b.machines), Unit: "/s",
		Value: float64(sent) / busy.Seconds(), Baseline: perSecond, AtLeast: 0.95,
	})
	b.report(figure{
		Work: "/v0.1 list during those check-ins, beside none", Unit: "/s", AtLeast: 0.5,
		Value: 1000 * readsPerTurn / loaded.median(), Baseline: 1000 * readsPerTurn / idle.median(),
	})
	ofLarge, ofSmall, err := b.alternate(listRare(large), listRare(small))
	if err != nil {
		return err
	}
	b.report(figure{
		Work: fmt.Sprintf("fleet list --server at %d machines, beside %d", b.machines, b.machines/growth), Unit: "ms",
		Value: ofLarge.median(), Baseline: ofSmall.median(), AtMost: 2,
	})
	return nil
}

func listRare(s *site) side {
	return timed(func() error {
		out, err := s.admin.command("fleet", "list", "--server", rareRelease).Output()
		if n := bytes.Count(out, []byte(rareRelease)); err == nil && n != rareMachines {
			err = fmt.Errorf("fleet list finds %d machines, want %d", n, rareMachines)
		}
		return err
	})
}

// fleetSite starts a registry with a small catalog, to which that many machines have checked in.
func (b *bench) fleetSite(machines int) (_ *site, _ *simulatedFleet, err error) {
	const servers = 200
	if machines < rareMachines {
		return nil, nil, fmt.Errorf("-machines must be at least %d", growth*rareMachines)
	}
	s, dir := &site{}, filepath.Join(b.work, fmt.Sprintf("fleet-%d", machines))
	if s.Registry, err = rig.Serve(dir, "--trusted-proxy", "127.0.0.1"); err != nil {
		return nil, nil, err
	}
	b.cleanup(s.Stop)
	if s.admin, err = b.newUser("ASSAY_REGISTRY="+s.URL, "ASSAY_TOKEN="+s.Token); err != nil {
		return nil, nil, err
	}
	c := b.caller(s.URL, nil)
	anchor, err := client.Client{Endpoint: endpoint.Endpoint{URL: s.URL}}.Anchor(b.ctx)
	if err != nil {
		return nil, nil, err
	}
	f := &simulatedFleet{bench: b, url: s.URL + "/api/v1/check-ins", origin: anchor.Origin, client: c.client}
	f.keys = make([]*signing.Key, machines)
	policy := filepath.Join(b.work, "policy.yaml")
	return s, f, inTurn(
		func() error { return fill(b.ctx, dir, servers) },
		func() error { return os.WriteFile(policy, []byte("checkIn: true\n"), 0o600) },
		func() error { return s.admin.assay("org", "apply", policy) },
		func() error { return s.walk(c, listPath) },
		f.enrol,
	)
}

// enrol has every machine check in once, as fast as the registry takes it.
func (f *simulatedFleet) enrol() error {
	var workers sync.WaitGroup
	errs := make([]error, connections)
	for w := range connections {
		workers.Go(func() {
			for i := w; i < len(f.keys) && errs[w] == nil; i += connections {
				if f.keys[i], errs[w] = signing.GenerateKey(); errs[w] == nil {
					errs[w] = f.checkIn(i)
				}
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

// keepCheckingIn starts check-ins at a steady rate, whether or not earlier ones have ended.
// stop returns how many the registry had taken by then.
func (f *simulatedFleet) keepCheckingIn(perSecond float64) (stop func() (int, error)) {
	ctx, cancel := context.WithCancelCause(f.bench.ctx)
	var running sync.WaitGroup
	var taken atomic.Int64
	running.Go(func() {
		for next := time.Now(); ctx.Err() == nil; {
			running.Go(func() {
				if err := f.checkIn(rand.IntN(len(f.keys))); err != nil {
					cancel(err)
				}
				taken.Add(1)
			})
			next = next.Add(time.Duration(float64(time.Second) / perSecond))
			select {
			case <-time.After(time.Until(next)):
			case <-ctx.Done():
			}
		}
	})
	return func() (int, error) {
		n, err := taken.Load(), context.Cause(ctx)
		cancel(nil)
		running.Wait()
		return int(n), err
	}
}

func (f *simulatedFleet) report(machine int) checkin.Report {
	name, now := checkin.Text(fmt.Sprintf("user%d", machine)), time.Now()
	r := checkin.Report{Origin: f.origin, Sequence: f.sequence.Add(1)}
	r.Machine = checkin.Machine{User: name, Host: name + "-laptop", Client: "1.0.0"}
	for i := range serversPerMachine {
		text := fmt.Sprintf("com.acme/server-%d-%d@1.%d.0", i, machine%40, machine%3)
		if spacing := len(f.keys) / rareMachines; i == 0 && machine%spacing == 0 && machine/spacing < rareMachines {
			text = rareRelease
		}
		ref, _ := manifest.ParseRef(text)
		r.Servers = append(r.Servers, checkin.Server{
			Release: ledger.Release{Ref: ref, Digest: manifest.Sum([]byte(text))}, State: checkin.OK, Present: true,
			Calls: r.Sequence, FirstUsed: now, LastUsed: now, Credentials: []checkin.Text{"API_TOKEN"},
		})
	}
	return r
}

func (f *simulatedFleet) checkIn(machine int) error {
	signed, err := f.report(machine).Sign(f.keys[machine])
	if err != nil {
		return err
	}
	body, err := json.Marshal(signed)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(f.bench.ctx, http.MethodPost, f.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	office := machine / officeSize
	req.Header.Set("X-Forwarded-For", fmt.Sprintf("10.0.%d.%d", office/256, office%256))
	resp, err := f.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	// Two check-ins of one machine may overtake each other.
	if err == nil && resp.StatusCode != http.StatusOK && !bytes.Contains(answer, []byte("a newer one")) {
		err = fmt.Errorf("a check-in is refused: %s", answer)
	}
	return err
}
