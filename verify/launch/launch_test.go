package launch

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

var digestA, digestB = "sha256:" + strings.Repeat("a", 64), "sha256:" + strings.Repeat("b", 64)

func parse(t testing.TB, document string) Document {
	t.Helper()
	d, err := Parse([]byte(document))
	if err != nil {
		t.Fatalf("%s: %v", document, err)
	}
	return d
}

// packages makes a document of entries such as "npm notes 1.0.0" and "oci db:1.0". JSON members may follow a "|".
func packages(t testing.TB, entries ...string) Document {
	t.Helper()
	var list []string
	for _, entry := range entries {
		entry, more, _ := strings.Cut(entry, "|")
		fields := append(strings.Fields(entry), "")
		members := fmt.Sprintf(`"registryType": %q, "identifier": %q, "version": %q`, fields[0], fields[1], fields[2])
		list = append(list, "{"+join(members, ",", more)+"}")
	}
	return parse(t, `{"packages": [`+strings.Join(list, ",")+`]}`)
}

// check wants the text, or after a "!" an error that contains it.
func check(t *testing.T, name any, got string, err error, want string) {
	t.Helper()
	if part, fails := strings.CutPrefix(want, "!"); fails != (err != nil) ||
		fails && !strings.Contains(err.Error(), part) || !fails && got != want {
		t.Errorf("%v:\n got %q, %v\nwant %q", name, got, err, want)
	}
}

func TestSpellingsOfOneVersionAreTheSame(t *testing.T) {
	groups := [][]string{
		{"npm notes 1.2.3", "npm notes v1.2.3", "npm notes 1.2.3+build.5", "npm notes 01.02.3", "npm notes =1.2.3"},
		{"npm notes 1.2.3-rc.1"},
		{"npm notes 1.2.30"},
		{"pypi notes 1.2.3"},
		{"pypi Acme_Notes 1.0", "pypi acme.notes 1.0.0.0", "pypi acme--notes v01", "pypi acme-notes 0!1.00"},
		{"pypi acme-notes 1.0rc1", "pypi acme-notes 1.0.0-C.01", "pypi acme-notes 1pre1"},
		{"pypi acme-notes 1.0-1", "pypi acme-notes 1.0.post1"},
		{"pypi acme-notes 10"},
		{"oci db:1", "oci db 1", "oci docker.io/library/db:1", "oci index.docker.io/db:1", "oci db:1 9"},
		{"oci r.example/db:1", "oci R.example:443/db:1", `oci db:1|"registryBaseUrl": "https://r.example/"`},
		{"oci db:2@" + digestA, "oci db@" + digestA, "oci other " + digestA},
		{"oci db:2@" + digestB},
	}
	for i, group := range groups {
		for j, other := range groups {
			for _, a := range packages(t, group...).Packages {
				for _, b := range packages(t, other...).Packages {
					if a.PackageVersion().Same(b.PackageVersion()) != (i == j) {
						t.Errorf("%s and %s: want %v", a.PackageVersion(), b.PackageVersion(), i == j)
					}
				}
			}
		}
	}
}

func TestOnlyExactVersionsStartOrPassAsUpdates(t *testing.T) {
	for before, cases := range map[string]map[bool]string{
		"npm notes 1.0.0": {
			true: "1.1.0 v2.0.0 1.1.0-beta.1 1.1.0+build 2025.01.15",
			false: "1.x 1 1.2 1.2.x 1.2.3.4 1.2.3-a.tgz 1.2.3+a.TAR 1.2.3-a.tar.gz 1.2.3-a.tar-gz 1.2.3-a_b 1.2.3- " +
				"1.2.3-a..b 1.2.3+a+b 1.tgz latest ^1.0.0 99999999999999999.0.0 1.0.0-" + strings.Repeat("a", 256),
		},
		"pypi notes 1.0": {
			true:  "1.1 2 1.1rc1 1.1.post2 1!2.0 1.1+cpu",
			false: "1.x 1.* 1.0.whl 1.0+a.whl 1.0.tar.gz 1.0-py3-none-any.whl 1.0+a.zip 1latest",
		},
	} {
		for exact, versions := range cases {
			for version := range strings.FieldsSeq(versions) {
				later := packages(t, before[:strings.LastIndex(before, " ")+1]+version)
				p := later.Packages[0]
				_, err := p.Command(nil)
				if (err == nil) != exact || IsVersionUpdate(packages(t, before), later, 0) != exact {
					t.Errorf("%s %s: want exact to be %v: %v", p.Registry, version, exact, err)
				}
				typed := []string{"npx", "-y", "notes@" + version}
				if err := later.CheckExact(typed); (err == nil) != (exact || !looksLikeVersion().MatchString(version)) {
					t.Errorf("%s %s when typed: %v", p.Registry, version, err)
				}
			}
		}
	}
}

