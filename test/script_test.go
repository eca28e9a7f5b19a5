package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// TestScripts runs the transcripts. Beside testscript's own commands they have:
//
//	exits N PROGRAM ARGS…    run a program, and require that exit status
//	serve DIR [FLAGS…]       start a registry, and set ASSAY_REGISTRY, ASSAY_TOKEN and FINGERPRINT
//	halt DIR                 stop it
//	newkey PREFIX            write a key pair without a password
//	enrol                    serve "data", trust it, and let acme.key publish in com.acme
//	release NAME V FILE      capture a saved list as V.json, publish and approve it
//	sql DIR STATEMENT        change the registry's database behind its back
//	replace FILE REGEXP NEW  edit a file
//	keep NAME REGEXP         set a variable to the first group of a match in stdout
//	ended FILE               require that the processes whose ids the file lists are gone
//	remote FILE              serve the file's tools over HTTP, and set REMOTE
//	elapse DURATION          make the client's stored status that much older
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Files:               scriptFiles(t),
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			if err := rig.DependOnSources(); err != nil {
				return err
			}
			env.Setenv("ASSAY_HOME", filepath.Join(env.WorkDir, "home"))
			env.Values[registriesKey{}] = registries{}
			// The search for a lockfile ends here.
			return os.Mkdir(filepath.Join(env.WorkDir, ".git"), 0o755)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":   command(exits),
			"serve":   command(serve),
			"enrol":   command(enrol),
			"release": command(release),
			"replace": command(replace),
			"keep":    command(keep),
			"ended":   command(ended),
			"remote":  command(remoteServer),
			"elapse":  command(elapse),
			"halt":    command(func(ts *testscript.TestScript, args []string) { running(ts)[args[0]].Stop() }),
			"newkey": command(
				func(ts *testscript.TestScript, args []string) { ts.Check(rig.WriteKey(ts.MkAbs(args[0]))) },
			),
			"sql": command(
				func(ts *testscript.TestScript, args []string) { ts.Check(runSQL(t, ts.MkAbs(args[0]), args[1])) },
			),
		},
	})
}

// scriptFiles returns all transcripts, or under -short a few quick ones.
func scriptFiles(t *testing.T) (files []string) {
	names := []string{"*"}
	if testing.Short() {
		names = []string{"end_to_end", "doctor", "guard", "policy", "scan", "unsigned", "usage"}
	}
	for _, name := range names {
		matches, err := filepath.Glob(filepath.Join("testdata", "scripts", name+".txtar"))
		if len(matches) == 0 {
			t.Fatalf("no transcript matches %q (%v)", name, err)
		}
		files = append(files, matches...)
	}
	return files
}

type (
	registriesKey struct{}
	registries    map[string]*rig.Registry
)

func running(ts *testscript.TestScript) registries { return ts.Value(registriesKey{}).(registries) }

func command(f func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		f(ts, args)
	}
}

func exits(ts *testscript.TestScript, args []string) {
	status := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
	if strings.Contains(ts.ReadFile("stderr"), "goroutine ") {
		ts.Fatalf("a stack trace was printed")
	}
}

func serve(ts *testscript.TestScript, args []string) {
	r, err := rig.Serve(ts.MkAbs(args[0]), args[1:]...)
	ts.Check(err)
	ts.Defer(r.Stop)
	running(ts)[args[0]] = r
	ts.Setenv("ASSAY_REGISTRY", r.URL)
	ts.Setenv("ASSAY_TOKEN", r.Token)
	ts.Setenv("FINGERPRINT", r.Fingerprint)
}

func enrol(ts *testscript.TestScript, args []string) {
	serve(ts, append([]string{"data"}, args...))
	ts.Check(rig.WriteKey(ts.MkAbs("acme")))
	ts.Check(ts.Exec("assay", "publisher", "add", "acme", "--key", "acme.pub", "--namespace", "com.acme"))
	ts.Check(ts.Exec("assay", "trust", "add", filepath.Join("data", "trust.json")))
}

func release(ts *testscript.TestScript, args []string) {
	name, version := args[0], args[1]
	ts.Check(
		ts.Exec("assay", "capture", "--name", name, "--version", version, "--from", args[2], "-o", version+".json"),
	)
	ts.Check(ts.Exec("assay", "publish", version+".json", "--key", "acme.key"))
	ts.Check(ts.Exec("assay", "review", "approve", name+"@"+version))
}

func replace(ts *testscript.TestScript, args []string) {
	text, pattern := ts.ReadFile(args[0]), regexp.MustCompile(args[1])
	if !pattern.MatchString(text) {
		ts.Fatalf("%s does not match %s", args[0], pattern)
	}
	replacement := strings.NewReplacer(`\n`, "\n", `\r`, "\r").Replace(args[2])
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(pattern.ReplaceAllString(text, replacement)), 0o644))
}

func keep(ts *testscript.TestScript, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("stdout does not match %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

func ended(ts *testscript.TestScript, args []string) {
	for _, field := range strings.Fields(ts.ReadFile(args[0])) {
		pid, err := strconv.Atoi(field)
		ts.Check(err)
		if p, err := os.FindProcess(pid); err == nil && p.Signal(syscall.Signal(0)) == nil {
			ts.Fatalf("process %d is still there", pid)
		}
	}
}

func runSQL(t testing.TB, data, statement string) error {
	conn, err := pgx.Connect(t.Context(),
		"service=assay servicefile='"+filepath.ToSlash(filepath.Join(data, "postgres", "pg_service.conf"))+"'")
	if err != nil {
		return err
	}
	defer conn.Close(t.Context())
	tag, err := conn.Exec(t.Context(), statement)
	if err == nil && (tag.Update() || tag.Delete() || tag.Insert()) && tag.RowsAffected() == 0 {
		err = errors.New("no row was changed")
	}
	return err
}
