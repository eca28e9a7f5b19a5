//go:build unix

package test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// freezeProcesses stops processes that the test has started, until thaw is called or the test ends.
func freezeProcesses(t *testing.T, pids ...int) (thaw func()) {
	t.Helper()
	thaw = sync.OnceFunc(func() {
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	})
	t.Cleanup(thaw)
	for _, pid := range pids {
		if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil && !errors.Is(err, syscall.ESRCH) {
			t.Fatal(err)
		}
	}
	return thaw
}

// childrenOfFrozen waits until a process has stopped, and so can start no other. It then returns its children.
func childrenOfFrozen(t *testing.T, parent int) (children []int) {
	t.Helper()
	ps := func(args ...string) string { return string(must(exec.Command(rig.Tool(t, "ps"), args...).Output())) }
	rig.Eventually(t, "the process has stopped", func() bool {
		return strings.Contains(ps("-o", "state=", "-p", fmt.Sprint(parent)), "T")
	})
	for line := range strings.Lines(ps("-A", "-o", "pid=", "-o", "ppid=")) {
		var pid, itsParent int
		if must(fmt.Sscan(line, &pid, &itsParent)); itsParent == parent {
			children = append(children, pid)
		}
	}
	return children
}

// freezeInsideAWrite stops a replica while it has the ledger's lock. To get it there, the test holds that lock until
// the replica has a write under way. It calls first just before it stops the replica.
func freezeInsideAWrite(t *testing.T, r *rig.Registry, database string, first func()) (thaw func()) {
	t.Helper()
	ctx := t.Context()
	conn := must(pgx.Connect(ctx, database))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, `BEGIN; SELECT FROM ledger_head FOR UPDATE`))
	go ask(t, r, http.MethodPost, "/api/v1/releases/revoke", []byte(`{"name":"com.acme/absent","reason":"drill"}`))
	waits := func() (found bool) {
		const query = `SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE application_name = $1 AND wait_event_type = 'Lock' AND query LIKE '%ledger_head FOR UPDATE')`
		must(conn.Exec(ctx, `SELECT pg_stat_clear_snapshot()`))
		must(0, conn.QueryRow(ctx, query, strings.TrimPrefix(r.URL, "http://")).Scan(&found))
		return found
	}
	rig.Eventually(t, "the replica waits for the lock", waits)
	first()
	thaw = freezeProcesses(t, r.PID())
	must(conn.Exec(ctx, `ROLLBACK`))
	rig.Eventually(t, "the frozen replica has got the lock", func() bool { return !waits() })
	return thaw
}

func TestHangingPostgresIsReported(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	postgres, database := rig.Postgres(t, "assay", "secret")
	database = strings.Replace(database, "@", ":secret@", 1)
	r := rig.NewRegistry(t, "--database-url", database)
	thawPostmaster := freezeProcesses(t, postgres.PID())
	// pg_stat_activity would not list a backend that is still starting.
	thawChildren := freezeProcesses(t, childrenOfFrozen(t, postgres.PID())...)

	// Some of these meet a pooled connection, and the others find none left.
	var requests sync.WaitGroup
	for _, request := range []string{
		"GET /readyz", "GET /", "GET /v0.1/servers", "GET /api/v1/ledger/status", "GET /api/v1/search?q=notes",
		"GET /api/v1/evidence?name=com.acme/notes", "GET /v2/com.acme/notes/tags/list", "POST /api/v1/releases/revoke",
	} {
		requests.Go(func() {
			began := time.Now()
			method, path, _ := strings.Cut(request, " ")
			if answer := ask(t, r, method, path, nil); !strings.HasPrefix(answer, "503 ") {
				t.Errorf("%s gets %.200s", request, answer)
			}
			t.Logf("%s is answered in %v", request, time.Since(began))
		})
	}
	requests.Wait()
	contains(t, ask(t, r, http.MethodGet, "/healthz", nil), "200 ")
	thawChildren()
	thawPostmaster()
	awaitReady(t, r)
}

func awaitReady(t *testing.T, r *rig.Registry) {
	t.Helper()
	rig.Eventually(t, "the registry is ready", func() bool {
		return strings.HasPrefix(ask(t, r, http.MethodGet, "/readyz", nil), "200 ")
	})
}

// A gate stands before an OCI registry. While it is closed for reads or for writes, those wait until it is opened.
type gate struct {
	readsClosed, writesClosed atomic.Bool
	opened                    chan struct{}
	// waiting counts the requests at the gate.
	waiting atomic.Int64
}

func (g *gate) listen(t *testing.T, backend *rig.Service) (address string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: backend.Address})
	return strings.TrimPrefix(onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		if g.readsClosed.Load() || g.writesClosed.Load() && r.Method != http.MethodGet && r.Method != http.MethodHead {
			g.waiting.Add(1)
			<-g.opened
		}
		proxy.ServeHTTP(w, r)
	}), "http://")
}

