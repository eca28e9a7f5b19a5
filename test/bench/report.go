package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
)

// A figure is one line of the report. AtMost and AtLeast bound the ratio of Value to Baseline or,
// without a baseline, Value itself. A figure with neither is only shown.
type figure struct {
	Work     string  `json:"work"`
	Unit     string  `json:"unit"`
	Value    float64 `json:"value"`
	Baseline float64 `json:"baseline,omitzero"`
	AtMost   float64 `json:"atMost,omitzero"`
	AtLeast  float64 `json:"atLeast,omitzero"`
}

const columns = "%-66s %14s %14s %8s %10s  %s\n"

func (b *bench) heading() {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := bytes.Cut(regexp.MustCompile(`(?m)^model name.*`).Find(cpu), []byte(": "))
	fmt.Fprintf(os.Stderr, "%s %s/%s, %d cores %s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH,
		runtime.NumCPU(), model)
	if !b.json {
		fmt.Printf(columns, "WORK", "MEASURED", "BASELINE", "RATIO", "TARGET", "")
	}
}

// report prints a figure, and remembers a miss.
func (b *bench) report(f figure) {
	judged, unit, baseline, ratio := f.Value, " "+f.Unit, "", ""
	if f.Baseline != 0 {
		judged = f.Value / f.Baseline
		unit, baseline, ratio = "×", number(f.Baseline)+unit, fmt.Sprintf("%.2f×", judged)
	}
	met, target, verdict := true, "", ""
	if f.AtMost != 0 {
		met, target, verdict = judged <= f.AtMost, fmt.Sprintf("≤ %g%s", f.AtMost, unit), "met"
	} else if f.AtLeast != 0 {
		met, target, verdict = judged >= f.AtLeast, fmt.Sprintf("≥ %g%s", f.AtLeast, unit), "met"
	}
	if !met {
		b.missed, verdict = true, "MISSED"
	}
	if !b.json {
		fmt.Printf(columns, f.Work, number(f.Value)+" "+f.Unit, baseline, ratio, target, verdict)
		return
	}
	_ = json.NewEncoder(os.Stdout).Encode(struct {
		Row string `json:"row"`
		figure
		Met bool `json:"met"`
	}{b.row, f, met})
}

// number keeps three digits, or all before the point.
func number(x float64) string {
	if x >= 99.95 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'g', 3, 64)
}
