package registry

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestCheckInOutlastsAFrozenReplica(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(f.Org.Apply(ctx, "test", model.PolicyRequest{Text: "checkIn: true\n"}))
	// A frozen replica leaves a transaction that has the mark of a lease, and no keeper.
	frozen := must(f.storage.db.Begin(ctx))
	defer func() { _ = frozen.Rollback(ctx) }()
	must(frozen.Exec(ctx, `SELECT pg_advisory_xact_lock_shared(x'61737301'::int, pg_backend_pid()); LOCK devices`))
	r := checkin.Verified{Device: manifest.Sum(nil), Report: checkin.Report{Sequence: 1}}
	if err := f.Fleet.CheckIn(ctx, r, ""); err != nil {
		t.Error(err)
	}
}

func TestFleetHistory(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(f.Org.Apply(ctx, "test", model.PolicyRequest{Text: "checkIn: true\n"}))
	var sequence int64
	checkIn := func(device int, servers ...checkin.Server) {
		t.Helper()
		sequence++
		report := checkin.Report{Sequence: sequence, Servers: servers}
		r := checkin.Verified{Device: manifest.Sum(fmt.Append(nil, device)), Report: report}
		if err := f.Fleet.CheckIn(ctx, r, ""); err != nil {
			t.Fatal(err)
		}
	}
	notes := ledger.Release{Ref: ref("com.acme/Notes@1"), Digest: manifest.Sum(nil)}
	devices := func(ever bool) []model.Device {
		return must(f.Fleet.Devices(ctx, model.DeviceFilter{Server: ref("com.acme/notes"), Ever: ever}))
	}
	yesterday := time.Now().UTC().Add(-24 * time.Hour).Truncate(time.Second)
	used := checkin.Server{
		Release: notes, State: checkin.OK, Present: true, Calls: 7, FirstUsed: yesterday,
		LastUsed: yesterday.AddDate(5, 0, 0), Credentials: []checkin.Text{"KEY"},
	}

	// A machine that has lost its own history takes nothing from the registry's.
	checkIn(0, used)
	checkIn(0, checkin.Server{Release: notes, State: checkin.OK, Present: true, Credentials: []checkin.Text{"NEW"}})
	checkIn(0)
	s := devices(true)[0].Servers[0]
	if s.Present || s.Calls != 7 || !s.FirstUsed.Equal(yesterday) || s.LastUsed.After(time.Now()) ||
		fmt.Sprint(s.Credentials) != "[KEY NEW]" || len(devices(false)) != 0 {
		t.Errorf("the history is %+v, and %d devices have it now", s, len(devices(false)))
	}

	for device := range model.PageSize + 1 {
		checkIn(device, used)
	}
	next := model.DeviceFilter{Server: notes.Ref, After: devices(false)[model.PageSize-1].ID}
	if page := must(f.Fleet.Devices(ctx, next)); len(page) != 1 {
		t.Errorf("the second page has %d devices, want 1", len(page))
	}
	if counts := must(f.Fleet.Policies(ctx)); len(counts) != 1 || counts[0].Machines != model.PageSize+1 {
		t.Errorf("the counts by policy are %v", counts)
	}

	f.sql(`UPDATE devices SET present_until = now()`)
	if n := must(f.Fleet.Count(ctx, notes.Name, notes.Version)); n != 0 || len(devices(true)) == 0 {
		t.Errorf("%d absent machines are counted, and %d are in the history", n, len(devices(true)))
	}
	f.sql(`UPDATE devices SET last_seen = now() - interval '401 days'`)
	checkIn(0, used)
	if err := f.Fleet.Prune(ctx); err != nil || len(devices(true)) != 1 {
		t.Errorf("pruning leaves %d devices (%v), want 1", len(devices(true)), err)
	}
}

func TestEndedPodsAreMerged(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(f.Org.Apply(ctx, "test", model.PolicyRequest{Text: "checkIn: true\n"}))
	start := time.Now().UTC().Add(-30 * 24 * time.Hour).Truncate(time.Second)
	checkIn := func(day int, workload, credential checkin.Text) {
		t.Helper()
		at := start.AddDate(0, 0, day)
		r := checkin.Verified{Device: manifest.Digest{byte(day)}}
		r.Workload, r.Servers = workload, []checkin.Server{{
			Release: ledger.Release{Ref: ref("com.acme/notes@1"), Digest: manifest.Sum(nil)}, State: checkin.OK,
			Present: true, Calls: 2, FirstUsed: at, LastUsed: at, Credentials: []checkin.Text{credential},
		}}
		if err := f.Fleet.CheckIn(ctx, r, ""); err != nil {
			t.Fatal(err)
		}
	}
	for day := range 3 {
		checkIn(day, "shop/agent", "KEY")
	}
	checkIn(3, "shop/agent", "OTHER_KEY")
	checkIn(4, "shop/mailer", "KEY")
	checkIn(5, "", "KEY")
	checkIn(6, "", "KEY")
	f.sql(`UPDATE devices SET last_seen = last_seen - interval '2 days'`)
	checkIn(7, "shop/agent", "KEY")

	if err := errors.Join(f.Fleet.Prune(ctx), f.Fleet.Prune(ctx)); err != nil {
		t.Fatal(err)
	}
	devices := must(f.Fleet.Devices(ctx, model.DeviceFilter{Ever: true}))
	if len(devices) != 6 {
		t.Fatalf("%d devices are left, want all but the first two", len(devices))
	}
	s := devices[0].Servers[0]
	if s.Calls != 6 || !s.FirstUsed.Equal(start) || !s.LastUsed.Equal(start.AddDate(0, 0, 2)) {
		t.Errorf("the merged pods have %+v", s)
	}
}
