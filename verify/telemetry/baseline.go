package telemetry

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	// maxRemembered bounds each table of a baseline. A full one forgets its older half.
	maxRemembered = 8192
	// No sequence is reported during the first learningCalls, because at first every sequence is new.
	learningCalls = 20
	// A minute is unusual if it has volumeFactor times a tool's mean, and is above the floor.
	volumeFactor         = 10
	callFloor, byteFloor = 30, 1 << 20
	// assumedCalls is the mean of a tool that has none yet. meanSpan is the minutes that a mean covers.
	assumedCalls, meanSpan = 10, 60
	// maxNamed bounds the destinations in one event.
	maxNamed = 16

	baselineType     = "application/vnd.assay.baseline.v1+json"
	maxBaselineBytes = 8 << 20
	maxKeyBytes      = 1024
)

// A baseline describes the usual calls to one server. It holds destinations only as keyed hashes.
type baseline struct {
	MediaType string `json:"mediaType"`
	Calls     int    `json:"calls"`
	// Destinations and Sequences say when each was last seen, in Unix seconds.
	Destinations map[string]int64  `json:"destinations"`
	Sequences    map[string]int64  `json:"sequences"`
	Volumes      map[string]volume `json:"volumes"`

	path string
	key  []byte
}

// A volume is one tool's use: the means of the minutes in which it was called, and the latest minute.
type volume struct {
	Minutes   int     `json:"minutes"`
	MeanCalls float64 `json:"meanCalls"`
	MeanBytes float64 `json:"meanBytes"`
	Minute    int64   `json:"minute"`
	Calls     int     `json:"calls"`
	Bytes     int     `json:"bytes"`
}

func newBaseline() *baseline {
	return &baseline{
		MediaType: baselineType, key: []byte(rand.Text()),
		Destinations: map[string]int64{}, Sequences: map[string]int64{}, Volumes: map[string]volume{},
	}
}

// learn adds a call to the baseline, and returns an event for each way in which it is unusual.
func (b *baseline) learn(call ToolCall) (found []Event) {
	now := call.time.Unix()
	var fresh []string
	for _, destination := range call.destinations {
		if hash := keyedHash(b.key, destination); remember(b.Destinations, hash, now) {
			fresh = append(fresh, hash)
		}
	}
	if len(fresh) > 0 {
		what := "a destination"
		if len(fresh) > 1 {
			what = fmt.Sprintf("%d destinations", len(fresh))
		}
		reason := "the arguments name " + what + " that no call to this server has named"
		fresh = fresh[:min(len(fresh), maxNamed)]
		found = append(found, Event{Code: anomalyDestination, Reason: reason, Destinations: fresh})
	}
	if call.Previous != "" && call.Previous != call.Tool {
		isNew := remember(b.Sequences, keyedHash(b.key, call.Previous+"\x00"+call.Tool), now)
		if isNew && b.Calls >= learningCalls {
			reason := fmt.Sprintf("it has never followed %.200q before", call.Previous)
			found = append(found, Event{Code: anomalySequence, Reason: reason})
		}
	}
	b.Calls = min(b.Calls+1, learningCalls)
	v := b.Volumes[call.Tool]
	if reason := v.count(now/60, call.Size); reason != "" {
		found = append(found, Event{Code: anomalyVolume, Reason: reason})
	}
	b.Volumes[call.Tool] = v
	return found
}

func (v *volume) limits() (calls, bytes float64) {
	mean := v.MeanCalls
	if v.Minutes == 0 {
		mean = assumedCalls
	}
	return max(callFloor, volumeFactor*mean), max(byteFloor, volumeFactor*v.MeanBytes)
}

