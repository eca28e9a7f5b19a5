package mcp

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"testing"
)

type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func TestStderrIsCopiedInWholeLines(t *testing.T) {
	long := strings.Repeat("x", bufio.MaxScanTokenSize)
	var pieces []io.Reader
	for _, piece := range []string{"token sec", "ret\nnext ", "line\n", long + "secret", "\nlast words"} {
		pieces = append(pieces, strings.NewReader(piece))
	}
	var got writes
	copyLines(&got, io.MultiReader(pieces...))
	if !slices.Equal(got, writes{"token secret\n", "next line\n", longLineNote, "last words"}) {
		t.Errorf("got %.20q", got)
	}
}

func TestTheTailOfStderrDoesNotBeginInsideASecret(t *testing.T) {
	var log tail
	frames := strings.Repeat(" ", maxTailBytes-len("ret\n"))
	if _, _ = log.Write([]byte("secret\n" + frames)); log.String() != frames {
		t.Errorf("got %.20q", log.String())
	}
}
