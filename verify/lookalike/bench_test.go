package lookalike

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// madeUpNames gives distinct names that crowd as real ones do: few syllables, some words in a great
// many products, and generic words in most.
func madeUpNames(n int) []string {
	r := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	syllables := strings.Fields("an ar ba ber ca co da de dex el en fi flow ga gra hub in io ka ki la li lo ma mi " +
		"na net no on or pa pi pro qu ra re ro sa se sta ta ter ti to un va vi wa we zo")
	word := func(least int) (w string) {
		for range least + r.IntN(3) {
			w += pick(syllables...)
		}
		return w
	}
	vocabulary := make([]string, 30_000)
	for i := range vocabulary {
		vocabulary[i] = word(2)
	}
	popular := rand.NewZipf(r, 1.05, 10, uint64(len(vocabulary)-1))
	var names []string
	for seen := map[string]bool{}; len(names) < n; {
		ns := pick("io.github.", "io.github.", "io.github.", "com.", "ai.") + word(3)
		for range 1 + r.IntN(2) {
			words := make([]string, 1+r.IntN(3))
			for i := range words {
				words[i] = vocabulary[popular.Uint64()]
			}
			product := strings.Replace(pick("*", "*-mcp", "*-mcp", "mcp-*", "*-mcp-server"), "*",
				strings.Join(words, "-"), 1)
			if name := ns + "/" + product; !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
	}
	return names[:n]
}

func heapMB() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

// BenchmarkCheck times the index and the plain comparison on the same names, in turns. The plain side
// has every name parsed beforehand, and compares a product or an owner that many share only once.
func BenchmarkCheck(b *testing.B) {
	const size, checks = 200_000, 200
	names := madeUpNames(size + checks)
	queries := names[size:]
	for i := 0; i < checks; i += 2 {
		known := names[i*size/checks]
		cut := strings.Index(known, "/") + 2
		queries[i] = "org.newcomer/" + known[cut-1:cut] + known[cut+1:]
	}

	before, start := heapMB(), time.Now()
	var x Index
	for _, name := range names[:size] {
		x.Add(strings.Clone(name)) // so that the names count towards the index's memory
	}
	adding, memory := time.Since(start), heapMB()-before
	runtime.KeepAlive(names)

	var indexed, plain time.Duration
	for b.Loop() {
		for _, name := range queries {
			t0 := time.Now()
			got := x.Check(name)
			t1 := time.Now()
			want := x.check(name, everyTerm)
			indexed, plain = indexed+t1.Sub(t0), plain+time.Since(t1)
			if !slices.Equal(got, want) {
				b.Fatalf("%s: got %v, want %v", name, got, want)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(indexed.Microseconds())/float64(b.N*checks), "µs/check")
	b.ReportMetric(float64(plain.Microseconds())/float64(b.N*checks), "µs/plain")
	b.ReportMetric(float64(plain)/float64(indexed), "times-faster")
	b.ReportMetric(float64(adding.Microseconds())/size, "µs/add")
	b.ReportMetric(memory, "MB")
}
