package main

import "github.com/spf13/pflag"

// accessFlags say who may call a registry, and how often.
func (o *serveOptions) accessFlags(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.BoolVar(&o.api.Private, "private", false, "require a token for reading and pushing too")
	})
}
