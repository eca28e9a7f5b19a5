package main

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

const settingMark = "setting"

// settings marks the flags that define adds as also being an ASSAY_* variable and a key in the
// configuration file. The others say what one call is about, or give consent to it: a stray
// ASSAY_VERSION or ASSAY_YES must not.
func settings(flags *pflag.FlagSet, define func(*pflag.FlagSet)) {
	added := pflag.NewFlagSet("", pflag.ContinueOnError)
	define(added)
	added.VisitAll(func(f *pflag.Flag) {
		f.Annotations = map[string][]string{settingMark: nil}
		flags.AddFlag(f)
	})
}

func isSetting(f *pflag.Flag) bool {
	_, marked := f.Annotations[settingMark]
	return marked
}

// configure gives each setting that no flag has set its value from the environment, or else from the file.
func (a *app) configure(cmd *cobra.Command) (err error) {
	v := viper.New()
	v.SetEnvPrefix("assay")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	if a.home = cmp.Or(a.home, v.GetString("home")); a.home == "" {
		if dir, err := os.UserConfigDir(); err == nil {
			a.home = filepath.Join(dir, "assay")
		}
	}
	if err := readConfig(v, cmp.Or(a.config, v.GetString("config")), a.home, func() []string { return settingNames(cmd.Root()) }); err != nil {
		return err
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if err != nil || !isSetting(f) || f.Changed || !v.IsSet(f.Name) {
			return
		}
		if f.Value.Set(v.GetString(f.Name)) != nil {
			variable := "ASSAY_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
			err = usage(cmd, "%s, or %s in the configuration file, is not a valid %s: %q", variable, f.Name, f.Value.Type(), v.GetString(f.Name))
		}
	})
	return err
}

func settingNames(cmd *cobra.Command) []string {
	names := map[string]bool{}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if isSetting(f) {
				names[f.Name] = true
			}
		})
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(cmd)
	return slices.Sorted(maps.Keys(names))
}
