package mcp

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestKeepAlivesAreNoFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f flood
		for range 3 {
			for range floodLines {
				if err := f.add(10); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(floodWindow + time.Second)
		}
		if f.add(floodBytes) != nil || f.add(1) == nil {
			t.Error("a flood of long lines does not end at the limit")
		}
	})
}