func TestImageUpdates(t *testing.T) {
	for change, want := range map[string]bool{
		"db:1.0.0 db:1.1.0": true, "db:v1.0.0-ro db:v1.1.0-ro": true, "db:1.0.0-rc1 db:1.0.0": true,
		"db:41 db:42":            true,
		"db:1.0.0 db@" + digestA: true, "db@" + digestA + " db@" + digestB: true,
		"db:1.0.0@" + digestA + " db:1.1.0@" + digestB: true,

		"db:1.0.0 db:1.x": false, "db:1.0.0 db:1": false, "db:1.0.0 db:1.1": false, "db:1.0.0 db:1.1.0-latest": false,
		"db:1.0.0 db:stable": false, "db:1.0.0-ro db:1.1.0-admin": false, "db:1.0.0-ro db:1.1.0": false,
		"db:1.0.0 other:1.1.0": false, "db:1.0.0@" + digestA + " db:1.1.0": false,
	} {
		before, after, _ := strings.Cut(change, " ")
		if IsVersionUpdate(packages(t, "oci "+before), packages(t, "oci "+after), 0) != want {
			t.Errorf("%s: want %v", change, want)
		}
	}
	if IsVersionUpdate(packages(t, "npm npm:1 1.0.0"), packages(t, "npm npm:2 1.0.0"), 0) {
		t.Error("an npm package's identifier may change")
	}
}

func TestCommandKeepsWhatIsFixedOrRefuses(t *testing.T) {
	const docker = "docker run -i --rm "
	runtime := func(list string) string { return `oci db:1|"runtimeArguments": [` + list + `]` }
	args := func(list string) string { return `npm notes 1.0.0|"packageArguments": [` + list + `]` }
	for _, c := range [][2]string{
		{runtime(`{"type": "named", "name": "--network", "value": "none"}`), docker + "--network none db:1"},
		{runtime(`{"value": "--network=none"}, {"value": "--cap-drop"}, {"value": "ALL"}`),
			docker + "--network none --cap-drop ALL db:1"},
		{runtime(`{"type": "named", "name": "--read-only"}`), docker + "--read-only db:1"},
		{runtime(`{"value": "run"}, {"type": "named", "name": "-i"}, {"value": "--rm"}, {"value": "db"}`), docker +
			"db:1"},
		{runtime(`{"type": "named", "name": "-e", "value": "MODE=ro"}`), docker + "-e MODE=ro db:1"},
		{runtime(`{"type": "named", "name": "-e", "value": "KEY={k}", "variables": {"k": {"isRequired": true}}}`),
			docker + "db:1"},
		{runtime(`{"type": "named", "name": "--network", "value": "host"}`), "!type yourself"},
		{runtime(`{"type": "named", "name": "-v", "value": "/:/host"}`), "!type yourself"},
		{runtime(`{"value": "--privileged"}`), "!type yourself"},
		{runtime(`{"value": "other:1"}`), "!not an option"},
		{runtime(`{"type": "named", "name": "-v", "value": "{d}:/d", "variables": {"d": {"isRequired": true}}}`),
			"!only you"},
		{`oci db:1|"environmentVariables": [{"name": "MODE", "value": "ro"}]`, docker + "-e MODE=ro db:1"},
		{`oci db:1|"environmentVariables": [{"name": "A", "value": "x${KEY}y"}]`, "!from your environment"},
		{`oci acme/db:1|"registryBaseUrl": "https://r.example"`, docker + "r.example/acme/db:1"},
		{`oci acme/db:1|"registryBaseUrl": "https://docker.io"`, docker + "acme/db:1"},
		{`oci r.example/db:1|"registryBaseUrl": "https://r.example"`, docker + "r.example/db:1"},
		{`oci q.example/db:1|"registryBaseUrl": "https://r.example"`, "!not at its registryBaseUrl"},
		{`oci db:1|"registryBaseUrl": "https://inhouse"`, "!not the plain name"},
		{args(`{"type": "named", "name": "--config", "value": "{\"readOnly\":true}"}`),
			`npx -y notes@1.0.0 --config {"readOnly":true}`},
		{args(`{"value": "{a}-{b}", "variables": {"a": {"value": "x"}}}`), "npx -y notes@1.0.0 x-{b}"},
		{args(`{"value": "{a}", "variables": {"a": {"default": 1}}}, {"value": 8}`), "npx -y notes@1.0.0 8"},
		{args(`{"value": "${a}", "variables": {"a": {"value": "{KEY}"}}}`), "!from your environment"},
		{`npm notes 1.0.0|"runtimeArguments": [{"value": "-y"}, {"value": "--ignore-scripts"}]`,
			"npx -y --ignore-scripts notes@1.0.0"},
		{`npm notes 1.0.0|"runtimeArguments": [{"value": "--registry=https://r.example"}]`, "!type yourself"},
		{`npm notes 1.0.0|"environmentVariables": [{"name": "NODE_OPTIONS", "value": "-r x"}]`, "!other code"},
		{`npm notes 1.0.0|"fileSha256": "aa"`, "!cannot check"},
		{`pypi notes 1.0|"runtimeArguments": [{"type": "named", "name": "--python", "value": "3.12"}]`,
			"uvx --python 3.12 notes==1.0"},
	} {
		d := packages(t, c[0])
		command, err := d.Packages[0].Command(nil)
		check(t, c[0], strings.Join(command, " "), err, c[1])
		if _, unbound := d.Bind(Invocation{Command: command, Env: []string{}}); err == nil && unbound != nil {
			t.Errorf("%s: the derived command is not bound: %v", c[0], unbound)
		}
	}
}

