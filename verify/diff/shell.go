package diff

import (
	"path/filepath"
	"strings"
)

// ShellWord makes a word safe to paste into a shell: a publisher chooses a version, and a repository its folders.
func ShellWord(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if word != "" && strings.Trim(filepath.ToSlash(word), plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
