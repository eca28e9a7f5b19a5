package launch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// randomPackage returns a package with inputs of every kind, and the words that it fixes.
func randomPackage(r *rand.Rand) (p Package, fixed []string) {
	p = pick(r,
		Package{Registry: NPM, Identifier: "@acme/notes", Version: "1.0.0"},
		Package{Registry: PyPI, Identifier: "notes", Version: "1.0.0"},
		Package{Registry: OCI, Identifier: "acme/notes", Version: "1.0.0"})
	for i := range r.IntN(6) {
		name, value := fmt.Sprint("--option", i), fmt.Sprintf(pick(r, "value%d", `{"a":%d}`, "{b%d}"), i)
		in := pick(r,
			Input{Type: "named", Name: name, Value: value},
			Input{Value: value},
			Input{Value: name},
			Input{Type: "named", Name: name, Format: "boolean"},
			Input{Type: "named", Name: name, Choices: []string{"a", "b"}},
			Input{Choices: []string{"c"}, Repeated: r.IntN(2) == 0},
			Input{Value: "in={v}", Variables: map[string]Input{"v": {}}})
		if text, ok := in.fixedValue(); ok {
			fixed = append(fixed, text)
		}
		p.Arguments = append(p.Arguments, in)
	}
	if p.Registry == OCI && r.IntN(2) == 0 {
		p.RuntimeArguments = []Input{{Value: "run"}, {Type: "named", Name: "--network", Value: "none"}}
		p.Variables = []Input{{Name: "MODE", Value: "ro"}}
		fixed = append(fixed, "none", "MODE=ro")
	}
	return p, fixed
}

func TestDerivedCommandsKeepWhatIsFixedAndAreBoundOnlySo(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		p, fixed := randomPackage(r)
		d := Document{Packages: []Package{p}}
		bound := func(command []string) bool {
			_, err := d.Bind(Invocation{Command: command, Env: []string{}})
			return err == nil
		}
		command, err := p.Command(nil)
		if err != nil || !bound(command) {
			t.Fatalf("%+v gives %q, %v, or that is not bound", p, command, err)
		}
		for _, word := range fixed {
			at := slices.Index(command, word)
			if at < 0 || bound(slices.Delete(slices.Clone(command), at, at+1)) {
				t.Fatalf("%+v: %q lacks %q, or is bound without it", p, command, word)
			}
		}
		for at := 1; at <= len(command); at++ {
			if more := slices.Insert(slices.Clone(command), at, pick(r, "undeclared", "--undeclared")); bound(more) {
				t.Fatalf("%+v: %q is bound", p, more)
			}
		}
	}
}

func TestAMovedImageKeepsItsVariantAndItsMirror(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		tags := []string{"%s", "%s-admin", "%s-readonly", "%s_pg15", "%s_pg16", "slim-%s"}
		release := func(version string) (d Document, has []string) {
			r.Shuffle(len(tags), func(i, j int) { tags[i], tags[j] = tags[j], tags[i] })
			has = slices.Clone(tags[:1+r.IntN(len(tags))])
			for _, tag := range has {
				d.Packages = append(d.Packages,
					Package{Registry: OCI, Identifier: "acme/db:" + fmt.Sprintf(tag, version)})
			}
			return d, has
		}
		from, to := pick(r, "1.0.0", "v1.9", "7"), pick(r, "2.0.0", "v10.1", "8")
		earlier, had := release(from)
		later, has := release(to)
		tag, name := pick(r, had...), pick(r, "acme/db:", "docker.io/acme/db:", "m.example:5000/hub/acme/db:",
			"${M}/db:")
		move, err := MoveCommand(earlier, later, []string{"docker", "run", name + fmt.Sprintf(tag, from)})
		if (err == nil) != slices.Contains(has, tag) || err == nil && move.Command[2] != name+fmt.Sprintf(tag, to) {
			t.Fatalf("%s%s from %q to %q: got %q, %v", name, tag, had, has, move.Command, err)
		}
	}
}

func FuzzLaunch(f *testing.F) {
	f.Add(
		`{"packages": [{"registryType": "oci", "identifier": "a/b:1", "runtimeArguments": [{"value": "--network=none"},
		{"type": "named", "name": "-e", "value": "A={a}", "variables": {"a": {}}}],
			"packageArguments": [{"value": "x"}]}]}`,
		"docker run -it -eA --net=none m.example/a/b:1 x",
	)
	f.Add(`{"packages": [{"registryType": "npm", "identifier": "n", "version": "1.0.0",
		"packageArguments": [{"value": "{a}:b", "variables": {"a": {"choices": [1]}}}]}]}`, "npx -y n@1.0.0 1:b")
	f.Add(`{"packages": [{"registryType": "pypi", "identifier": "n", "version": "1.0rc1"}],
		"remotes": [{"type": "streamable-http", "url": "https://{a}.b/v1"}]}`, "https://${A}.b/v1")
	f.Fuzz(func(t *testing.T, document, line string) {
		d, _ := Parse([]byte(document))
		words := strings.Split(line, " ")
		if c, ok := ParseCommand(words); ok {
			d.Match(c)
			if !slices.Equal(c.Words(), words) {
				t.Errorf("%q is read as %q", words, c.Words())
			}
		}
		_, _ = d.Bind(Invocation{Command: words})
		_, _ = d.BindRemote(Request{URL: line, Getenv: func(string) string { return "a" }})
		_, _ = MoveCommand(d, d, words)
		for _, p := range d.Packages {
			command, err := p.Command(nil)
			if err != nil {
				continue
			}
			spec, _ := p.Spec()
			if c, ok := ParseCommand(command); !ok || c.Spec != spec ||
				slices.ContainsFunc(command, placeholder().MatchString) {
				t.Errorf("%q does not run %q, or has a placeholder", command, spec)
			}
		}
	})
}