// count adds a call. It returns a reason only for the call that makes its minute unusual.
func (v *volume) count(minute int64, size int) string {
	calls, bytes := v.limits()
	if minute != v.Minute && v.Calls > 0 {
		// A burst counts only up to the limit, or it would raise the mean and hide the next burst.
		v.Minutes = min(v.Minutes+1, meanSpan)
		v.MeanCalls += (min(float64(v.Calls), calls) - v.MeanCalls) / float64(v.Minutes)
		v.MeanBytes += (min(float64(v.Bytes), bytes) - v.MeanBytes) / float64(v.Minutes)
		v.Calls, v.Bytes = 0, 0
		calls, bytes = v.limits()
	}
	reported := float64(v.Calls) > calls || float64(v.Bytes) > bytes
	v.Minute, v.Calls, v.Bytes = minute, v.Calls+1, v.Bytes+size
	switch {
	case reported || float64(v.Calls) <= calls && float64(v.Bytes) <= bytes:
		return ""
	case v.Minutes == 0:
		return fmt.Sprintf("%d calls with %d bytes of arguments in the tool's first minute of use", v.Calls, v.Bytes)
	}
	return fmt.Sprintf("%d calls with %d bytes of arguments in one minute, where %.1f calls with %.0f bytes are usual",
		v.Calls, v.Bytes, v.MeanCalls, v.MeanBytes)
}

// remember notes that key was seen, and reports whether it is new.
func remember(table map[string]int64, key string, now int64) bool {
	before, known := table[key]
	if !known {
		forgetOldest(table, func(seen int64) int64 { return seen })
	}
	table[key] = max(before, now)
	return !known
}

func forgetOldest[V any](table map[string]V, seen func(V) int64) {
	if len(table) < maxRemembered {
		return
	}
	keys := slices.SortedFunc(maps.Keys(table), func(a, b string) int {
		return cmp.Compare(seen(table[a]), seen(table[b]))
	})
	for _, key := range keys[:len(keys)-maxRemembered/2] {
		delete(table, key)
	}
}

// merge adds what another guard of the same server has stored.
func (b *baseline) merge(other *baseline) {
	b.Calls = max(b.Calls, other.Calls)
	for hash, seen := range other.Destinations {
		remember(b.Destinations, hash, seen)
	}
	for pair, seen := range other.Sequences {
		remember(b.Sequences, pair, seen)
	}
	for tool, v := range other.Volumes {
		if v.Minute > b.Volumes[tool].Minute {
			b.Volumes[tool] = v
		}
	}
	forgetOldest(b.Volumes, func(v volume) int64 { return v.Minute })
}

func baselineFolder(home string) string { return filepath.Join(home, "baselines") }

func readHashKey(home string) ([]byte, error) {
	return files.Read(filepath.Join(baselineFolder(home), "key"), maxKeyBytes)
}

// loadBaseline always returns a usable baseline. After an error, that is empty.
func loadBaseline(home string, server manifest.Name) (*baseline, error) {
	b, folder := newBaseline(), baselineFolder(home)
	unlock, err := lockBaselines(folder)
	if err != nil {
		return b, err
	}
	defer unlock()
	key, err := readHashKey(home)
	if errors.Is(err, fs.ErrNotExist) {
		key = []byte(rand.Text())
		err = files.WritePrivate(filepath.Join(folder, "key"), key)
	}
	if err != nil {
		return b, err
	}
	b.key, b.path = key, filepath.Join(folder, files.Name("baseline", server))
	return b, b.mergeStored()
}

func lockBaselines(folder string) (unlock func(), err error) {
	return files.LockOrProceed(filepath.Join(folder, "lock"))
}

func (b *baseline) mergeStored() error {
	data, err := files.Read(b.path, maxBaselineBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var stored baseline
	if json.Unmarshal(data, &stored) != nil || stored.MediaType != baselineType {
		return fmt.Errorf("%s is damaged", b.path)
	}
	b.merge(&stored)
	return nil
}

// save does nothing for a baseline without the home's key, since no other guard could match its hashes.
func (b *baseline) save() error {
	if b.path == "" {
		return nil
	}
	unlock, err := lockBaselines(filepath.Dir(b.path))
	if err != nil {
		return err
	}
	defer unlock()
	// A damaged file was reported when it was loaded, and is replaced.
	_ = b.mergeStored()
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return files.WritePrivate(b.path, data)
}
