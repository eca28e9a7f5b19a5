//go:build unix

package test

import (
	"crypto/rand"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ociname "github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

type composeFile struct {
	Services map[string]struct{ Environment map[string]string }
}

// A stack is the three programs of docker-compose.yml, with its settings and addresses on loopback.
type stack struct {
	postgres, oci *rig.Service
	env           []string
	// user and password are those of the database.
	user, password string
}

func newStack(t *testing.T) stack {
	compose := rig.Tool(t, "docker-compose")
	u := rig.NewUser(t)
	u.Env = append(u.Env, "POSTGRES_PASSWORD=")
	file := filepath.Join(rig.Root(), "docker-compose.yml")
	config := []string{"--file", file, "--env-file", os.DevNull, "config", "--format", "json"}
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
	s.user = services["postgres"].Environment["POSTGRES_USER"]
	s.password = services["postgres"].Environment["POSTGRES_PASSWORD"]
	s.postgres, _ = rig.Postgres(t, s.user, s.password)
	s.oci = rig.DockerRegistry(t, environment("oci", strings.NewReplacer())...)
	s.env = environment("assay", strings.NewReplacer("postgres:5432", s.postgres.Address, "oci:5000", s.oci.Address))
	return s
}

func (s stack) databaseURL(at *rig.Service) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%[1]s?sslmode=disable", s.user, s.password, at.Address)
}

// A balancer passes requests to the replicas in turn, except to the one that is down.
type balancer struct {
	addresses []string
	turn      atomic.Int64
	// down is the number of a replica, or -1.
	down atomic.Int64
}

func (b *balancer) listen(t *testing.T) (url string) {
	b.down.Store(-1)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			i := b.turn.Add(1) % int64(len(b.addresses))
			if i == b.down.Load() {
				i = (i + 1) % int64(len(b.addresses))
			}
			r.Out.URL.Scheme, r.Out.URL.Host = "http", b.addresses[i]
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	return onLoopback(t, proxy.ServeHTTP)
}

var soakSeed = flag.Uint64("soak-seed", 1, "seed for the order of the faults in TestReplicasLoseNothing")
var soakRounds = flag.Int("soak-rounds", 1, "how often TestReplicasLoseNothing causes each fault")

