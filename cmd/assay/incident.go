package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func (a *app) incident() *cobra.Command {
	var o telemetry.IncidentOptions
	var destinations []string
	cmd := &cobra.Command{
		Use:   "incident NAME[@VERSION]",
		Short: "Gather what a guard saw of a server, and what to do about it",
		Long:  "The report holds the server's unsigned text, so keep it from any model. The server is not started.",
		Args:  count(1, 1),
		RunE: func(cmd *cobra.Command, names []string) error {
			ref, err := manifest.ParseRef(localName(names[0]))
			if err == nil {
				// The pin may have left that version, and is found by the name alone.
				names, o.Version = []string{string(ref.Name)}, ref.Version
			}
			v, pins, err := a.pins(names)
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
			return result(a.out, report, func() {
				a.showDrift(in)
				a.showCalls(in)
				a.showAnomalies(in, report.Destinations)
				a.showExposure(in)
			})
		},
	}
	cmd.Flags().StringSliceVar(&destinations, "destination", nil, "say whether calls have named this `host`, URL or mail address")
	a.eventLogFlag(cmd.Flags(), &o.EventLog)
	a.statusFlags(cmd.Flags())
	a.lockFlag(cmd.Flags())
	a.limitFlags(cmd.Flags())
	return cmd
}

// section prints a heading, and says so if nothing follows.
func (a *app) section(title string, items int) {
	a.out.write("\n")
	if a.out.line("%s", title); items == 0 {
		a.out.line("  none")
	}
}

func (a *app) showDrift(in *telemetry.Incident) {
	if in.Digest.IsZero() {
		a.out.line("%s", in.Ref)
	} else {
		a.out.line("%s (%s)", in.Ref, in.Digest)
	}
	for _, p := range in.Problems {
		a.out.line("  %s: %s", p.Code, p.Message)
	}
	if len(in.Problems) == 0 {
		a.out.line("  neither blocked nor withdrawn")
	}
	for _, gap := range in.Gaps {
		a.out.line("  warning: %s", gap)
	}
	title := "Changes"
	if !in.Seen.IsZero() {
		title += ", as a guard saw them at " + when(in.Seen)
	}
	if !in.Lifted.IsZero() {
		title += " (lifted at " + when(in.Lifted) + ")"
	}
	a.section(title, len(in.Changes))
	for _, c := range in.Changes {
		a.out.change("  ", c)
	}
	a.section("New findings", len(in.Findings))
	for _, f := range in.Findings {
		a.out.finding("  ", f)
	}
	if len(in.OtherSightings) > 0 {
		a.section("Other changes that guards have seen", len(in.OtherSightings))
	}
	for _, s := range in.OtherSightings {
		a.out.line("  %s  %s  %s", when(s.Seen), s.Version, s.Reason)
	}
}

func (a *app) showCalls(in *telemetry.Incident) {
	title := "Calls to this release"
	if !in.LastGood.IsZero() {
		title = "Calls since the last good check, at " + when(in.LastGood)
	}
	a.section(title, len(in.Calls))
	if in.EarlierCalls > 0 {
		a.out.line("  the event log has %s before these", plural(in.EarlierCalls, "call"))
	}
	var rows [][]string
	for _, e := range in.Calls {
		outcome := "sent"
		if e.Sent == nil || !*e.Sent {
			outcome = "refused: " + cmp.Or(string(e.Code), e.Reason)
		}
		rows = append(rows, []string{"  " + when(e.Time), e.Method, e.Name, outcome + by(e)})
	}
	a.out.table(rows...)
	if len(in.OtherReleases) > 0 {
		a.section("Calls to other releases", len(in.OtherReleases))
	}
	for _, r := range in.OtherReleases {
		a.out.line("  %s (%s): %s", r.Version, r.Digest, plural(r.Calls, "call"))
	}
}

func by(e telemetry.Event) string {
	if e.Principal == "" {
		return ""
	}
	return " (" + e.Principal + ")"
}

func (a *app) showAnomalies(in *telemetry.Incident, suspects []telemetry.Suspect) {
	a.section("Anomalies", len(in.Anomalies))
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
		rows = append(rows, []string{"  " + when(e.Time), string(e.Code), e.Name, e.Reason + by(e)})
	}
	if a.out.table(rows...); len(suspects) > 0 {
		a.section("Destinations", len(suspects))
	}
	for _, s := range suspects {
		if s.LastSeen.IsZero() {
			a.out.line("  %s: no call that is remembered has named it", s.Host)
		} else {
			a.out.line("  %s: last named at %s", s.Host, when(s.LastSeen))
		}
	}
}

func (a *app) showExposure(in *telemetry.Incident) {
	a.section("Credentials to rotate", len(in.Credentials))
	for _, name := range in.Credentials {
		a.out.line("  %s", name)
	}
	a.section("Related servers", len(in.Related))
	for _, r := range in.Related {
		shared := r.Credentials
		if r.SamePublisher {
			shared = append(shared, "the publisher")
		}
		a.out.line("  %s shares %s", r.Name, strings.Join(shared, ", "))
	}
	a.section("Next", len(in.Next))
	for _, command := range in.Next {
		a.out.line("  %s", command)
	}
}