// Requests that wait for the OCI registry fail after 20 seconds. Here they succeed, so nothing has waited for them.
func TestWithdrawalsAndStatusesDoNotWaitForTheOCIRegistry(t *testing.T) {
	t.Parallel()
	g := &gate{opened: make(chan struct{})}
	r := rig.NewRegistry(t, "--oci-repository", g.listen(t, rig.DockerRegistry(t))+"/mcp")
	u := rig.NewAdmin(t, r)
	u.Write("tools.json", `[{"name":"search"}]`)
	for version, packageVersion := range map[string]string{"1.0.0": "1.0.0", "2.0.0": "2.0.0", "2.0.1": "2.0.0"} {
		u.Write("server.json", fmt.Sprintf(`{"name": "com.acme/notes", "version": %q, "packages": [
			{"registryType": "npm", "identifier": "notes", "version": %q, "transport": {"type": "stdio"}}]}`,
			version, packageVersion))
		u.Release("com.acme/notes", version, "--server", "server.json", "--from", "tools.json")
	}
	u.Assay("capture", "--name", "com.acme/mail", "--version", "1", "--from", "tools.json", "-o", "mail.json")
	u.Assay("publish", "mail.json", "--key", "acme.key")
	awaitOutbox(t, r)

	var stuck sync.WaitGroup
	defer stuck.Wait()
	open := sync.OnceFunc(func() { close(g.opened) })
	defer open()
	begin := func(method, path, body string) {
		stuck.Go(func() { contains(t, ask(t, r, method, path, []byte(body)), "200 ") })
	}
	g.writesClosed.Store(true)
	begin(http.MethodPost, "/api/v1/releases/approve", `{"name": "com.acme/mail", "version": "1", "waive": "test"}`)
	rig.Eventually(t, "the approval waits", func() bool { return g.waiting.Load() > 0 })
	g.readsClosed.Store(true)
	connections := max(4, runtime.NumCPU())
	for range 2 * connections {
		begin(http.MethodGet, "/api/v1/evidence?name=com.acme/notes&version=1.0.0", "")
	}
	rig.Eventually(t, "a whole pool waits", func() bool { return g.waiting.Load() >= int64(connections) })

	const revocation = `{"name": "com.acme/notes", "version": "2.0.0", "reason": "drill"}`
	contains(t, ask(t, r, http.MethodPost, "/api/v1/releases/revoke", []byte(revocation)), `["2.0.0","2.0.1"]`)
	contains(t, ask(t, r, http.MethodGet, "/api/v1/ledger/status", nil), "200 ")
	contains(t, ask(t, r, http.MethodGet, "/readyz", nil), "200 ")
	open()
	stuck.Wait()
	u.Assay("resolve", "com.acme/mail")
	u.Assay("audit")
}

