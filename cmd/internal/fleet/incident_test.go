package fleet

import (
	"slices"
	"testing"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func TestAnEndedPodIsNotWaitedFor(t *testing.T) {
	device := func(id string, workload checkin.Text, present bool) model.Device {
		var s model.DeviceServer
		s.State, s.Withdrawal = checkin.OK, ledger.Revoked
		machine := checkin.Machine{Workload: workload}
		return model.Device{ID: id, Machine: machine, Present: present, Servers: []model.DeviceServer{s}}
	}
	revoked := []model.Listed{{Release: model.Release{State: ledger.Revoked}}}
	in := newIncident(manifest.Ref{}, revoked, []model.Device{
		device("ended pod", "shop/agent", false), device("pod", "shop/agent", true), device("silent laptop", "", false),
	})
	if !slices.Equal(in.NotHeard, []string{"pod", "silent laptop"}) || len(in.Machines) != 3 || len(in.Gaps) != 1 {
		t.Errorf("got %+v", in)
	}
}
