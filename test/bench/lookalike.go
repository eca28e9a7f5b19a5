package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// lookalikeRow runs the package's own benchmark, since only that can turn the index off.
// It fails if the two ways give different matches.
func lookalikeRow(b *bench) error {
	cmd := exec.CommandContext(b.ctx, "go", "test", "./verify/lookalike", "-run", "^$", "-bench", "^BenchmarkCheck$",
		"-benchtime", "1x")
	cmd.Dir = rig.Root()
	out, err := cmd.CombinedOutput()
	found := regexp.MustCompile(`([\d.]+) µs/check.*?\s([\d.]+) µs/plain`).FindSubmatch(out)
	if err != nil || found == nil {
		return fmt.Errorf("the benchmark gave no figures:\n%s", out)
	}
	indexed, _ := strconv.ParseFloat(string(found[1]), 64)
	plain, _ := strconv.ParseFloat(string(found[2]), 64)
	b.report(figure{Work: "lookalike checks of 200000 names, beside comparing with each", Unit: "/s",
		Value: 1e6 / indexed, Baseline: 1e6 / plain, AtLeast: 20})
	return nil
}