// onSmallDisk runs a script with a disk of 192 MiB at ./disk, which is mounted in a namespace of this test's own.
func onSmallDisk(t *testing.T, script string) rig.Output {
	unshare := rig.Tool(t, "unshare")
	u := rig.NewUser(t)
	if u.Try(unshare, "--map-root-user", "--mount", "true").Status != 0 {
		rig.Missing(t, "the right to make a namespace")
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(found) == 0 {
		rig.Missing(t, "Debian's Postgres")
	}
	address := rig.FreeAddress(t)
	u.Env = append(u.Env, "PATH="+found[0]+":"+os.Getenv("PATH"),
		"ASSAY_LISTEN="+address, "ASSAY_REGISTRY=http://"+address)
	u.Write("tools.json", `[{"name":"search"}]`)
	must(0, rig.WriteKey(filepath.Join(u.Dir, "acme")))
	return u.Exits(0, unshare, "--map-root-user", "--mount", "bash", "-ec", `
		mkdir disk; mount -t tmpfs -o size=192m tmpfs disk; mkfifo up
		trap 'kill $(jobs -p); wait' EXIT
		start() { exec 3<&-; assay serve "$@" >up & pid=$!; exec 3<up; read <&3; }
		publish() {
			export ASSAY_TOKEN=$(cat $1/admin.token)
			assay publisher add acme --key acme.pub --namespace com.acme
			assay capture --name com.acme/notes --version 9.9.9 --from tools.json -o new.json
			for v in $(seq $2); do sed s/9.9.9/$v/ new.json >$v.json; assay publish $v.json --key acme.key; done
		}
		fill() { cat /dev/zero >>disk/filler 2>/dev/null || true; }
		get() { exec 4<>/dev/tcp/${ASSAY_LISTEN/://}; printf 'GET %s HTTP/1.0\r\n\r\n' $1 >&4; cat <&4; }
		ready() { echo "$1:" $(get /readyz$2 | sed -n '1p;$p' | tr -d '\r'); }
		await() { for _ in $(seq 600); do eval "$1" && return; sleep 0.2; done; echo "never: $1"; false; }
		# A few reasons of this length fill a page of a table.
		reason=$(head -c 750 /dev/urandom | base64 -w0)
		`+script)
}

func TestWithdrawalsWorkOnTheFullDiskOfThePrivatePostgres(t *testing.T) {
	t.Parallel()
	out := onSmallDisk(t, `
		start --data disk; publish disk 8; ready before
		fill; ready full; ready balancer '?exclude=disk'; get /metrics | grep ^assay_disk
		assay publish new.json --key acme.key || echo "publish exits $?"
		assay review approve com.acme/notes@1 || echo "approve exits $?"
		for v in $(seq 7); do fill; assay revoke com.acme/notes@$v --reason $reason; done
		form="token=$ASSAY_TOKEN"; fill; exec 4<>/dev/tcp/${ASSAY_LISTEN/://}
		printf 'POST /sign-in HTTP/1.0\r\nHost: %s\r\nOrigin: %s\r\n' $ASSAY_LISTEN $ASSAY_REGISTRY >&4
		printf 'Content-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n%s' ${#form} $form >&4
		echo "sign-in: $(head -1 <&4)"
		kill $pid; wait; fill; start --data disk
		# Postgres crashes when it has no room for the next segment of its write-ahead log.
		sql() { PGSERVICEFILE=disk/postgres/pg_service.conf psql service=assay -Atc "$1"; }
		fill; await '! sql "UPDATE ledger_head SET restored = false; SELECT pg_switch_wal()"'
		await 'assay publisher block acme --reason $reason'
		kill -STOP $pid; : >disk/reserve; fill; kill -CONT $pid
		await 'ready emptied | grep -q "503.*used up"'
		rm disk/filler; ready after
		assay audit`)
	contains(t, out.Stdout,
		`before: HTTP/1.0 200 OK {"ok":true}`, "full: HTTP/1.0 503", "withdrawals still work", "balancer: HTTP/1.0 200",
		"assay_disk_full 1", "publish exits 3", "approve exits 3", "notes@7 is revoked", "sign-in: HTTP/1.0 303",
		`after: HTTP/1.0 200 OK {"ok":true}`, "ok: ")
	contains(t, out.Stderr, "its reserve is only for withdrawals", "PANIC")
}

func TestWithdrawalsWorkOnTheFullDiskOfAnOutsidePostgres(t *testing.T) {
	t.Parallel()
	out := onSmallDisk(t, `
		export PGHOST=127.0.0.1 PGPORT=`+strings.TrimPrefix(rig.FreeAddress(t), "127.0.0.1:")+` PGUSER=assay
		unshare --map-user=65534 initdb --no-sync --auth=trust -U assay disk/pg >/dev/null
		unshare --map-user=65534 postgres -D disk/pg -h $PGHOST -k '' & await 'pg_isready -q'
		start --data data --database-url postgres:///postgres; publish data 8
		await "psql -Atc \"SELECT pg_relation_size('disk_reserve') >= 36 << 20\" postgres | grep -q t"
		for v in $(seq 8); do fill; assay revoke com.acme/notes@$v --reason $reason; done
		ready full
		assay publish new.json --key acme.key || echo "publish exits $?"
		rm disk/filler; await 'get /metrics | grep -q "^assay_disk_full 0"'
		assay publish new.json --key acme.key
		assay audit`)
	contains(t, out.Stdout, "notes@8 is revoked", "full: HTTP/1.0 503", "publish exits 3", "ok: ")
}

func TestConcurrentUploadsShareTheMemory(t *testing.T) {
	rig.Slow(t)
	if runtime.GOOS != "linux" {
		t.Skip("reads /proc")
	}
	t.Parallel()
	r := must(rig.ServeWith([]string{"GOGC="}, t.TempDir(), "--read-timeout", "10m"))
	t.Cleanup(r.Stop)
	// These senders stop halfway, and must keep nobody waiting.
	for range 4 {
		conn := must(net.Dial("tcp", strings.TrimPrefix(r.URL, "http://")))
		defer conn.Close()
		const head = "POST /api/v1/releases HTTP/1.1\r\nHost: x\r\nContent-Length: 11000000\r\n\r\n"
		must(io.WriteString(conn, head+strings.Repeat(" ", 100_000)))
	}
	push := fmt.Appendf(nil, `{"manifest":%q,"bundle":"e30="}`, base64.StdEncoding.EncodeToString(make([]byte, 8<<20)))
	var uploads sync.WaitGroup
	for range 60 {
		uploads.Go(func() {
			contains(t, ask(t, r, http.MethodPost, "/api/v1/releases", push), "403 ", "bad-signature")
		})
	}
	uploads.Wait()
	_, peak, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID())))), "VmHWM:")
	var kilobytes int
	must(fmt.Sscan(peak, &kilobytes))
	if t.Logf("the peak is %d MB", kilobytes/1000); kilobytes*1000 > 30*len(push) {
		t.Errorf("60 uploads of %d bytes take %d kB", len(push), kilobytes)
	}
}
