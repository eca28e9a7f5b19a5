package main

import (
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/verify/scan"
)

// scanRulesFile is the value of --scan-rules. A process runs one command, so all can share it.
var scanRulesFile string

func (a *app) scanFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&scanRulesFile, "scan-rules", "", "YAML `file` that adds rules to the scanner and sets severities")
	})
}

// scanOptions reads the file that [app.scanFlags] names, if any.
func (a *app) scanOptions() (o scan.Options, err error) {
	if scanRulesFile != "" {
		o.Rules, err = parseFile(scanRulesFile, maxSmallFile, scan.ParseRules)
	}
	return o, err
}
