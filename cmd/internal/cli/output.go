package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/verify/diff"
)

// An Output writes a command's result. Its lines and tables pass through [diff.Visible], because most values
// come from a server, a registry or a lockfile.
type Output struct {
	JSON bool
	// Err is the first write that failed. A command whose report was lost must not exit 0.
	Err error
}

// SetFormat applies the value of a --format flag. SARIF is printed as JSON.
func (o *Output) SetFormat(cmd *cobra.Command, format string) error {
	if !slices.Contains([]string{"", "text", "json", "sarif"}, format) {
		return UsageError(cmd, "unknown format %q: want text, json or sarif", format)
	}
	if format != "" {
		o.JSON = format != "text"
	}
	return nil
}

// Write writes text that is already safe for a terminal. With --json it goes to stderr, so stdout has only JSON.
func (o *Output) Write(text string) {
	to := os.Stdout
	if o.JSON {
		to = os.Stderr
	}
	_, err := io.WriteString(to, text)
	o.Err = cmp.Or(o.Err, err)
}

// Line writes one line.
func (o *Output) Line(format string, args ...any) { o.Write(safeLine(format, args...)) }

func safeLine(format string, args ...any) string {
	indent := len(format) - len(strings.TrimLeft(format, " "))
	return format[:indent] + diff.Visible(fmt.Sprintf(format[indent:], args...)) + "\n"
}

// Table writes rows in aligned columns.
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

// Print writes value as JSON if --json is set, and otherwise calls text.
func Print[T any](o *Output, value T, text func()) error {
	if !o.JSON {
		text()
		return o.Err
	}
	data, err := json.Marshal(value, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true),
		json.Deterministic(true))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(os.Stdout, EscapeInvisible(data))
	return err
}

// EscapeInvisible returns JSON that is safe for a terminal. Its escapes show invisible characters without changing
// the value.
func EscapeInvisible(data []byte) string {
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
	return out.String()
}

// PrintLine is [Print] for a result whose text is one line.
func PrintLine[T any](o *Output, value T, format string, args ...any) error {
	return Print(o, value, func() { o.Line(format, args...) })
}

// Notice writes one line to stderr.
func Notice(format string, args ...any) { fmt.Fprint(Stderr, safeLine(format, args...)) }

// Progress is [Notice] for a message that is already formatted.
func Progress(message string) { Notice("%s", message) }

// Warn writes a warning to stderr.
func Warn(message string) { Notice("warning: %s", message) }

// Plural returns a count with its noun, such as "2 tools".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// FormatTime returns a time as all commands print it.
func FormatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
