package proctree

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
)

// Windows runs a batch file, such as npx.cmd, through cmd.exe, which does not read its command
// line as os/exec writes one: an "&" in an argument would start another command. This file has
// the rules, and is built everywhere so that every platform tests them.

// maxBatchLine is the limit of cmd.exe.
const maxBatchLine = 8191

// isBatch ignores the dots and spaces that Windows drops from the end of a name.
func isBatch(path string) bool {
	name := strings.ToLower(strings.TrimRight(path, ". "))
	return strings.HasSuffix(name, ".cmd") || strings.HasSuffix(name, ".bat")
}

// batchLine returns the command line on which cmd.exe runs script with args, and nothing else.
// Its errors repeat no argument, which may be a secret.
func batchLine(script string, args []string) (string, error) {
	words := []string{batchQuote(script)}
	for i, arg := range args {
		// A line break ends the command. A quote cannot be escaped, and doubling it is read in two ways by programs.
		if strings.ContainsAny(arg, "\r\n\x00\"") {
			return "", fmt.Errorf("argument %d has a line break or a double quote, "+
				"which Windows cannot pass through a batch file unchanged; pass it in a file or a variable", i+1)
		}
		if arg == "" || strings.ContainsFunc(arg, needsQuotes) {
			arg = batchQuote(arg)
		}
		words = append(words, arg)
	}
	// /d skips the user's AutoRun commands, /v:off leaves "!" alone, and /s removes only the outer quotes.
	line := `cmd.exe /d /e:on /v:off /s /c "` + strings.Join(words, " ") + `"`
	if len(utf16.Encode([]rune(line))) > maxBatchLine {
		return "", errors.New("the command is longer than Windows allows for a batch file")
	}
	return line, nil
}

func needsQuotes(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(`@_-+./:\`, r)
}

func batchQuote(word string) string {
	// Quotes do not keep %NAME% from being expanded. An empty slice of a variable after each "%" does.
	word = strings.ReplaceAll(word, "%", "%%cd:~,%")
	// The program behind the script would read a last backslash as escaping the quote.
	return `"` + word + word[len(strings.TrimRight(word, `\`)):] + `"`
}
