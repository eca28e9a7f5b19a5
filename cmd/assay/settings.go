package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const (
	settingMark    = "setting"
	maxConfigBytes = 1 << 20
)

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
	if err := readConfig(v, cmp.Or(a.config, v.GetString("config")), a.home, settingNames(cmd.Root())); err != nil {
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

// readConfig never looks in the working folder, where a repository could put a file.
func readConfig(v *viper.Viper, given, home string, known []string) error {
	if given == "" && home == "" {
		return nil
	}
	path := cmp.Or(given, filepath.Join(home, "config.yaml"))
	data, err := readFile(path, maxConfigBytes)
	if given == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	file := viper.New()
	file.SetConfigType("yaml")
	if filepath.Ext(path) == ".toml" {
		file.SetConfigType("toml")
	}
	if err := file.ReadConfig(bytes.NewReader(strictjson.Text(data))); err != nil {
		return fmt.Errorf("%s: %s", path, strings.Join(strings.Fields(cmp.Or(errors.Unwrap(err), err).Error()), " "))
	}
	for _, key := range slices.Sorted(slices.Values(file.AllKeys())) {
		name := strings.ReplaceAll(key, "_", "-")
		switch {
		case name == "config" || name == "home":
			return fmt.Errorf("%s: %s says where this file is, so give it as a flag or a variable", path, key)
		case name == "allow-exec":
			return fmt.Errorf("%s: %s is for one run, so give it as a flag or a variable", path, key)
		case !slices.Contains(known, name):
			return fmt.Errorf("%s: unknown key %q%s", path, key, suggest(name, known))
		case file.IsSet(key) && file.GetString(key) == "" && file.Get(key) != "":
			return fmt.Errorf("%s: %s takes a single value", path, key)
		case file.IsSet(key):
			v.SetDefault(name, file.GetString(key))
		}
	}
	return nil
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

// suggest borrows cobra's measure of what a misspelt command is near to.
func suggest(name string, known []string) string {
	candidates := &cobra.Command{SuggestionsMinimumDistance: 2}
	for _, k := range known {
		candidates.AddCommand(&cobra.Command{Use: k, Run: func(*cobra.Command, []string) {}})
	}
	if similar := candidates.SuggestionsFor(name); len(similar) > 0 {
		return fmt.Sprintf("; did you mean %q?", similar[0])
	}
	return "; the keys are the names of the settings' flags, such as registry"
}
