package proxy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/fleet"
	"github.com/assay-mcp/assay/cmd/internal/show"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func incidentCommand(a *cli.App) *cobra.Command {
	var o telemetry.IncidentOptions
	var destinations []string
	var wholeFleet bool
	var report struct {
		*telemetry.Incident
		Destinations []telemetry.Suspect `json:"destinations,omitempty"`
	}
	cmd := cli.Command("incident NAME[@VERSION] [--fleet]", cli.Args(1, 1),
		`Report what the guards saw of a server, and what to do next

The report contains unsigned text from the server, so do not show it to a model.
The server is not started. With --fleet, the report is about all machines that
check in, and needs a reader's token.`)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		ref, err := manifest.ParseRef(cli.LocalName(names[0]))
		switch {
		case wholeFleet && len(destinations) > 0:
			return cli.UsageError(cmd, "check-ins hold no destinations, so --destination cannot be used with --fleet")
		case wholeFleet && err != nil:
			return err
		case wholeFleet:
			return fleet.Incident(cmd.Context(), a, ref)
		case err == nil:
			// The pin may have moved to another version, so it is looked up by name alone.
			names, o.Version = []string{string(ref.Name)}, ref.Version
		}
		v, pins, err := a.Pins(names)
		if err != nil {
			return err
		}
		if report.Incident, err = telemetry.Investigate(cmd.Context(), v, pins[0], o); err != nil {
			return err
		}
		recall := func(host string) (telemetry.Suspect, error) { return telemetry.Recall(v, pins[0], host) }
		if report.Destinations, err = cli.ParseEach(destinations, recall); err != nil {
			return err
		}
		return cli.Print(a.Out, report, func() {
			showChanges(a.Out, report.Incident)
			showCalls(a.Out, report.Incident)
			showAnomalies(a.Out, report.Incident, report.Destinations)
			showDenials(a.Out, report.Denials)
			showExposure(a.Out, report.Incident)
		})
	}
	f := cmd.Flags()
	f.StringSliceVar(&destinations, "destination", nil,
		"report whether any call named this `host`, URL or mail address")
	f.BoolVar(&wholeFleet, "fleet", false, "report who has run it, on any machine that checks in")
	defineEventLog(f, &o.EventLog)
	a.StatusFlags(f)
	a.LockFlags(f)
	a.LimitFlags(f)
	return cmd
}

// heading starts a section, and says so if the section is empty.
func heading(out *cli.Output, title string, items int) {
	out.Line("")
	out.Line("%s", title)
	if items == 0 {
		out.Line("  none")
	}
}

func showChanges(out *cli.Output, in *telemetry.Incident) {
	if in.Digest.IsZero() {
		out.Line("%s", in.Ref)
	} else {
		out.Line("%s (%s)", in.Ref, in.Digest)
	}
	for _, p := range in.Problems {
		out.Line("  %s: %s", p.Code, p.Message)
	}
	if len(in.Problems) == 0 {
		out.Line("  neither blocked nor withdrawn")
	}
	for _, gap := range in.Gaps {
		out.Line("  warning: %s", gap)
	}
	title := "Changes"
	if !in.Seen.IsZero() {
		title += ", as a guard saw them at " + cli.FormatTime(in.Seen)
	}
	if !in.Lifted.IsZero() {
		title += " (lifted at " + cli.FormatTime(in.Lifted) + ")"
	}
	heading(out, title, len(in.Changes))
	show.Changes(out, "  ", in.Changes...)
	heading(out, "New findings", len(in.Findings))
	show.Findings(out, "  ", in.Findings...)
	if len(in.OtherSightings) > 0 {
		heading(out, "Other changes that guards have seen", len(in.OtherSightings))
	}
	for _, s := range in.OtherSightings {
		out.Line("  %s  %s  %s", cli.FormatTime(s.Seen), s.Version, s.Reason)
	}
}

func showCalls(out *cli.Output, in *telemetry.Incident) {
	title := "Calls to this release"
	if !in.LastGood.IsZero() {
		title = "Calls since the last good check, at " + cli.FormatTime(in.LastGood)
	}
	heading(out, title, len(in.Calls))
	if in.EarlierCalls > 0 {
		out.Line("  the event log has %s before these", cli.Plural(in.EarlierCalls, "call"))
	}
	var rows [][]string
	for _, e := range in.Calls {
		outcome := "sent"
		if e.Sent == nil || !*e.Sent {
			outcome = "refused: " + cmp.Or(string(e.Code), e.Reason)
		}
		rows = append(rows, eventRow(e, e.Method, outcome))
	}
	out.Table(rows...)
	if len(in.OtherReleases) > 0 {
		heading(out, "Calls to other releases", len(in.OtherReleases))
	}
	for _, r := range in.OtherReleases {
		out.Line("  %s (%s): %s", r.Version, r.Digest, cli.Plural(r.Calls, "call"))
	}
}

func eventRow(e telemetry.Event, kind, detail string) []string {
	if e.Principal != "" {
		detail += " (" + e.Principal + ")"
	}
	return []string{"  " + cli.FormatTime(e.Time), kind, e.Name, detail}
}

func showAnomalies(out *cli.Output, in *telemetry.Incident, suspects []telemetry.Suspect) {
	heading(out, "Anomalies", len(in.Anomalies))
	var rows [][]string
	for _, e := range in.Anomalies {
		// The log holds only hashes of destinations. Those that the user asked about are shown by name.
		destinations := slices.Clone(e.Destinations)
		for _, s := range suspects {
			if i := slices.Index(destinations, s.Mark); i >= 0 {
				destinations[i] = s.Host
			}
		}
		if len(destinations) > 0 {
			e.Reason += ": " + strings.Join(destinations, ", ")
		}
		rows = append(rows, eventRow(e, string(e.Code), e.Reason))
	}
	out.Table(rows...)
	if len(suspects) > 0 {
		heading(out, "Destinations", len(suspects))
	}
	for _, s := range suspects {
		if s.LastSeen.IsZero() {
			out.Line("  %s: no recorded call has named it", s.Host)
		} else {
			out.Line("  %s: last named at %s", s.Host, cli.FormatTime(s.LastSeen))
		}
	}
}

func showDenials(out *cli.Output, denials []telemetry.Event) {
	if len(denials) > 0 {
		heading(out, "Denied by the sandbox", len(denials))
	}
	for _, e := range denials {
		if e.Grant != "" {
			e.Reason += "; " + e.Grant + " would allow it"
		}
		out.Line("  %s  %s", cli.FormatTime(e.Time), e.Reason)
	}
}

func showExposure(out *cli.Output, in *telemetry.Incident) {
	heading(out, "Credentials to rotate", len(in.Credentials))
	for _, name := range in.Credentials {
		out.Line("  %s", name)
	}
	heading(out, "Related servers", len(in.Related))
	for _, r := range in.Related {
		shared := r.Credentials
		if r.SamePublisher {
			shared = append(shared, "the publisher")
		}
		out.Line("  %s shares %s", r.Name, strings.Join(shared, ", "))
	}
	heading(out, "Next", len(in.Next))
	for _, command := range in.Next {
		out.Line("  %s", command)
	}
}
