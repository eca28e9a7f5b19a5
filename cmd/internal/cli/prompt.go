package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/pkg/browser"
	"golang.org/x/term"

	"github.com/assay-mcp/assay/verify/diff"
)

func Interactive() bool {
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

func Confirm(ctx context.Context, yes bool, question string) error {
	if yes {
		return nil
	}
	if !Interactive() {
		return WithHint(errors.New("nothing was changed: there is no terminal to ask on"), "if you agree with the above, repeat the command with --yes")
	}
	answer, err := ask(ctx, question+" [y/N]", func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); err == nil && answer != "y" && answer != "yes" {
		return Exit(Failed, errors.New("declined, so nothing was changed"))
	}
	return err
}

func AskPassword(ctx context.Context, prompt string) (string, error) {
	return ask(ctx, prompt, func() (string, error) {
		defer fmt.Fprintln(os.Stderr)
		password, err := term.ReadPassword(int(os.Stdin.Fd()))
		return string(password), err
	})
}

func OpenBrowser(address string) {
	browser.Stdout, browser.Stderr = io.Discard, io.Discard
	// An opener may last as long as the browser does, and without one the address is there to copy.
	go func() { _ = browser.OpenURL(address) }()
}
