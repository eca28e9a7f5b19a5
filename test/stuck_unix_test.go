//go:build unix

package test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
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

// ask sends a request as the admin, and returns the answer's status and body.
func ask(t *testing.T, r *rig.Registry, method, path string, body []byte) string {
	req := must(http.NewRequestWithContext(t.Context(), method, r.URL+path, bytes.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+r.Token)
	resp, err := (&http.Client{Timeout: 3 * time.Minute}).Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s", resp.StatusCode, answer)
}

// freezeInsideAWrite stops a replica while it has the ledger's lock, or is in the queue for it. To get it there, the
// test holds that lock until the replica has a write under way. It calls first just before it stops the replica.
func freezeInsideAWrite(t *testing.T, r *rig.Registry, database string, first func()) (thaw func()) {
	t.Helper()
	ctx := t.Context()
	conn := must(pgx.Connect(ctx, database))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, `BEGIN; SELECT FROM ledger_head FOR UPDATE`))
	go ask(t, r, http.MethodPost, "/api/v1/releases/revoke", []byte(`{"name":"com.acme/absent","reason":"drill"}`))
	rig.Eventually(t, "the replica waits for the lock", func() (waits bool) {
		const query = `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'
			AND query LIKE '%ledger_head FOR UPDATE')`
		must(conn.Exec(ctx, `SELECT pg_stat_clear_snapshot()`))
		return must(0, conn.QueryRow(ctx, query, strings.TrimPrefix(r.URL, "http://")).Scan(&waits)) == 0 && waits
	})
	first()
	return freezeProcesses(t, r.PID())
}

func TestHangingPostgresIsReported(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	postgres, database := rig.Postgres(t, "assay", "secret")
	database = strings.Replace(database, "@", ":secret@", 1)
	r := rig.NewRegistry(t, "--database-url", database)
	conn := must(pgx.Connect(t.Context(), database))
	defer conn.Close(t.Context())
	thawPostmaster := freezeProcesses(t, postgres.PID())
	rows, _ := conn.Query(t.Context(), `SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()`)
	thawChildren := freezeProcesses(t, must(pgx.CollectRows(rows, pgx.RowTo[int]))...)

	// The first request meets a pooled connection. By the last one, the pool may have none left.
	for range 2 {
		began := time.Now()
		contains(t, ask(t, r, http.MethodGet, "/readyz", nil), "503 ")
		t.Logf("/readyz answers in %v", time.Since(began))
	}
	contains(t, ask(t, r, http.MethodGet, "/healthz", nil), "200 ")
	thawChildren()
	thawPostmaster()
	rig.Eventually(
		t,
		"it is ready again",
		func() bool { return strings.HasPrefix(ask(t, r, http.MethodGet, "/readyz", nil), "200 ") },
	)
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
	u.Env = append(
		u.Env,
		"PATH="+found[0]+":"+os.Getenv("PATH"),
		"ASSAY_LISTEN="+address,
		"ASSAY_REGISTRY=http://"+address,
	)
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
		ready() { echo "$1:" $(get /readyz | sed -n '1p;$p' | tr -d '\r'); }
		await() { for _ in $(seq 600); do eval "$1" && return; sleep 0.2; done; echo "never: $1"; false; }
		# A few reasons of this length fill a page of a table.
		reason=$(head -c 750 /dev/urandom | base64 -w0)
		`+script)
}

func TestWithdrawalsWorkOnTheFullDiskOfThePrivatePostgres(t *testing.T) {
	t.Parallel()
	out := onSmallDisk(t, `
		start --data disk; publish disk 8; ready before
		fill; ready full; get /metrics | grep ^assay_disk
		assay publish new.json --key acme.key || echo "publish exits $?"
		assay review approve com.acme/notes@1 || echo "approve exits $?"
		for v in $(seq 7); do fill; assay revoke com.acme/notes@$v --reason $reason; done
		kill $pid; wait; fill; start --data disk
		# Postgres crashes when it has no room for the next segment of its write-ahead log.
		sql() { PGSERVICEFILE=disk/postgres/pg_service.conf psql service=assay -Atc "$1"; }
		fill; await '! sql "UPDATE ledger_head SET restored = false; SELECT pg_switch_wal()"'
		await 'assay publisher block acme --reason $reason'
		kill -STOP $pid; : >disk/reserve; fill; kill -CONT $pid
		await 'ready emptied | grep -q "503.*used up"'
		rm disk/filler; ready after
		assay audit`)
	contains(
		t,
		out.Stdout,
		`before: HTTP/1.0 200 OK {"ok":true}`,
		`full: HTTP/1.0 200 OK {"ok":true,"warning":`,
		"assay_disk_full 1",
		"publish exits 3",
		"approve exits 3",
		"notes@7 is revoked",
		`after: HTTP/1.0 200 OK {"ok":true}`,
		"ok: ",
	)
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
	contains(
		t,
		out.Stdout,
		"notes@8 is revoked",
		`full: HTTP/1.0 200 OK {"ok":true,"warning":`,
		"publish exits 3",
		"ok: ",
	)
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
		must(
			fmt.Fprintf(
				conn,
				"POST /api/v1/releases HTTP/1.1\r\nHost: x\r\nContent-Length: 11000000\r\n\r\n%100000s",
				"",
			),
		)
	}
	push := fmt.Appendf(nil, `{"manifest":%q,"bundle":"e30="}`, base64.StdEncoding.EncodeToString(make([]byte, 8<<20)))
	var uploads sync.WaitGroup
	for range 60 {
		uploads.Go(
			func() { contains(t, ask(t, r, http.MethodPost, "/api/v1/releases", push), "403 ", "bad-signature") },
		)
	}
	uploads.Wait()
	_, peak, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID())))), "VmHWM:")
	var kilobytes int
	must(fmt.Sscan(peak, &kilobytes))
	if t.Logf("the peak is %d MB", kilobytes/1000); kilobytes*1000 > 30*len(push) {
		t.Errorf("60 uploads of %d bytes take %d kB", len(push), kilobytes)
	}
}
