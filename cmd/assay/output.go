package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/term"

	"github.com/assay-mcp/assay/verify/diff"
)

// output writes results. Every value passes through [diff.Visible], since most come from a server,
// a registry or a lockfile; only a format's own line ends and tabs stay.
type output struct {
	json bool
	// err is the first failed write: a report that nobody got must not exit 0.
	err error
}

func safeLine(format string, args ...any) string {
	indent := len(format) - len(strings.TrimLeft(format, " "))
	return format[:indent] + diff.Visible(fmt.Sprintf(format[indent:], args...)) + "\n"
}

func (o *output) write(text string) {
	// With --json, stdout has the JSON alone, and what a person must read first goes to stderr.
	to := os.Stdout
	if o.json {
		to = os.Stderr
	}
	_, err := io.WriteString(to, text)
	o.err = cmp.Or(o.err, err)
}

func (o *output) line(format string, args ...any) { o.write(safeLine(format, args...)) }

func (o *output) table(rows ...[]string) {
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
		o.write(strings.TrimRight(line, " \n") + "\n")
	}
}

// change writes a diff, which has made its text visible itself.
func (o *output) change(indent string, c diff.Change) {
	o.write(indent + strings.ReplaceAll(c.String(), "\n", "\n"+indent) + "\n")
}

// result writes value with --json, and otherwise calls text.
func result[T any](o *output, value T, text func()) error {
	if !o.json {
		text()
		return o.err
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

func notice(format string, args ...any) { fmt.Fprint(stderr, safeLine(format, args...)) }

func warn(message string) { notice("warning: %s", message) }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func interactive() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// ask reads an answer from the terminal, or gives up when the user interrupts.
func ask(ctx context.Context, prompt string, read func() (string, error)) (string, error) {
	state, err := term.GetState(int(os.Stdin.Fd()))
	if err != nil {
		return "", err
	}
	fmt.Fprint(os.Stderr, diff.Visible(prompt), " ")
	answer := make(chan string, 1)
	go func() {
		text, _ := read()
		answer <- text
	}()
	select {
	case text := <-answer:
		return text, nil
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
		return "", cmp.Or(term.Restore(int(os.Stdin.Fd()), state), ctx.Err())
	}
}

func confirm(ctx context.Context, yes bool, question string) error {
	if yes {
		return nil
	}
	if !interactive() {
		return hinted{errors.New("nothing was changed: there is no terminal to ask on"), "if you agree with the above, repeat the command with --yes"}
	}
	answer, err := ask(ctx, question+" [y/N]", func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); err == nil && answer != "y" && answer != "yes" {
		return exitError{failed, errors.New("declined, so nothing was changed")}
	}
	return err
}