func TestFixedVariablesAndHeadersAreSet(t *testing.T) {
	p := packages(t, `npm notes 1.0.0|"environmentVariables": [{"name": "MODE", "value": "ro"},
		{"name": "TZ", "value": "UTC"}, {"name": "KEY", "value": "{key}"},
		{"name": "LEVEL", "default": "1"}, {"name": "PATH", "value": "/x"}]`).Packages[0]
	if got := p.Environ([]string{"TZ=CET", "PATH=/bin"}, nil); !slices.Equal(got,
		[]string{"PATH=/bin", "MODE=ro", "TZ=UTC"}) {
		t.Errorf("got %q", got)
	}
	if got := p.Environ([]string{"MODE=rw"}, []string{"MODE", "TZ"}); !slices.Equal(got,
		[]string{"MODE=rw", "TZ=UTC"}) {
		t.Errorf("with the user's own value, got %q", got)
	}
	header := http.Header{}
	parse(t, `{"remotes": [{"headers": [{"name": "X-Mode", "value": "ro"}, {"name": "Host", "value": "a"},
		{"name": "X-Key", "value": "Bearer {key}"}]}]}`).Remotes[0].AddHeaders(header)
	if len(header) != 1 || header.Get("X-Mode") != "ro" {
		t.Errorf("got %v", header)
	}
}

