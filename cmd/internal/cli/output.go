package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// Output writes results. Every value passes through [diff.Visible], since most come from a server,
// a registry or a lockfile; only a format's own line ends and tabs stay.
type Output struct {
	JSON bool
	// Err is the first failed write: a report that nobody got must not exit 0.
	Err error
}

func SafeLine(format string, args ...any) string {
	indent := len(format) - len(strings.TrimLeft(format, " "))
	return format[:indent] + diff.Visible(fmt.Sprintf(format[indent:], args...)) + "\n"
}

func (o *Output) Write(text string) {
	// With --json, stdout has the JSON alone, and what a person must read first goes to stderr.
	to := os.Stdout
	if o.JSON {
		to = os.Stderr
	}
	_, err := io.WriteString(to, text)
	o.Err = cmp.Or(o.Err, err)
}

func (o *Output) Line(format string, args ...any) { o.Write(SafeLine(format, args...)) }

func (o *Output) Table(rows ...[]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = diff.Visible(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
	for line := range strings.Lines(text.String()) {
		o.Write(strings.TrimRight(line, " \n") + "\n")
	}
}

// Change writes a diff, which has made its text visible itself.
func (o *Output) Change(indent string, c diff.Change) {
	o.Write(indent + strings.ReplaceAll(c.String(), "\n", "\n"+indent) + "\n")
}

// Print writes value with --json, and otherwise calls text.
func Print[T any](o *Output, value T, text func()) error {
	if !o.JSON {
		text()
		return o.Err
	}
	data, err := json.Marshal(value, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		return err
	}
	// JSON is read on terminals too. Escaping keeps the value, and shows what would be invisible.
	var out strings.Builder
	for _, r := range string(data) {
		if r < 0x7f || diff.Visible(string(r)) == string(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(os.Stdout, out.String())
	return err
}

func Notice(format string, args ...any) { fmt.Fprint(Stderr, SafeLine(format, args...)) }

func Warn(message string) { Notice("warning: %s", message) }

func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (o *Output) Matches(subject string, matches []lookalike.Match) {
	for _, m := range matches {
		o.Line("%s: %s resembles %s (%s): %s", m.Level, subject, m.Name, m.Technique, m.Message)
	}
}

func (o *Output) Changes(changes []diff.Change) {
	for _, c := range changes {
		o.Change("", c)
	}
}

func (o *Output) Finding(prefix string, f scan.Finding) {
	o.Line("%s%s %s: %s %q at %s: %s", prefix, f.Severity, f.Rule, f.Kind, f.Name, f.Pointer, f.Message)
	if f.Excerpt != "" {
		o.Line("    %s", f.Excerpt)
	}
}

func FormatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func Progress(message string) { Notice("%s", message) }