// Three replicas take concurrent writes while one thing after another is killed or frozen. During each fault, a release
// that a guard is running is revoked.
func TestReplicasLoseNothing(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	s := newStack(t)
	pooler := rig.PgBouncer(t, s.postgres, s.user, s.password)
	const writers = 3
	// They start at once on an empty database, with one folder as their shared secret.
	data, addresses := t.TempDir(), []string{rig.FreeAddress(t), rig.FreeAddress(t), rig.FreeAddress(t)}
	databases := []string{s.databaseURL(s.postgres), s.databaseURL(pooler), s.databaseURL(pooler)}
	replicas := make([]*rig.Registry, len(addresses))
	start := func(i int) {
		database := databases[i] + "&application_name=" + addresses[i]
		r, err := rig.ServeWith(s.env, data, "--listen", addresses[i], "--database-url", database)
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
	front := &balancer{addresses: addresses}
	u := rig.NewAdmin(t, replicas[0])
	u.Env = append(u.Env, "ASSAY_REGISTRY="+front.listen(t))
	u.Write("live.json", `{"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}`)
	u.Release("com.acme/notes", "1.0.0", "--", "fakeserver", "live.json")
	template := u.Read("manifest.json")

	// insist repeats a command until it is not "could not check".
	var failures, finished atomic.Int64
	insist := func(want int, args ...string) (out rig.Output) {
		deadline := time.Now().Add(3 * time.Minute)
		for ; time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			if out = u.Try("assay", args...); out.Status != 3 {
				break
			}
			failures.Add(1)
		}
		if out.Status != want {
			t.Errorf("%q: %+v", args, out)
		}
		return out
	}
	release := func(name string) {
		file := filepath.Base(name) + ".json"
		u.Write(file, strings.ReplaceAll(template, "com.acme/notes", name))
		insist(0, "publish", file, "--key", "acme.key")
		insist(0, "review", "approve", name+"@1.0.0")
	}
	var mu sync.Mutex
	var over atomic.Bool
	acknowledged := map[string]string{}
	acknowledge := func(name, state string) {
		mu.Lock()
		defer mu.Unlock()
		acknowledged[name] = state
	}
	for writer := range writers {
		wg.Go(func() {
			for n := 0; !over.Load(); n++ {
				name, state := fmt.Sprintf("com.acme/s%d-%d", writer, n), "approved"
				release(name)
				// Every client shares one memory of the ledger, so a fork or a rollback would fail here.
				if insist(0, "resolve", name); n%2 == 0 {
					insist(0, "revoke", name, "--reason", "drill")
					contains(t, insist(1, "resolve", name).Stderr, "was revoked")
					state = "revoked"
				}
				acknowledge(name, state)
				finished.Add(1)
			}
		})
	}
	t.Cleanup(func() { over.Store(true); wg.Wait() })
	progress := func() {
		from := finished.Load()
		rig.Eventually(t, "the writers go on", func() bool { return finished.Load() >= from+2 })
	}
	outage := func(service *rig.Service, revoke func()) {
		from := failures.Load()
		service.Stop()
		rig.Eventually(t, "the writers have run into the outage", func() bool {
			return failures.Load() >= from+2*writers
		})
		if service == s.postgres {
			defer revoke()
		} else {
			revoke()
		}
		service.Start()
	}
	kill := func(i int, revoke func()) {
		replicas[i].Kill()
		front.down.Store(int64(i))
		revoke()
		start(i)
	}
	freeze := func(i int, revoke func()) {
		thaw := freezeInsideAWrite(t, replicas[i], databases[0], func() { front.down.Store(int64(i)) })
		began := time.Now()
		revoke()
		t.Logf("beside a frozen replica, a revocation takes %v", time.Since(began))
		for _, other := range slices.Delete(slices.Clone(replicas), i, i+1) {
			contains(t, ask(t, other, http.MethodGet, "/readyz", nil), "200 ")
			contains(t, ask(t, other, http.MethodGet, "/api/v1/ledger/status", nil), "200 ")
		}
		thaw()
	}
	freezeOCI := func(revoke func()) {
		thaw := freezeProcesses(t, s.oci.PID())
		revoke()
		thaw()
	}
	random := mathrand.New(mathrand.NewPCG(*soakSeed, 0))
	faults := slices.Repeat([]func(revoke func()){
		func(revoke func()) { kill(random.IntN(len(replicas)), revoke) },
		func(revoke func()) { kill(random.IntN(len(replicas)), revoke) },
		func(revoke func()) { freeze(0, revoke) },
		func(revoke func()) { freeze(1+random.IntN(2), revoke) },
		func(revoke func()) { outage(s.postgres, revoke) },
		func(revoke func()) { outage(s.oci, revoke) },
		freezeOCI,
	}, *soakRounds)
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	var guards sync.WaitGroup
	defer guards.Wait()
	for n, fault := range faults {
		name := fmt.Sprintf("com.acme/guarded-%d", n)
		release(name)
		insist(0, "pin", name, "--yes", "--", "fakeserver", "live.json")
		session := connectGoSDK(t, &mcp.CommandTransport{Command: u.Command("assay", "guard", name)})
		fault(func() {
			insist(0, "revoke", name, "--reason", "drill")
			acknowledge(name, "revoked")
			guards.Go(func() { awaitRevocation(t, session) })
		})
		front.down.Store(-1)
		progress()
	}
	over.Store(true)
	wg.Wait()

	listed := strings.Join(strings.Fields(insist(0, "review", "list", "--all").Stdout), " ")
	awaitOutbox(t, replicas[0])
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
	t.Logf("%d releases were acknowledged", len(acknowledged))
}

// awaitRevocation waits until a guard with the default settings refuses, and closes the session.
func awaitRevocation(t *testing.T, session *mcp.ClientSession) {
	defer session.Close()
	const promised = 30 * time.Second
	for began := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		late := time.Since(began) > promised
		_, err := session.ListTools(t.Context(), nil)
		if err != nil && strings.Contains(err.Error(), "was revoked") {
			t.Logf("a revocation reaches its guard in %v", time.Since(began))
			return
		}
		if late {
			t.Errorf("%v after the revocation, the guard answers with the error %v", promised, err)
			return
		}
	}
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