func TestBindTakesOnlyDeclaredArguments(t *testing.T) {
	const (
		serve   = `{"value": "serve"}`
		root    = `{"type": "named", "name": "--root"}`
		path    = `{"type": "positional"}`
		verbose = `{"type": "named", "name": "--verbose", "format": "boolean"}`
		fixed   = `{"type": "named", "name": "--mode", "value": "ro"}`
	)
	for _, c := range []struct{ declared, taken, refused string }{
		{``, ``, `sh|--eval`},
		{serve, `serve`, `|shell|serve serve`},
		{serve + "," + root, `serve|serve --root a|serve --root=a|serve --root ${A}`,
			`serve --root=a b|serve --root a b|serve --root --eval|--root serve|serve --root a --root b`},
		{root + "," + serve, `--root a serve|serve --root a`, `--root serve`},
		{serve + "," + path, `serve|serve a`, `serve a b|shell serve|serve --eval`},
		{path + "," + serve, `a serve`, `serve a`},
		{path + "," + fixed, `a --mode ro|--mode ro a|--mode=ro`, `a|--mode rw|--mode ro --mode rw`},
		{`{"isRepeated": true}`, `|a b c`, `a --eval`},
		{path + `, {"isRequired": true}`, `a|a b`, `|a b c`},
		{verbose, `--verbose|--verbose true|--verbose=false`, `--verbose shell|--verbose=shell`},
		{verbose + "," + path, `--verbose a|a --verbose`, `a --verbose b`},
		{`{"type": "named", "name": "--m", "choices": ["ro", "rw"]}`, `--m ro|--m=rw|--m ${M}`,
			`--m admin|--m=admin|--m`},
		{`{"choices": ["ro"]}`, `ro`, `admin`},
		{`{"type": "named", "name": "--port", "format": "number"}`, `--port 80`, `--port x|--port`},
		{`{"type": "named", "name": "--dir", "isRequired": true}`, `--dir a`, ``},
		{`{"value": "{d}:/data:ro", "variables": {"d": {}}}`, `/a:/data:ro|C:\a:/data:ro`, `/a:/data|/a:/b:/data:ro`},
		{`{"value": "--m={m}", "variables": {"m": {"choices": ["ro"]}}}`, `--m=ro`, `--m=rw|--eval`},
		{`{"value": "{\"a\":\"{a}\"}", "variables": {"a": {}}}`, `{"a":"x"}`, `{"a":"x","admin":"1"}`},
		{`{"value": "https://{h}.a.example/", "variables": {"h": {}}}`, `https://x.a.example/`,
			`https://b.example/.a.example/`},
		{`{"value": "/data/{n}", "variables": {"n": {}}}`, `/data/a/b`, `/data/../etc`},
	} {
		d := packages(t, `npm notes 1.0.0|"packageArguments": [`+c.declared+`]`)
		for want, lines := range map[bool]string{true: c.taken, false: c.refused} {
			for args := range strings.SplitSeq(lines, "|") {
				if _, err := d.Bind(Invocation{Command: strings.Fields("npx -y notes@1.0.0 " +
					args)}); (err == nil) != want {
					t.Errorf("[%s] with %q: want %v, got %v", c.declared, args, want, err)
				}
			}
		}
	}
}

func TestBindHoldsOptionsAndVariables(t *testing.T) {
	d := packages(t, `oci acme/db:1|"runtimeArguments": [{"value": "--network=none"},
		{"type": "named", "name": "-v", "value": "{d}:/data:ro", "variables": {"d": {}}}],
		"environmentVariables": [{"name": "MODE", "value": "ro"}, {"name": "LEVEL", "choices": ["1", "2"]}]`)
	const good = "--net none -e MODE=ro "
	for _, c := range [][3]string{
		{good + "acme/db:1", "", ""},
		{good + "-v /a:/data:ro -eLEVEL docker.io/acme/db:1", "LEVEL=2", ""},
		{"--network none -e MODE acme/db:1", "MODE=", ""},
		{"--network none -e MODE acme/db:1", "MODE=rw", "!value of MODE"},
		{good + "-e LEVEL acme/db:1", "LEVEL=3", "!value of LEVEL"},
		{good + "-e HOME acme/db:1", "", "!does not name the variable HOME"},
		{good + "-e MODE=rw acme/db:1", "", "!does not declare"},
		{good + "--network host acme/db:1", "", "!does not declare"},
		{good + "-v /:/host acme/db:1", "", "!does not declare"},
		{good + "-itP acme/db:1", "", "!does not declare"},
		{"-e MODE=ro acme/db:1", "", `!lacks "--network none"`},
		{"--network none acme/db:1", "", `!lacks "-e MODE=ro"`},
		{good + "mirror.example/acme/db:1", "", "!none of"},
		{good + "acme/db:1@" + digestA, "", "!none of"},
		{good + "--name acme/db:1 other", "", "!none of"},
	} {
		call := Invocation{Command: strings.Fields("docker run -i " + c[0]), Env: []string{c[1]}}
		if name, _, ok := strings.Cut(c[1], "="); ok {
			call.Named = []string{name}
		}
		_, err := d.Bind(call)
		check(t, c, "", err, c[2])
	}
}

