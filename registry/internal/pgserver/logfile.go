package pgserver

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	maxLogSize   = 16 << 20 // a larger log is set aside when Postgres next starts
	maxTailBytes = 4096
	maxTailLines = 4
)

var fatalLine = regexp.MustCompile(`(FATAL|PANIC|initdb: error):`)

// A logFile takes the output of one run. It is a file rather than a pipe, so
// Postgres can neither block on its owner nor lose its last words with it.
type logFile struct {
	file  *os.File
	start int64 // where this run's output begins
}

func openLog(name string) (*logFile, error) {
	if info, err := os.Stat(name); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(name, name+".1") // a long log is no reason not to start
	}
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	l := &logFile{file: file}
	l.start = l.size()
	return l, nil
}

func (l *logFile) close() { _ = l.file.Close() }

func (l *logFile) size() int64 {
	info, err := l.file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// explain adds this run's last lines to cause, which alone is only an exit status.
func (l *logFile) explain(what string, cause error) error {
	text, _ := io.ReadAll(io.NewSectionReader(l.file, max(l.start, l.size()-maxTailBytes), maxTailBytes))
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	// The cause is often followed by a statement or by the noise of shutting down.
	first := slices.IndexFunc(lines, fatalLine.MatchString)
	if first < 0 || first > len(lines)-maxTailLines {
		first = max(0, len(lines)-maxTailLines)
	}
	var tail strings.Builder
	for _, line := range lines[first:min(first+maxTailLines, len(lines))] {
		tail.WriteString("\n  " + printable(line))
	}
	if cause == nil {
		return fmt.Errorf("%s; see %s%s", what, l.file.Name(), &tail)
	}
	return fmt.Errorf("%s (%w); see %s%s", what, cause, l.file.Name(), &tail)
}

// printable spells out what a terminal would act on or hide: the log quotes clients' data.
func printable(line string) string {
	var b strings.Builder
	for _, r := range line {
		if r == '\t' || unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "<%U>", r)
		}
	}
	return b.String()
}
