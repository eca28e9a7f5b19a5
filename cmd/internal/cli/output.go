package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/pkg/browser"
	"github.com/spf13/cobra"
	"golang.org/x/term"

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

// Interactive reports whether there is a terminal to ask questions on.
func Interactive() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// ErrDeclined is the error of [Output.Confirm] if the user says no.
var ErrDeclined = Exitf(Failed, "you declined, so nothing was changed")

// Confirm asks a yes-or-no question, unless yes is already set. It returns nil only if the user agrees,
// and all earlier output has been written.
func (o *Output) Confirm(ctx context.Context, yes bool, question string) error {
	if yes || o.Err != nil {
		return o.Err
	}
	if !Interactive() {
		return WithHint(errors.New("nothing was changed: there is no terminal to ask on"),
			"if you agree with the above, repeat the command with --yes")
	}
	answer, err := ask(ctx, question+" [y/N]", readAnswer)
	if err == nil && answer != "y" && answer != "yes" {
		return ErrDeclined
	}
	return err
}

// Choose asks for a number from 1 to n, and returns its index. The caller must have checked [Interactive].
func Choose(ctx context.Context, question string, n int) (int, error) {
	answer, err := ask(ctx, fmt.Sprintf("%s [1-%d]", question, n), readAnswer)
	number, _ := strconv.Atoi(answer)
	if err == nil && (number < 1 || number > n) {
		err = Exitf(Failed, "you chose none, so nothing was changed")
	}
	return number - 1, err
}

func readAnswer() string {
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return strings.ToLower(strings.TrimSpace(line))
}

// AskPassword reads a password from the terminal without showing it.
func AskPassword(ctx context.Context, prompt string) (string, error) {
	return ask(ctx, prompt, func() string {
		password, _ := term.ReadPassword(int(os.Stdin.Fd()))
		fmt.Fprintln(os.Stderr)
		return string(password)
	})
}

// ask reads an answer from the terminal. If the user interrupts, it restores the terminal and gives up.
func ask(ctx context.Context, prompt string, read func() string) (string, error) {
	state, err := term.GetState(int(os.Stdin.Fd()))
	if err != nil {
		return "", err
	}
	fmt.Fprint(os.Stderr, diff.Visible(prompt), " ")
	answer := make(chan string, 1)
	go func() { answer <- read() }()
	select {
	case text := <-answer:
		return text, nil
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
		return "", cmp.Or(term.Restore(int(os.Stdin.Fd()), state), ctx.Err())
	}
}

// ShowLoginPage prints the address of a login page, and also opens it in a browser if open is set.
func ShowLoginPage(address string, open bool) {
	Notice("To go on, log in at %s", address)
	if open {
		browser.Stdout, browser.Stderr = io.Discard, io.Discard
		// The opener may run as long as the browser does. If it fails, the user can copy the address.
		go func() { _ = browser.OpenURL(address) }()
	}
}
