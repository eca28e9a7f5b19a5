package proxy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func incidentCommand(a *cli.App) *cobra.Command {
	var o telemetry.IncidentOptions
	var destinations []string
	cmd := &cobra.Command{
		Use:   "incident NAME[@VERSION]",
		Short: "Gather what a guard saw of a server, and what to do about it",
		Long:  "The report holds the server's unsigned text, so keep it from any model. The server is not started.",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, names []string) error {
			ref, err := manifest.ParseRef(cli.LocalName(names[0]))
			if err == nil {
				// The pin may have left that version, and is found by the name alone.
				names, o.Version = []string{string(ref.Name)}, ref.Version
			}
			v, pins, err := a.Pins(names)
			if err != nil {
				return err
			}
			in, err := telemetry.Investigate(cmd.Context(), v, pins[0], o)
			if err != nil {
				return err
			}
			report := struct {
				*telemetry.Incident
				Destinations []telemetry.Suspect `json:"destinations,omitempty"`
			}{Incident: in}
			for _, destination := range destinations {
				s, err := telemetry.Recall(v, pins[0], destination)
				if err != nil {
					return err
				}
				report.Destinations = append(report.Destinations, s)
			}
			return cli.Print(a.Out, report, func() {
				showDrift(a.Out, in)
				showCalls(a.Out, in)
				showAnomalies(a.Out, in, report.Destinations)
				showExposure(a.Out, in)
			})
		},
	}
	cmd.Flags().StringSliceVar(&destinations, "destination", nil, "say whether calls have named this `host`, URL or mail address")
	eventLogFlag(a.Out, cmd.Flags(), &o.EventLog)
	a.StatusFlags(cmd.Flags())
	a.LockFlag(cmd.Flags())
	a.LimitFlags(cmd.Flags())
	return cmd
}

// showSection prints a heading, and says so if nothing follows.
func showSection(out *cli.Output, title string, items int) {
	out.Write("\n")
	if out.Line("%s", title); items == 0 {
		out.Line("  none")
	}
}

func showDrift(out *cli.Output, in *telemetry.Incident) {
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
	showSection(out, title, len(in.Changes))
	for _, c := range in.Changes {
		out.Change("  ", c)
	}
	showSection(out, "New findings", len(in.Findings))
	for _, f := range in.Findings {
		out.Finding("  ", f)
	}
	if len(in.OtherSightings) > 0 {
		showSection(out, "Other changes that guards have seen", len(in.OtherSightings))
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
	showSection(out, title, len(in.Calls))
	if in.EarlierCalls > 0 {
		out.Line("  the event log has %s before these", cli.Plural(in.EarlierCalls, "call"))
	}
	var rows [][]string
	for _, e := range in.Calls {
		outcome := "sent"
		if e.Sent == nil || !*e.Sent {
			outcome = "refused: " + cmp.Or(string(e.Code), e.Reason)
		}
		rows = append(rows, []string{"  " + cli.FormatTime(e.Time), e.Method, e.Name, outcome + principalSuffix(e)})
	}
	out.Table(rows...)
	if len(in.OtherReleases) > 0 {
		showSection(out, "Calls to other releases", len(in.OtherReleases))
	}
	for _, r := range in.OtherReleases {
		out.Line("  %s (%s): %s", r.Version, r.Digest, cli.Plural(r.Calls, "call"))
	}
}

func principalSuffix(e telemetry.Event) string {
	if e.Principal == "" {
		return ""
	}
	return " (" + e.Principal + ")"
}

func showAnomalies(out *cli.Output, in *telemetry.Incident, suspects []telemetry.Suspect) {
	showSection(out, "Anomalies", len(in.Anomalies))
	var rows [][]string
	for _, e := range in.Anomalies {
		marks := slices.Clone(e.Destinations)
		for _, s := range suspects {
			if i := slices.Index(marks, s.Mark); i >= 0 {
				marks[i] = s.Host
			}
		}
		if len(marks) > 0 {
			e.Reason += ": " + strings.Join(marks, ", ")
		}
		rows = append(rows, []string{"  " + cli.FormatTime(e.Time), string(e.Code), e.Name, e.Reason + principalSuffix(e)})
	}
	if out.Table(rows...); len(suspects) > 0 {
		showSection(out, "Destinations", len(suspects))
	}
	for _, s := range suspects {
		if s.LastSeen.IsZero() {
			out.Line("  %s: no call that is remembered has named it", s.Host)
		} else {
			out.Line("  %s: last named at %s", s.Host, cli.FormatTime(s.LastSeen))
		}
	}
}

func showExposure(out *cli.Output, in *telemetry.Incident) {
	showSection(out, "Credentials to rotate", len(in.Credentials))
	for _, name := range in.Credentials {
		out.Line("  %s", name)
	}
	showSection(out, "Related servers", len(in.Related))
	for _, r := range in.Related {
		shared := r.Credentials
		if r.SamePublisher {
			shared = append(shared, "the publisher")
		}
		out.Line("  %s shares %s", r.Name, strings.Join(shared, ", "))
	}
	showSection(out, "Next", len(in.Next))
	for _, command := range in.Next {
		out.Line("  %s", command)
	}
}
