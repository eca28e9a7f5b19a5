package mcp

import "time"

// Keep-alives and log lines may go on for days, so it is their rate that is bounded.
const (
	floodLines  = 100_000
	floodBytes  = 64 << 20
	floodWindow = 10 * time.Second
)

// A flood counts the lines since the last message that were part of none.
type flood struct {
	lines, bytes int
	since        time.Time
}

func (f *flood) add(length int) error {
	if now := time.Now(); now.Sub(f.since) > floodWindow {
		*f = flood{since: now}
	}
	if f.lines, f.bytes = f.lines+1, f.bytes+length; f.lines > floodLines || f.bytes > floodBytes {
		return &SizeError{flood: true}
	}
	return nil
}
