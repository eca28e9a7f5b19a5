package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// completePins lets a shell complete the pinned names for each command that takes one.
func (a *app) completePins(commands []*cobra.Command) {
	for _, cmd := range commands {
		if strings.Contains(cmd.Use, "NAME") && cmd.Flags().Lookup("global") != nil {
			cmd.ValidArgsFunction = a.pinnedNames
		}
	}
}

func (a *app) pinnedNames(cmd *cobra.Command, given []string, start string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if cmd.ArgsLenAtDash() >= 0 && len(given) > cmd.ArgsLenAtDash() || a.configure(cmd) != nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	pins, _ := a.pinsInReach()
	var names []cobra.Completion
	for _, pin := range pins {
		if name := string(pin.Name); strings.HasPrefix(name, start) && !slices.Contains(given, name) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
