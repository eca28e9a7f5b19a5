//go:build unix

package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/test/internal/rig"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/scan"
)

// BenchmarkGrowth does each piece of work on the largest real capture and on ten times that, in
// turn and in this process. It reports the larger's processor time and allocation, and their ratios.
func BenchmarkGrowth(b *testing.B) {
	saved, err := os.ReadFile(rig.Shared(b, "captures/notionhq-notion-mcp-server@2.5.2.json"))
	var captured struct {
		Tools json.RawMessage `json:"tools"`
	}
	requireNoError(b, cmp.Or(err, json.Unmarshal(saved, &captured)))
	tools := string(captured.Tools[1 : len(captured.Tools)-1])
	data := b.TempDir()
	r, err := registry.Open(b.Context(), registry.Options{Dir: data, MaxPending: 1 << 20})
	requireNoError(b, err)
	defer r.Close()
	server := httptest.NewServer(api.New(r, api.Options{}))
	defer server.Close()
	token, err := os.ReadFile(filepath.Join(data, "admin.token"))
	requireNoError(b, err)
	u := rig.NewAdmin(b, &rig.Registry{URL: server.URL, Data: data, Token: strings.TrimSpace(string(token))})
	u.Env = append(u.Env, "ASSAY_HOME="+u.Dir)
	u.Assay("trust", "add", filepath.Join(data, "trust.json"))

	for shape, grow := range map[string]func(n int) string{
		"more-tools": func(n int) string {
			var copies []string
			for i := range n {
				copies = append(copies, strings.ReplaceAll(tools, `"name":"API-`, fmt.Sprintf(`"name":"API%d-`, i)))
			}
			return `{"tools":[` + strings.Join(copies, ",") + "]}"
		},
		"one-tool": func(n int) string {
			defs := numbered(n, `"%d":{"anyOf":[`+strings.ReplaceAll(tools, "%", "%%")+"]}")
			return toolWith(`{"type":"object","$defs":{` + defs + "}}")
		},
	} {
		small, large := commandsToMeasure(b, u, server.URL, shape+"-1", grow(1)), commandsToMeasure(b, u, server.URL,
			shape+"-10", grow(10))
		for _, name := range []string{"capture", "scan", "diff", "publish", "verify", "guard"} {
			b.Run(shape+"/"+name, func(b *testing.B) {
				var one, ten cost
				small[name](b)
				for b.Loop() {
					one.add(func() { small[name](b) })
					ten.add(func() { large[name](b) })
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(ten.cpu/1e6/float64(b.N), "cpu-ms")
				b.ReportMetric(ten.bytes/1e6/float64(b.N), "MB")
				b.ReportMetric(ten.cpu/one.cpu, "x-cpu")
				b.ReportMetric(ten.bytes/one.bytes, "x-bytes")
			})
		}
	}
}

func requireNoError(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

type cost struct{ cpu, bytes float64 }

func (c *cost) add(work func()) {
	used := func() cost {
		var usage syscall.Rusage
		var memory runtime.MemStats
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		runtime.ReadMemStats(&memory)
		return cost{float64(usage.Utime.Nano() + usage.Stime.Nano()), float64(memory.TotalAlloc)}
	}
	runtime.GC()
	before := used()
	work()
	after := used()
	c.cpu, c.bytes = c.cpu+after.cpu-before.cpu, c.bytes+after.bytes-before.bytes
}

// commandsToMeasure releases and pins a server with that list, and returns what each command does with it.
func commandsToMeasure(b *testing.B, u *rig.User, registryURL, name, list string) map[string]func(*testing.B) {
	var answer atomic.Pointer[oversizedAnswer]
	answer.Store(new(answers(func() string { return list })))
	url, lockfile := listingServer(b, &answer), filepath.Join(u.Dir, name+".lock")
	name = "com.acme/" + name
	u.Release(name, "1", "--url", url)
	u.Assay("pin", name, "--yes", "--lock", lockfile, "--url", url)
	v, err := verify.New(verify.Options{Home: u.Dir, Registry: registryURL})
	pins, pinsErr := lock.Read(lockfile)
	requireNoError(b, cmp.Or(err, pinsErr))
	version := 1
	build := func(list string) *manifest.Manifest {
		version++
		listing, err := capture.Read([]byte(list), manifest.Limits{})
		server, serverErr := manifest.ServerJSON(nil,
			manifest.Ref{Name: manifest.Name(name), Version: manifest.Version(fmt.Sprint(version))})
		m, buildErr := manifest.Build(manifest.Contents{Server: server, Listing: listing}, manifest.Limits{})
		requireNoError(b, cmp.Or(err, serverErr, buildErr))
		return m
	}
	changed := strings.ReplaceAll(list, " the ", " any ")
	old, reworded := build(list), build(changed)
	return map[string]func(*testing.B){
		"capture": func(*testing.B) { build(list) },
		"scan":    func(*testing.B) { scan.Definitions(old.Parts(), scan.Options{}) },
		"diff":    func(*testing.B) { diff.Manifests(old, reworded) },
		"publish": func(b *testing.B) {
			m := build(changed).Bytes()
			_, err := client.Client{
				Endpoint: endpoint.Endpoint{URL: registryURL},
			}.Publish(
				b.Context(),
				model.Push{Manifest: m, Bundle: []byte(signText(b, u, string(m)))},
			)
			requireNoError(b, err)
		},
		"verify": func(b *testing.B) {
			if report, err := v.Run(b.Context(), pins, verify.RunOptions{}); err != nil || !report.OK {
				b.Fatal(report, err)
			}
		},
		"guard": func(b *testing.B) {
			g, err := guard.New(b.Context(), v, pins[0], guard.Options{})
			requireNoError(b, err)
			defer g.Close()
			fromClient, in := io.Pipe()
			out, toClient := io.Pipe()
			defer out.Close()
			go func() { toClient.CloseWithError(g.ServeStdio(b.Context(), fromClient, toClient)) }()
			if got := listThrough(in, out); len(got) < len(list)*9/10 {
				b.Fatalf("the guard lists %.200s", got)
			}
		},
	}
}