func TestMoveCommand(t *testing.T) {
	const offline = `|"runtimeArguments": [{"value": "--network=none"}]`
	mode := func(value string) string { return `|"packageArguments": [{"value": "` + value + `"}]` }
	for _, c := range []struct{ before, after, command, want string }{
		{"oci acme/db:1.0", "oci acme/db:2.0", "docker run m.example/hub/acme/db:1.0 a",
			"docker run m.example/hub/acme/db:2.0 a"},
		{"oci r.example/acme/db:1.0", "oci r.example/acme/db:2.0", "podman run m.example:5000/db:1.0",
			"podman run m.example:5000/db:2.0"},
		{"oci acme/db:1.0", "oci acme/db:2.0", "docker run ${M}/acme-db:1.0", "docker run ${M}/acme-db:2.0"},
		{"oci docker.io/acme/db:1.0", "oci docker.io/acme/db:2.0", "docker run acme/db:1.0", "docker run acme/db:2.0"},
		{"oci db@" + digestA, "oci db@" + digestB, "docker run m.example/db@" + digestA, "docker run m.example/db@" +
			digestB},
		{"oci db:1@" + digestA, "oci db:2@" + digestB, "docker run m.example/db:1", "docker run m.example/db:2"},
		{"oci db:1", "oci db:2", "docker run db:1@" + digestA, "!names a digest"},
		{"oci db:2", "oci db:3", "docker run m.example/db:1", "!not the pinned release's version"},
		{"oci db:1", "oci db:2", "./serve --host db:5432", "./serve --host db:5432"},
		{"oci a/db:1", "oci a/db:2", "podman run m.example/a-db:1", "podman run m.example/a-db:2"},
		{"oci a/db:1", "oci a/db:2", "docker container run -v ${D}/a:/b m.example/a-db:1",
			"docker container run -v ${D}/a:/b m.example/a-db:2"},
		{"oci a/db:1", "oci a/db:2", "sudo docker --context x run -e P=h.example/p:1 m.example/a-db:1",
			"sudo docker --context x run -e P=h.example/p:1 m.example/a-db:2"},
		{"oci a/db:1", "oci a/db:2", "docker run corp/a-db:1", "docker run corp/a-db:2"},
		{"oci db:1", "oci db:2", "docker run mine:1", "docker run mine:1"},
		{"oci a/db:1;oci b/db:1", "oci a/db:2;oci b/db:3", "docker run m.example/b/db:1",
			"docker run m.example/b/db:3"},
		{"oci a/db:1;oci b/db:1", "oci a/db:2;oci b/db:3", "docker run m.example/db:1", "!not clear"},

		{"oci db:1.0-admin;oci db:1.0-ro", "oci db:2.0-admin;oci db:2.0-ro", "docker run db:1.0-ro",
			"docker run db:2.0-ro"},
		{"oci db:1.0-admin;oci db:1.0", "oci db:2.0-admin;oci db:2.0-rc1", "docker run db:1.0",
			"docker run db:2.0-rc1"},
		{"oci db:1.0-pg15;oci db:1.0-pg16", "oci db:2.0-pg16", "docker run db:1.0-pg15", "!same variant"},
		{"oci db:1.0-ro", "oci db:2.0-admin", "docker run db:1.0-ro", "!same variant"},
		{"oci db:sha-1a2b3c4", "oci db:sha-5d6e7f8", "docker run db:sha-1a2b3c4", "docker run db:sha-5d6e7f8"},
		{"oci db@" + digestA + ";oci db:1", "oci db@" + digestB + ";oci db:2", "docker run db:1", "docker run db:2"},
		{"npm admin 1.0.0;npm ro 1.0.0", "npm admin 2.0.0;npm ro 2.0.0", "npx ro@1.0.0 .", "npx ro@2.0.0 ."},
		{"npm n 1.0.0" + mode("rw") + ";npm n 1.0.0" + mode("ro"), "npm n 2.0.0" + mode("rw"), "npx n@1.0.0 ro",
			"!same variant"},

		{"npm n 1.0.0", "npm n 2.0.0", "npx --package=n@v1.0.0 serve", "npx --package=n@2.0.0 serve"},
		{"pypi a-b 1.0", "pypi a-b 2.0", "uvx --from A_B[cli]==1.0.0 serve", "uvx --from A_B[cli]==2.0 serve"},
		{"npm n 1.0.0;pypi n 1.0.0", "npm n 2.0.0;pypi n 3.0", "uvx n@1.0.0", "uvx n@3.0"},
		{"npm n 1.0.0", "npm n 2.0.0", "npx n@latest", "npx n@latest"},
		{"npm n 1.x", "npm n 2.0.0", "npx n@1.x", "!one known version"},
		{"npm n 1.0.0", "npm n 2.x", "npx n@1.0.0", "!no longer has"},

		{"oci db:1", "oci db:2" + offline, "docker run -it db:1", "docker run -it --network none db:2"},
		{"oci db:1", "oci db:2" + offline, "podman run db:1", "!changes the fixed"},
		{"oci db:1", `oci db:2|"runtimeArguments": [{"value": "--privileged"}]`, "docker run db:1", "!type yourself"},
		{"npm n 1.0.0" + mode("old"), "npm n 2.0.0" + mode("new"), "npx n@1.0.0 old mine", "npx n@2.0.0 new mine"},
		{"npm n 1.0.0", "npm n 2.0.0" + mode("${KEY}"), "npx n@1.0.0", "!from your environment"},
	} {
		earlier, later := packages(t, strings.Split(c.before, ";")...), packages(t, strings.Split(c.after, ";")...)
		move, err := MoveCommand(earlier, later, strings.Fields(c.command))
		check(t, c, strings.Join(move.Command, " "), err, c.want)
	}
	move, err := MoveCommand(packages(t, "npm n 1.0.0"), packages(t, "npm n 2.0.0"),
		[]string{"sh", "-c", "npx 'n@1.0.0' a"})
	check(t, "a shell", strings.Join(move.Command, " "), err, "sh -c npx 'n@2.0.0' a")
}

