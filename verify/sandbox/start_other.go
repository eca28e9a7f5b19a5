//go:build !linux && !darwin

package sandbox

import (
	"runtime"

	"github.com/assay-mcp/assay/verify/internal/proctree"
)

func checkPlatform() error { return unavailablef("Assay has no sandbox for %s", runtime.GOOS) }

func (b *box) start() (*proctree.Tree, error) { return nil, checkPlatform() }
