package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/assay-mcp/assay/verify/diff"
)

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
