package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

const settingMark = "setting"

// DefineSettings marks the flags that define adds as also being an ASSAY_* variable and a key in the
// configuration file. The others say what one call is about, or give consent to it: a stray
// ASSAY_VERSION or ASSAY_YES must not.
func DefineSettings(flags *pflag.FlagSet, define func(*pflag.FlagSet)) {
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

// Configure gives each setting that no flag has set its value from the environment, or else from the file.
func (a *App) Configure(cmd *cobra.Command) (err error) {
	v := viper.New()
	v.SetEnvPrefix("assay")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	if a.Home = cmp.Or(a.Home, v.GetString("home")); a.Home == "" {
		if dir, err := os.UserConfigDir(); err == nil {
			a.Home = filepath.Join(dir, "assay")
		}
	}
	if err := readConfig(v, cmp.Or(a.Config, v.GetString("config")), a.Home, a.SettingNames); err != nil {
		return err
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if err != nil || !isSetting(f) || f.Changed || !v.IsSet(f.Name) {
			return
		}
		if f.Value.Set(v.GetString(f.Name)) != nil {
			variable := "ASSAY_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
			err = UsageError(cmd, "%s, or %s in the configuration file, is not a valid %s: %q", variable, f.Name, f.Value.Type(), v.GetString(f.Name))
		}
	})
	return err
}

func SettingNames(cmd *cobra.Command) []string {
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

// maxConfigBytes is small because TOML's parser compares every key with every other.
const maxConfigBytes = 64 << 10

// A configEntry is one key of a configuration file, and its value as it would follow a flag.
type configEntry struct {
	key, value string
	// An empty value sets nothing, and no setting takes a nested one.
	empty, nested bool
}

// readConfig never looks in the working folder, where a repository could put a file.
func readConfig(v *viper.Viper, given, home string, known func() []string) error {
	if given == "" && home == "" {
		return nil
	}
	path, parse := cmp.Or(given, filepath.Join(home, "config.yaml")), yamlEntries
	switch strings.ToLower(filepath.Ext(path)) {
	case ".toml":
		parse = tomlEntries
	case ".json":
		parse = jsonEntries
	}
	entries, err := ParseFile(path, maxConfigBytes, parse)
	if given == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	names, seen := known(), map[string]bool{}
	for _, e := range entries {
		name := strings.ToLower(strings.ReplaceAll(e.key, "_", "-"))
		switch {
		case name == "config" || name == "home":
			return fmt.Errorf("%s: %s says where this file is, so give it as a flag or a variable", path, e.key)
		case name == "allow-exec":
			return fmt.Errorf("%s: %s is for one run, so give it as a flag or a variable", path, e.key)
		case !slices.Contains(names, name):
			return fmt.Errorf("%s: unknown key %.80q; %s", path, e.key, strictjson.Suggest(strings.TrimPrefix(name, "assay-"), names))
		case seen[name]:
			return fmt.Errorf("%s: %s stands twice", path, name)
		case e.nested:
			return fmt.Errorf("%s: %s takes a single value", path, e.key)
		case !e.empty:
			v.SetDefault(name, e.value)
		}
		seen[name] = true
	}
	return nil
}

// yamlEntries keeps values as they are spelled: the password 0123 is not the number 83.
func yamlEntries(data []byte) (entries []configEntry, err error) {
	root, err := yamlfile.Parse(data, `write lines of the form "key: value"; a TOML file's name ends in .toml`)
	if err != nil || yamlfile.IsNull(root) {
		return nil, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, yamlfile.Errorf(root, `want lines of the form "key: value"; a TOML file's name ends in .toml`)
	}
	for pair := range slices.Chunk(root.Content, 2) {
		value := cmp.Or(pair[1].Alias, pair[1])
		entries = append(entries, configEntry{pair[0].Value, value.Value, yamlfile.IsNull(value), value.Kind != yaml.ScalarNode})
	}
	return entries, nil
}

func jsonEntries(data []byte) (entries []configEntry, err error) {
	text := strictjson.Text(data)
	if err := strictjson.Check(text, maxConfigBytes); err != nil {
		return nil, err
	}
	members, err := strictjson.Members(text)
	for _, m := range members {
		kind := jsontext.Value(m.Value).Kind()
		if kind == '"' {
			m.Value, _ = jsontext.AppendUnquote(nil, m.Value)
		}
		entries = append(entries, configEntry{m.Key, string(m.Value), kind == 'n', kind == '{' || kind == '['})
	}
	return entries, err
}

func tomlEntries(data []byte) (entries []configEntry, err error) {
	text := strictjson.Text(data)
	if err := strictjson.CheckText(text); err != nil {
		return nil, err
	}
	var values map[string]any
	if err := toml.Unmarshal(text, &values); err != nil {
		cause := "not TOML: " + strings.TrimPrefix(err.Error(), "toml: ")
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			cause = fmt.Sprintf("line %d: %s", line, cause)
		}
		return nil, errors.New(cause)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		_, table := values[key].(map[string]any)
		_, array := values[key].([]any)
		entries = append(entries, configEntry{key, fmt.Sprint(values[key]), false, table || array})
	}
	return entries, nil
}
