package proxy

import (
	"cmp"
	"os"
	"slices"
	"strconv"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/editors"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/inventory"
)

// startCheckIns gives the guards a reporter, which the caller must close after them.
func startCheckIns(a *cli.App, o *guard.Options, isGateway bool) *inventory.Reporter {
	o.Inventory = inventory.NewReporter(inventory.Options{
		Machine: func(projects []string) checkin.Machine { return describeMachine(a, projects) },
		Gateway: isGateway, Notice: o.Notice,
	})
	return o.Inventory
}

func describeMachine(a *cli.App, projects []string) checkin.Machine {
	host, _ := os.Hostname()
	m := checkin.Machine{
		User: checkin.NewText(accountName()), Host: checkin.NewText(host),
		Workload: checkin.NewText(os.Getenv("ASSAY_WORKLOAD")), Client: checkin.NewText(a.Build.Version),
	}
	// A guard with a global pin may run in a project that has no lockfile.
	here, _ := editors.ProjectRoot(".")
	for _, s := range editors.WithoutGuard(append(projects, here)) {
		entry := checkin.Entry{Editor: checkin.NewText(string(s.Editor)), Key: checkin.NewText(s.Key)}
		if len(m.Unguarded) <= checkin.MaxEntries && !slices.Contains(m.Unguarded, entry) {
			m.Unguarded = append(m.Unguarded, entry)
		}
	}
	return m
}

// accountName returns the user's name, or the numeric id of an account without one, as in many containers.
func accountName() string { return cmp.Or(cli.UserName(), strconv.Itoa(os.Getuid())) }
