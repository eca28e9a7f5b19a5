package main

import (
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/verify/scan"
)

func (a *app) scanFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.scanRules, "scan-rules", "", "YAML `file` that adds rules to the scanner and sets severities")
	})
}

// scanOptions reads the file that [app.scanFlags] names, if any.
func (a *app) scanOptions() (o scan.Options, err error) {
	if a.scanRules != "" {
		o.Rules, err = parseFile(a.scanRules, maxSmallFile, scan.ParseRules)
	}
	return o, err
}