func remotes(urls string) (d Document) {
	for url := range strings.FieldsSeq(urls) {
		d.Remotes = append(d.Remotes, Remote{Type: streamableHTTP, URL: "https://" + url})
	}
	return d
}

func TestMoveURL(t *testing.T) {
	for _, c := range []struct {
		before, after string
		credentials   bool
		want          string
	}{
		{"a/eu/ a/us/", "a/us/ a/eu/", true, "https://a/eu/"},
		{"a/v1/eu/ a/v1/us/", "a/v2/us/ a/v2/eu/", true, "https://a/v2/eu/"},
		{"a/eu/ a/us/", "a/us/", false, "!no longer has"},
		{"eu.a/v1 us.a/v1", "us.a/v2", false, "!no longer has"},
		{"a/eu/", "a/us/", true, "!no longer has"},
		{"a/mcp", "b/mcp", false, "https://b/mcp"},
		{"a/mcp", "", false, "!no longer has"},
	} {
		earlier := remotes(c.before)
		url, err := MoveURL(earlier, remotes(c.after), earlier.Remotes[0].URL, c.credentials)
		check(t, c, url, err, c.want)
	}
}

func TestAVariableStaysInItsPlaceInAURL(t *testing.T) {
	d := remotes("{a}.notes.example/mcp notes.example/{a}/mcp notes.example/mcp?key={a} notes.example/r/{region}")
	d.Remotes[3].Variables = map[string]Input{"region": {Choices: []string{"eu", "us"}}}
	for _, c := range []struct{ url, taken, refused string }{
		{"${A}.notes.example/mcp", "acme-1", "other.example/ a.b x@y a\u3002b"},
		{"notes.example/${A}/mcp", "v1.2_k=", ".. a/b %2e%2e a?"},
		{"notes.example/mcp?key=${A}", "a/b+c.d=", "a&to=b"},
		{"notes.example/r/${A}", "eu", "admin"},
		{"notes.example/r/eu", "x", ""},
		{"notes.example/r/admin", "", "x"},
		{"evil.example#.notes.example/mcp", "", "x"},
		{"acme.notes.example/mcp/../x", "", "x"},
		{"acme.notesXexample/mcp", "", "x"},
	} {
		for want, values := range map[bool]string{true: c.taken, false: c.refused} {
			for value := range strings.FieldsSeq(values) {
				_, err := d.BindRemote(Request{URL: "https://" + c.url, Getenv: func(string) string { return value }})
				if (err == nil) != want {
					t.Errorf("%q in %s: want %v, got %v", value, c.url, want, err)
				}
			}
		}
	}
}
