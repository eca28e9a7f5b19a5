package test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ociname "github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/assay-mcp/assay/test/internal/rig"
)

type composeFile struct {
	Services map[string]struct{ Environment map[string]string }
}

// A stack is the three programs of docker-compose.yml, with its settings and addresses on loopback.
type stack struct {
	postgres, oci *rig.Service
	env           []string
}

func newStack(t *testing.T) stack {
	compose := rig.Tool(t, "docker-compose")
	u := rig.NewUser(t)
	u.Env = append(u.Env, "POSTGRES_PASSWORD=")
	config := []string{"--file", filepath.Join(rig.Root(), "docker-compose.yml"), "--env-file", os.DevNull, "config", "--format", "json"}
	if out := u.Try(compose, config...); out.Status == 0 || !strings.Contains(out.Stderr, "set POSTGRES_PASSWORD") {
		t.Errorf("the file has a default secret: %+v", out)
	}
	u.Env = append(u.Env, "POSTGRES_PASSWORD="+rand.Text())
	services := decode[composeFile](t, []byte(u.Exits(0, compose, config...).Stdout)).Services
	environment := func(service string, addresses *strings.Replacer) (env []string) {
		for name, value := range services[service].Environment {
			env = append(env, name+"="+addresses.Replace(value))
		}
		return env
	}
	var s stack
	s.postgres, _ = rig.Postgres(t, services["postgres"].Environment["POSTGRES_USER"], services["postgres"].Environment["POSTGRES_PASSWORD"])
	s.oci = rig.DockerRegistry(t, environment("oci", strings.NewReplacer())...)
	s.env = environment("assay", strings.NewReplacer("postgres:5432", s.postgres.Address, "oci:5000", s.oci.Address))
	return s
}

// Three replicas take concurrent writes while one after another thing is killed.
func TestReplicasLoseNothing(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	s := newStack(t)
	const writers = 3
	// They start at once on an empty database, with one folder as their shared secret.
	data, addresses := t.TempDir(), []string{rig.FreeAddress(t), rig.FreeAddress(t), rig.FreeAddress(t)}
	replicas := make([]*rig.Registry, len(addresses))
	start := func(i int) {
		r, err := rig.ServeWith(s.env, data, "--listen", addresses[i])
		if err != nil {
			t.Error(err)
			return
		}
		replicas[i] = r
		t.Cleanup(r.Stop)
	}
	var wg sync.WaitGroup
	for i := range replicas {
		wg.Go(func() { start(i) })
	}
	if wg.Wait(); t.Failed() {
		return
	}
	u := rig.NewAdmin(t, replicas[0])
	u.Write("tools.json", `[{"name":"search"}]`)
	u.Release("com.acme/notes", "1.0.0", "--from", "tools.json")
	template := u.Read("manifest.json")

	// insist repeats a command on one replica after another until it is not "could not check".
	var turn, finished atomic.Int64
	insist := func(want int, args ...string) (out rig.Output) {
		for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			at := "http://" + addresses[turn.Add(1)%int64(len(addresses))]
			if out = u.Try("assay", append(args, "--registry", at)...); out.Status != 3 {
				break
			}
		}
		if out.Status != want {
			t.Errorf("%q: %+v", args, out)
		}
		return out
	}
	var mu sync.Mutex
	var over atomic.Bool
	acknowledged := map[string]string{}
	for writer := range writers {
		wg.Go(func() {
			for n := 0; !over.Load(); n++ {
				name, state := fmt.Sprintf("com.acme/s%d-%d", writer, n), "approved"
				file := filepath.Base(name) + ".json"
				u.Write(file, strings.ReplaceAll(template, "com.acme/notes", name))
				insist(0, "publish", file, "--key", "acme.key")
				insist(0, "review", "approve", name+"@1.0.0")
				// Every client shares one memory of the ledger, so a fork or a rollback would fail here.
				if insist(0, "resolve", name); n%2 == 0 {
					insist(0, "revoke", name, "--reason", "drill")
					contains(t, insist(1, "resolve", name).Stderr, "was revoked")
					state = "revoked"
				}
				mu.Lock()
				acknowledged[name] = state
				mu.Unlock()
				finished.Add(1)
			}
		})
	}
	t.Cleanup(func() { over.Store(true); wg.Wait() })
	progress := func() {
		from := finished.Load()
		rig.Eventually(t, "the writers go on", func() bool { return finished.Load() >= from+2 })
	}
	outage := func(service *rig.Service) {
		from := turn.Load()
		service.Stop()
		rig.Eventually(t, "the writers have run into the outage", func() bool { return turn.Load() >= from+6*writers })
		service.Start()
		progress()
	}
	for i := range replicas {
		replicas[i].Kill()
		progress()
		start(i)
	}
	outage(s.postgres)
	outage(s.oci)
	over.Store(true)
	wg.Wait()

	listed := strings.Join(strings.Fields(insist(0, "review", "list", "--all").Stdout), " ")
	rig.Eventually(t, "the outbox is empty", func() bool { return strings.Contains(fetch(t, replicas[0].URL+"/metrics"), `{queue="jobs"} 0`) })
	for name, state := range acknowledged {
		contains(t, listed, name+"@1.0.0 acme "+state)
		subject, err := ociname.ParseReference(s.oci.Address + "/mcp/" + name + ":1.0.0")
		if err != nil {
			t.Fatal(err)
		}
		if got := referrerCount(subject); got != map[string]int{"approved": 1}[state] {
			t.Errorf("%s is %s, and has %d approvals attached", name, state, got)
		}
	}
	insist(0, "audit")
}

func referrerCount(reference ociname.Reference) int {
	head, err := remote.Head(reference)
	if err != nil {
		// A release that was revoked before its job ran was never pushed.
		return 0
	}
	index, err := remote.Referrers(reference.Context().Digest(head.Digest.String()))
	if err != nil {
		return -1
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return -1
	}
	return len(listed.Manifests)
}
