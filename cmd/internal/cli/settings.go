package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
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
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

const (
	settingAnnotation = "setting"
	// maxConfigBytes is small because the TOML parser compares every key with every other.
	maxConfigBytes = 64 << 10
)

// DefineSettings adds flags that can also be set by an ASSAY_* variable or in the configuration file.
//
// A flag that says what one run is about, or gives consent, must not be a setting. Otherwise a forgotten
// ASSAY_VERSION or ASSAY_YES would change later runs.
func DefineSettings(flags *pflag.FlagSet, define func(*pflag.FlagSet)) {
	added := pflag.NewFlagSet("", pflag.ContinueOnError)
	define(added)
	added.VisitAll(func(f *pflag.Flag) {
		f.Annotations = map[string][]string{settingAnnotation: nil}
		flags.AddFlag(f)
	})
}

func isSetting(f *pflag.Flag) bool {
	_, marked := f.Annotations[settingAnnotation]
	return marked
}

// settingNames returns the settings of a command and of all commands below it, sorted.
func settingNames(cmd *cobra.Command) (names []string) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if isSetting(f) {
			names = append(names, f.Name)
		}
	})
	for _, sub := range cmd.Commands() {
		names = append(names, settingNames(sub)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func variableName(setting string) string {
	return "ASSAY_" + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
}

// Configure fills in each setting that no flag has set, from the environment or else from the configuration file.
func (a *App) Configure(cmd *cobra.Command) error {
	v := viper.New()
	var unset []*pflag.Flag
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if isSetting(f) && !f.Changed {
			unset = append(unset, f)
		}
	})
	for _, f := range unset {
		if value, overridden := a.Variables[variableName(f.Name)]; !overridden {
			v.MustBindEnv(f.Name, variableName(f.Name))
		} else if value != "" {
			v.Set(f.Name, value)
		}
	}
	// If there is no home folder, a command that needs one says so.
	defaultHome, _ := verify.DefaultHome()
	home := cmp.Or(a.Path(cmp.Or(a.Home, v.GetString("home"))), defaultHome)
	if err := a.readConfig(v, a.Path(cmp.Or(a.Config, v.GetString("config"))), home); err != nil {
		return err
	}
	for _, f := range unset {
		if value := v.GetString(f.Name); v.IsSet(f.Name) && f.Value.Set(value) != nil {
			return UsageError(cmd, "%s, or %s in the configuration file, is not a valid %s: %q",
				variableName(f.Name), f.Name, f.Value.Type(), value)
		}
	}
	a.Home, a.Lockfile = home, a.Path(a.Lockfile)
	if snapshot, ok := strings.CutPrefix(a.Registry, "file:"); ok {
		a.Registry = "file:" + a.Path(snapshot)
	}
	return nil
}

// Path resolves a relative path against a.Dir. It leaves an empty path empty.
func (a *App) Path(path string) string {
	if a.Dir == "" || path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(a.Dir, path)
}

// A configEntry is one key of a configuration file, with its value as it would be given to a flag.
type configEntry struct {
	key, value string
	// An empty value sets nothing. A nested value is an error.
	empty, nested bool
}

// readConfig reads the given file, or else config.yaml in home.
// It never looks in the working folder, where a repository could supply a file.
func (a *App) readConfig(v *viper.Viper, given, home string) error {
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
	names, seen := settingNames(a.Root), map[string]bool{}
	for _, e := range entries {
		name := strings.ToLower(strings.ReplaceAll(e.key, "_", "-"))
		switch {
		case name == "config" || name == "home":
			return fmt.Errorf("%s: %s says where this file is, so give it as a flag or a variable", path, e.key)
		case name == "allow-exec":
			return fmt.Errorf("%s: %s is for one run, so give it as a flag or a variable", path, e.key)
		case !slices.Contains(names, name):
			suggestion := strictjson.Suggest(strings.TrimPrefix(name, "assay-"), names)
			return fmt.Errorf("%s: unknown key %.80q; %s", path, e.key, suggestion)
		case seen[name]:
			return fmt.Errorf("%s: %s is set twice", path, name)
		case e.nested:
			return fmt.Errorf("%s: %s takes a single value", path, e.key)
		case !e.empty:
			v.SetDefault(name, e.value)
		}
		seen[name] = true
	}
	return nil
}

// yamlEntries keeps values as they are spelled, so the password 0123 does not become the number 83.
func yamlEntries(data []byte) (entries []configEntry, err error) {
	const advice = `lines of the form "key: value"; a TOML file's name ends in .toml`
	root, err := yamlfile.Parse(data, "write "+advice)
	if err != nil || yamlfile.IsNull(root) {
		return nil, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, yamlfile.Errorf(root, "want "+advice)
	}
	for pair := range slices.Chunk(root.Content, 2) {
		key, node := pair[0].Value, cmp.Or(pair[1].Alias, pair[1])
		entries = append(entries, configEntry{key, node.Value, yamlfile.IsNull(node), node.Kind != yaml.ScalarNode})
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
