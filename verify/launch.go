package verify

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// sources is the part of a server.json that says where the server comes from.
type sources struct {
	Packages []serverPackage `json:"packages"`
	Remotes  []transport     `json:"remotes"`
}

type transport struct {
	Type string `json:"type"`
	URL  string `json:"url"`
}

type serverPackage struct {
	RegistryType string    `json:"registryType"`
	Identifier   string    `json:"identifier"`
	Version      string    `json:"version"`
	Transport    transport `json:"transport"`
	Runtime      []input   `json:"runtimeArguments"`
	Arguments    []input   `json:"packageArguments"`
	Environment  []input   `json:"environmentVariables"`
}

type input struct {
	Type     string `json:"type"`
	Name     string `json:"name"`
	Value    string `json:"value"`
	Required bool   `json:"isRequired"`
}

// These keep a publisher's text from becoming an option, a URL or a range on a command line.
var (
	packageName  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(@[A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*$`) })
	npmVersion   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^v?\d+\.\d+\.\d+([-+][\w.+-]+)?$`) })
	pypiVersion  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\d[\w.+!-]*$`) })
	imageVersion = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[A-Za-z0-9][\w.:/-]*(:\w[\w.-]*|@sha256:[0-9a-f]{64})$`)
	})
	urlVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\\\{\w+\\\}`) })
)

func sourcesOf(m *manifest.Manifest) (s sources, err error) {
	if err := json.Unmarshal(m.Contents().Server, &s); err != nil {
		return s, problemf(LaunchChanged, "the manifest's packages and remotes are malformed, so no launch can be held against them")
	}
	return s, nil
}

// command returns the start of the command that runs exactly this version, or nil if there is none.
func (p serverPackage) command(env []string) []string {
	switch p.RegistryType {
	case "npm":
		if packageName().MatchString(p.Identifier) && npmVersion().MatchString(p.Version) {
			return []string{"npx", "-y", p.Identifier + "@" + p.Version}
		}
	case "pypi":
		if packageName().MatchString(p.Identifier) && pypiVersion().MatchString(p.Version) {
			return []string{"uvx", p.Identifier + "==" + p.Version}
		}
	case "oci":
		image := p.Identifier
		if !imageVersion().MatchString(image) {
			image += ":" + p.Version
		}
		if imageVersion().MatchString(image) && !strings.HasSuffix(image, ":latest") {
			command := []string{"docker", "run", "-i", "--rm"}
			for _, name := range env {
				command = append(command, "-e", name)
			}
			return append(command, image)
		}
	}
	return nil
}

// runs returns the package that a launch runs, and the arguments that it gives it.
func (s sources) runs(l lock.Launch) (serverPackage, []string, bool) {
	for _, p := range s.Packages {
		if start := p.command(l.Env); start != nil && len(l.Command) >= len(start) && slices.Equal(l.Command[:len(start)], start) {
			return p, l.Command[len(start):], true
		}
	}
	return serverPackage{}, nil, false
}

// serves matches a URL against the remotes, in which {name} stands for one label or path segment.
func (s sources) serves(url string) bool {
	return slices.ContainsFunc(s.Remotes, func(r transport) bool {
		pattern, err := regexp.Compile("^" + urlVariable().ReplaceAllLiteralString(regexp.QuoteMeta(r.URL), `(?:[\w-]+|\$\{\w+\})`) + "$")
		return err == nil && pattern.MatchString(url)
	})
}

// checkLaunch holds a launch against the packages and remotes that the publisher signed.
func checkLaunch(m *manifest.Manifest, l lock.Launch) (note *Problem, err error) {
	s, err := sourcesOf(m)
	if err != nil || l.IsZero() || len(s.Packages)+len(s.Remotes) == 0 || l.URL != "" && s.serves(l.URL) {
		return nil, err
	}
	if l.URL != "" && len(s.Remotes) > 0 {
		return nil, problemf(LaunchChanged, "%s is not among the manifest's remotes, such as %.200q", lock.Launch{URL: l.URL}, s.Remotes[0].URL)
	}
	if _, _, ok := s.runs(l); ok {
		return nil, nil
	}
	return problemf(Unbound, "the launch is not bound by the signature: it is none of the manifest's packages or remotes"), nil
}

// derive returns the first launch that the manifest spells out in full, or the zero one.
// A manifest never chooses a placeholder, through which it could read any variable.
func (s sources) derive(env []string) (lock.Launch, error) {
	var incomplete error
	for _, p := range s.Packages {
		l := lock.Launch{Env: slices.Clone(env)}
		for _, variable := range p.Environment {
			l.Env = append(l.Env, variable.Name)
		}
		slices.Sort(l.Env)
		l.Env = slices.Compact(l.Env)
		if l.Command = p.command(l.Env); l.Command == nil || cmp.Or(p.Transport.Type, "stdio") != "stdio" {
			continue
		}
		args, ok := fixedArguments(p.Arguments)
		if ok && !slices.ContainsFunc(p.Runtime, func(a input) bool { return a.Required }) {
			l.Command = append(l.Command, args...)
			return l, nil
		}
		incomplete = fmt.Errorf("the package needs arguments that only you can give; end the command with: -- %s ARGUMENTS", lock.Launch{Command: l.Command})
	}
	for _, r := range s.Remotes {
		if r.Type == "streamable-http" && !strings.Contains(r.URL, "{") {
			return lock.Launch{URL: r.URL}, nil
		}
	}
	return lock.Launch{}, incomplete
}

func fixedArguments(inputs []input) (args []string, ok bool) {
	for _, a := range inputs {
		switch {
		case a.Value == "" || strings.Contains(a.Name+a.Value, "{"):
			if a.Required {
				return nil, false
			}
		case a.Type == "named":
			args = append(args, a.Name, a.Value)
		default:
			args = append(args, a.Value)
		}
	}
	return args, true
}
