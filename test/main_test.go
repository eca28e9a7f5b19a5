// Package test drives the real binary. The transcripts in testdata/scripts double as examples.
package test

import (
	"os"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
