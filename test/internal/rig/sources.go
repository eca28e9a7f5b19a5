package rig

import (
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
)

// DependOnSources keeps "go test" from reusing a cached result after the product has changed.
//
// The tests run a binary that a subprocess builds, so the go command does not see which files went into it.
// It does note each folder that a running test lists, with the size and time of every file there.
// A call from TestMain has no effect, because the go command starts to take notes only with the first test.
var DependOnSources = sync.OnceValue(func() error {
	root, err := filepath.Abs(Root())
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || path == root {
			return err
		}
		if entry.Name() == "node_modules" || strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
})
