package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func killPostgres(t *testing.T, r *rig.Registry) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(r.Data, "postgres", "data", "postmaster.pid"))
	if err != nil {
		t.Fatal(err)
	}
	line, _, _ := strings.Cut(string(data), "\n")
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatal(err)
	}
	postmaster, err := os.FindProcess(pid)
	if err == nil {
		err = postmaster.Kill()
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Each round kills both programs in the middle of a burst of writes.
func TestAcknowledgedWritesSurviveKill(t *testing.T) {
	t.Parallel()
	const rounds, writers, releases, killAfter = 2, 3, 4, 7
	r := rig.NewRegistry(t)
	u := rig.NewAdmin(t, r)
	u.Write("tools.json", `[{"name":"search"}]`)
	u.Release("com.acme/notes", "1.0.0", "--from", "tools.json")
	u.Assay("pin", "com.acme/notes", "--yes")
	template := u.Read("manifest.json")

	var acknowledged []string
	for round := range rounds {
		acks := make(chan string)
		var wg sync.WaitGroup
		for writer := range writers {
			wg.Go(func() {
				for n := range releases {
					name := fmt.Sprintf("com.acme/s%d-%d-%d", round, writer, n)
					file := filepath.Base(name) + ".json"
					u.Write(file, strings.ReplaceAll(template, "com.acme/notes", name))
					if u.Try("assay", "publish", file, "--key", "acme.key").Status == 0 {
						acks <- name + "@1.0.0 acme "
					}
					if u.Try("assay", "revoke", name+"@1.0.0", "--reason", "drill").Status == 0 {
						acks <- name + "@1.0.0 acme revoked"
					}
				}
			})
		}
		go func() { wg.Wait(); close(acks) }()
		count := 0
		for ack := range acks {
			acknowledged = append(acknowledged, ack)
			if count++; count == killAfter {
				killPostgres(t, r)
				r.Kill()
			}
		}
		if count < killAfter || count == 2*writers*releases {
			t.Fatalf("%d writes were acknowledged, so the kill did not fall among them", count)
		}
		r = rig.Restart(t, r.Data)
		u.Use(r)
		contains(t, strings.Join(strings.Fields(u.Assay("review", "list", "--all").Stdout), " "), acknowledged...)
		u.Assay("audit")
		u.Assay("verify", "--no-connect")
	}
}
