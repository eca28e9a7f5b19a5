package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/manifest"
)

// An incident says who has run a release, or any release of a name.
type incident struct {
	manifest.Ref
	// Withdrawn has the registry's record of each of the releases that is withdrawn.
	Withdrawn []model.Listed `json:"withdrawn"`
	People    []*affected    `json:"people"`
	Machines  []use          `json:"machines"`
	// NotHeard has the ids of the machines that have not reported a withdrawal of a release that they had.
	NotHeard    []string `json:"notHeard"`
	Credentials []string `json:"credentials"`
	// Gaps say what could not be found out, so that silence is not taken for good news.
	Gaps []string `json:"gaps"`

	// people has People by their names as they are shown.
	people map[string]*affected
}

// An affected person has run the server, or has called it through a gateway.
type affected struct {
	Name     string `json:"name"`
	Verified bool   `json:"verified"`
	// Credentials is empty for a gateway's caller, since the server gets the gateway's credentials.
	Credentials []string `json:"credentials"`
	Machines    []string `json:"machines"`
}

// A use is one release on one machine.
type use struct {
	Device   string    `json:"id"`
	User     string    `json:"user"`
	Verified bool      `json:"verified"`
	Where    string    `json:"where"`
	LastSeen time.Time `json:"lastSeen"`
	model.DeviceServer
	NotHeard bool `json:"notHeard"`
}

// Incident prints who has run a release, and what to do about it.
func Incident(ctx context.Context, a *cli.App, ref manifest.Ref) error {
	c, err := a.Client()
	if err != nil {
		return err
	}
	devices, err := c.Org().Devices(ctx, model.DeviceFilter{Server: ref, Ever: true})
	if err != nil {
		return err
	}
	releases, err := c.Releases(ctx, ref.Name, "")
	if err != nil {
		return err
	}
	releases = slices.DeleteFunc(releases, func(r model.Listed) bool {
		return ref.Version != "" && r.Version != ref.Version
	})
	// A misspelt name must not look like an incident that affects nobody.
	if len(releases)+len(devices) == 0 {
		return cli.Exitf(cli.Failed, "%s is not in this registry, and no machine has reported it", ref)
	}
	old, err := c.Org().OldClients(ctx)
	if err != nil {
		return err
	}
	in := newIncident(ref, releases, devices)
	if len(devices) == 0 {
		in.Gaps = append(in.Gaps, "no machine has reported it; "+noCheckIns)
	}
	if len(old) > 0 {
		in.Gaps = append(in.Gaps, `some clients are too old to check in; "assay fleet outdated" lists their addresses`)
	}
	return cli.Print(a.Out, in, func() { in.show(a.Out) })
}

func newIncident(ref manifest.Ref, releases []model.Listed, devices []model.Device) *incident {
	in := &incident{Ref: ref, people: map[string]*affected{}}
	in.Withdrawn = slices.DeleteFunc(releases, func(r model.Listed) bool { return !model.IsWithdrawal(r.State) })
	for _, d := range devices {
		in.addDevice(d)
	}
	if slices.ContainsFunc(devices, isEndedPod) && len(in.Withdrawn) > 0 {
		in.Gaps = append(in.Gaps, "pods that no longer check in count as ended, and not as unaware of the withdrawal")
	}
	for _, key := range slices.Sorted(maps.Keys(in.people)) {
		p := in.people[key]
		p.Machines, p.Credentials = sortedSet(p.Machines), sortedSet(p.Credentials)
		in.People, in.Credentials = append(in.People, p), append(in.Credentials, p.Credentials...)
	}
	in.NotHeard, in.Credentials = sortedSet(in.NotHeard), sortedSet(in.Credentials)
	return in
}

func isEndedPod(d model.Device) bool { return d.Workload != "" && !d.Present }

func (in *incident) addDevice(d model.Device) {
	if d.Truncated {
		in.Gaps = append(in.Gaps, "the device "+shortID(d.ID)+" had more to report than a check-in can hold")
	}
	for _, s := range d.Servers {
		u := use{
			Device: d.ID, User: cmp.Or(d.SignedInAs, string(d.User)), Verified: d.SignedInAs != "", Where: place(d),
			LastSeen: d.LastSeen, DeviceServer: s, NotHeard: s.NotHeard() && !isEndedPod(d),
		}
		in.Machines = append(in.Machines, u)
		if u.NotHeard {
			in.NotHeard = append(in.NotHeard, d.ID)
		}
		if !s.FirstUsed.IsZero() {
			in.addPerson(u.User, u.Verified, d.ID, s.Credentials)
		}
		for _, caller := range s.Callers {
			// Only the gateway's word stands behind this name.
			in.addPerson(string(caller), false, d.ID, nil)
		}
	}
}

func (in *incident) addPerson(name string, verified bool, device string, credentials []checkin.Text) {
	key := person(name, verified)
	p := cmp.Or(in.people[key], &affected{Name: name, Verified: verified})
	in.people[key], p.Machines = p, append(p.Machines, device)
	for _, credential := range credentials {
		p.Credentials = append(p.Credentials, string(credential))
	}
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

func (in *incident) show(out *cli.Output) {
	for _, r := range in.Withdrawn {
		out.Line("%s was %s at %s: %s", r.Ref, r.State, cli.FormatTime(r.UpdatedAt), r.Reason)
	}
	if len(in.Withdrawn) == 0 {
		out.Line("%s is not withdrawn", in.Ref)
	}
	for _, gap := range in.Gaps {
		out.Line("  warning: %s", gap)
	}
	out.Line("")
	var people, machines, notHeard, credentials [][]string
	for _, p := range in.People {
		people = append(people, []string{
			person(p.Name, p.Verified), cli.Plural(len(p.Machines), "machine"), strings.Join(p.Credentials, ", "),
		})
	}
	for _, u := range in.Machines {
		used := "no use is known"
		if !u.FirstUsed.IsZero() {
			used = fmt.Sprintf("first used %s, last used %s, %s",
				formatTime(u.FirstUsed), formatTime(u.LastUsed), cli.Plural(int(u.Calls), "call"))
		}
		who := []string{shortID(u.Device), person(u.User, u.Verified), u.Where, string(u.Version)}
		machines = append(machines, slices.Concat(who, []string{string(u.State), used, u.Code.Brief()}))
		if u.NotHeard {
			notHeard = append(notHeard, append(who, "last seen "+formatTime(u.LastSeen)))
		}
	}
	for _, name := range in.Credentials {
		credentials = append(credentials, []string{name})
	}
	section(out, "People", people)
	section(out, "Machines", machines)
	if len(in.Withdrawn) > 0 {
		section(out, "Machines that have not yet heard of the withdrawal", notHeard)
	}
	section(out, "Credentials to rotate", credentials)
}
