// Package fleet has the commands that show what an organisation's machines run, and the commands with which people
// ask for servers and curators answer.
//
// They print what machines and people have told the registry. None of it is verified here.
package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Command returns the command "fleet".
func Command(a *cli.App) *cobra.Command {
	return cli.Group("fleet", "Show which machines run which servers",
		listCommand(a), changesCommand(a), outdatedCommand(a))
}

const noCheckIns = `machines check in only if the organisation's policy has "checkIn: true"`

func listCommand(a *cli.App) *cobra.Command {
	var f model.DeviceFilter
	var server string
	var report struct {
		Devices []model.Device `json:"devices"`
	}
	cmd := cli.Command("list [--server NAME[@VERSION]] [--ever]", cli.Args(0, 0),
		`List the machines that check in, with their servers

It needs a reader's token. Machines check in if the organisation's policy has
"checkIn: true".`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if cmd.Flags().Changed("server") {
			if f.Server, err = manifest.ParseRef(cli.LocalName(server)); err != nil {
				return err
			}
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		if report.Devices, err = c.Org().Devices(cmd.Context(), f); err != nil {
			return err
		}
		return cli.Print(a.Out, report, func() {
			switch {
			case len(report.Devices) > 0:
				showDevices(a.Out, report.Devices, server == "")
			case server == "":
				a.Out.Line("no machine has checked in; %s", noCheckIns)
			case f.Ever:
				a.Out.Line("no machine has reported %s", f.Server)
			default:
				a.Out.Line("no machine has %s now; --ever also shows the past", f.Server)
			}
		})
	}
	cmd.Flags().StringVar(&server, "server", "", "list only this server, as `NAME[@VERSION]`")
	cmd.Flags().BoolVar(&f.Ever, "ever", false, "also list past releases, and machines that no longer check in")
	return cmd
}

// shortID is enough to tell the devices of a large fleet apart.
func shortID(id string) string { return fmt.Sprintf("%.12s", id) }

func person[T ~string](name T, verified bool) string {
	if verified {
		return string(name)
	}
	return string(name) + " (unverified)"
}

// place names a device's workload, or else its host.
func place(d model.Device) string { return string(cmp.Or(d.Workload, d.Host)) }

// identify returns the first cells of a device's row.
func identify(d model.Device) []string {
	return []string{shortID(d.ID), person(d.User, d.Verified), place(d)}
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return cli.FormatTime(t)
}

func showDevices(out *cli.Output, devices []model.Device, withUnguarded bool) {
	rows := [][]string{{"DEVICE", "USER", "WHERE", "CLIENT", "LAST SEEN", "SERVER", "STATE", "CALLS", "CODE"}}
	for _, d := range devices {
		device := append(identify(d), string(d.Client), formatTime(d.LastSeen))
		add := func(cells ...string) { rows = append(rows, slices.Concat(device, cells)) }
		for _, s := range d.Servers {
			state := string(s.State)
			if !s.Present {
				state += " (past)"
			} else if s.NotHeard() {
				state += " (since " + string(s.Withdrawal) + ")"
			}
			add(s.Ref.String(), state, strconv.FormatInt(s.Calls, 10), s.Code.Brief())
		}
		if !withUnguarded {
			continue
		}
		for _, e := range d.Unguarded {
			add(fmt.Sprintf("%s in %s", e.Key, e.Editor), "unguarded", "-", "-")
		}
		if len(d.Servers)+len(d.Unguarded) == 0 {
			add("-", "-", "-", "-")
		}
	}
	out.Table(rows...)
}

func changesCommand(a *cli.App) *cobra.Command {
	var report struct {
		Changes []model.SeenChange `json:"changes"`
	}
	cmd := cli.Command("changes [NAME]", cli.Args(0, 1), "List the changes that guards have seen in approved releases")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var name manifest.Name
		if len(args) > 0 {
			if name, err = manifest.ParseName(args[0]); err != nil {
				return err
			}
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		if report.Changes, err = c.Org().SeenChanges(cmd.Context(), name); err != nil {
			return err
		}
		if len(report.Changes) == 0 {
			return cli.PrintLine(a.Out, report, "no guard has reported a change in an approved release")
		}
		return cli.Print(a.Out, report, func() { ShowChanges(a.Out, report.Changes) })
	}
	return cmd
}

// ShowChanges prints the changes that guards have seen, if there are any.
func ShowChanges(out *cli.Output, changes []model.SeenChange) {
	if len(changes) == 0 {
		return
	}
	out.Line("Guards have seen definitions that these approved releases do not have:")
	var rows [][]string
	for _, c := range changes {
		rows = append(rows, []string{
			"  " + c.Release.Ref.String(), string(c.Kind + " " + c.Name), "on " + cli.Plural(c.Machines, "machine"),
			c.Code.Brief(), c.Definition.String(),
		})
	}
	out.Table(rows...)
	out.Line(`"assay fleet list --server NAME" names the machines, and "assay incident NAME" there shows the text.`)
}

func outdatedCommand(a *cli.App) *cobra.Command {
	var report struct {
		Devices    []model.Device    `json:"devices"`
		OldClients []model.OldClient `json:"oldClients"`
	}
	cmd := cli.Command("outdated", cli.Args(0, 0), `List the machines that do not enforce the current policy

These are the machines that last reported another policy, and the addresses from
which a version of Assay that knows no policy has called in the last 30 days.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := a.Client()
		if err != nil {
			return err
		}
		if report.Devices, err = c.Org().Devices(cmd.Context(), model.DeviceFilter{Outdated: true}); err != nil {
			return err
		}
		if report.OldClients, err = c.Org().OldClients(cmd.Context()); err != nil {
			return err
		}
		var devices, addresses [][]string
		for _, d := range report.Devices {
			devices = append(devices, append(identify(d), "last seen "+formatTime(d.LastSeen)))
		}
		for _, o := range report.OldClients {
			addresses = append(addresses, []string{o.Address, "last seen " + formatTime(o.LastSeen), string(o.Actor)})
		}
		return cli.Print(a.Out, report, func() {
			section(a.Out, "Machines with an older policy", devices)
			section(a.Out, "Addresses of clients that ignore the policy", addresses)
		})
	}
	return cmd
}

// section prints a title and its rows, and says so if there are none.
func section(out *cli.Output, title string, rows [][]string) {
	out.Line("%s", title)
	if len(rows) == 0 {
		out.Line("  none")
	}
	for _, row := range rows {
		row[0] = "  " + row[0]
	}
	out.Table(rows...)
	out.Line("")
}
