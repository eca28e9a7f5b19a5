package verify

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

// proposeVersion approves a release, and proposes to pin it with a command that names its version.
func proposeVersion(f *fakeRegistry, file, version string) *Proposal {
	pin := f.approve(version)
	o := PinOptions{File: file, Ref: pin.Ref, Launch: lock.Launch{Command: []string{"server", version}}}
	return must(f.verifier().Pinner().ProposePin(f.t.Context(), o))
}

func mustAccept(t *testing.T, p *Proposal) {
	t.Helper()
	if err := p.Accept(); err != nil {
		t.Fatal(err)
	}
}

// startable makes the checks with which a guard starts, and returns the version that it would run.
func startable(v *Verifier, file string) (version manifest.Version, err error) {
	pins, err := lock.Read(file)
	if err != nil {
		return "", err
	}
	pin, err := lock.Retry(pins[0], func(pin lock.Pin) error {
		w, err := v.Watch(pin)
		if err == nil {
			_, err = w.Target(nil, false)
		}
		return err
	})
	return pin.Version, err
}

// interrupt leaves what a writer of p leaves if it stops after that many of its evidence files.
func interrupt(t *testing.T, v *Verifier, p *Proposal, written int) {
	t.Helper()
	defer func() {
		if recover() != "crash" {
			t.Fatal("the writer did not get as far as the lockfile")
		}
	}()
	e := p.Release.evidence
	_ = v.pinStore().change(p.Pin, must(encodeAllowance(p.Pin, p.Release.manifest)), func() error {
		for i, part := range []string{"manifest", "publisher", "approval"}[:written] {
			path := filepath.Join(p.Pin.File+".d", files.Name(part, p.Pin.Name))
			if err := os.WriteFile(path, [][]byte{e.Manifest, e.Bundle, e.Approval}[i], 0o644); err != nil {
				t.Fatal(err)
			}
		}
		// The writer is suspended here, and holds its lock.
		if _, err := startable(v, p.Pin.File); err != nil {
			t.Errorf("during the write: %v", err)
		}
		panic("crash")
	})
}

func TestCrashWhilePinningLeavesTheOldPin(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the disk many times")
	}
	for written := range 4 {
		f := newFake(t)
		v, file := f.verifier(), filepath.Join(t.TempDir(), lock.FileName)
		mustAccept(t, proposeVersion(f, file, "1.0.0"))
		// The second crash comes on top of the first.
		for _, version := range []string{"2.0.0", "3.0.0"} {
			interrupt(t, v, proposeVersion(f, file, version), written)
			if got, err := startable(v, file); err != nil || got != "1.0.0" {
				t.Fatalf("%d files of %s: got %s, %v", written, version, got, err)
			}
		}
		result := must(v.Run(t.Context(), must(lock.Read(file)), RunOptions{NoConnect: true})).Servers[0]
		noted := slices.ContainsFunc(result.Notes, func(p Problem) bool { return p.Code == Unfinished })
		if !result.OK || noted != (written > 0) {
			t.Errorf("%d files: got %+v", written, result)
		}
		mustAccept(t, proposeVersion(f, file, "4.0.0"))
		if got, err := startable(v, file); err != nil || got != "4.0.0" {
			t.Errorf("%d files, pinned again: got %s, %v", written, got, err)
		}
	}
}

func TestCrashAfterTheLockfileLeavesTheNewPin(t *testing.T) {
	f := newFake(t)
	v, file := f.verifier(), filepath.Join(t.TempDir(), lock.FileName)
	mustAccept(t, proposeVersion(f, file, "1.0.0"))
	next := proposeVersion(f, file, "2.0.0")
	interrupt(t, v, next, 3)
	if err := lock.Write(next.Pin, next.Release.evidence); err != nil {
		t.Fatal(err)
	}
	if got, err := startable(v, file); err != nil || got != "2.0.0" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestFailedPinKeepsTheOldAllowance(t *testing.T) {
	f := newFake(t)
	v, file := f.verifier(), filepath.Join(t.TempDir(), lock.FileName)
	first := proposeVersion(f, file, "1.0.0")
	mustAccept(t, first)
	obstacle := filepath.Join(file+".d", ".gitignore")
	if err := errors.Join(os.Remove(obstacle), os.Mkdir(obstacle, 0o755)); err != nil {
		t.Fatal(err)
	}
	err := proposeVersion(f, file, "2.0.0").Accept()
	if err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Fatalf("got %v", err)
	}
	if got, err := startable(v, file); err != nil || got != "1.0.0" || v.pinStore().backup(first.Pin) != nil {
		t.Errorf("got %s, %v, or a backup was left", got, err)
	}
}

func TestReplacedPinIsNotAllowedAnyMore(t *testing.T) {
	f := newFake(t)
	v, file := f.verifier(), filepath.Join(t.TempDir(), lock.FileName)
	first := proposeVersion(f, file, "1.0.0")
	mustAccept(t, first)
	mustAccept(t, proposeVersion(f, file, "2.0.0"))
	if err := lock.Write(first.Pin, first.Release.evidence); err != nil {
		t.Fatal(err)
	}
	if _, err := startable(v, file); err == nil || asProblem("", err).Code != NotAllowed {
		t.Errorf("got %v", err)
	}
}

func TestReadersNeverSeeAMixedPin(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the disk many times")
	}
	f := newFake(t)
	v, file := f.verifier(), filepath.Join(t.TempDir(), lock.FileName)
	var proposals []*Proposal
	for i := range 3 {
		proposals = append(proposals, proposeVersion(f, file, fmt.Sprintf("%d.0.0", i)))
	}
	mustAccept(t, proposals[0])
	var done atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer done.Store(true)
	for range 2 {
		readers.Go(func() {
			for !done.Load() {
				if _, err := startable(v, file); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	// These are fewer than lock.Retry allows for, however slow a reader is.
	for i := range 18 {
		mustAccept(t, proposals[(i+1)%len(proposals)])
	}
}

func TestCheckOfAPinThatWasJustReplaced(t *testing.T) {
	f := newFake(t)
	file := filepath.Join(t.TempDir(), lock.FileName)
	mustAccept(t, proposeVersion(f, file, "1.0.0"))
	pins := must(lock.Read(file))
	mustAccept(t, proposeVersion(f, file, "2.0.0"))
	if got := expect(t, f.verifier(), pins[0], pass, "").Manifest().Ref().Version; got != "2.0.0" {
		t.Errorf("Check gave %s", got)
	}
	report := must(f.verifier().Run(t.Context(), pins, RunOptions{NoConnect: true}))
	if !report.OK || report.Servers[0].Version != "2.0.0" {
		t.Errorf("Run gave %+v", report)
	}
}

func TestDamagedAllowancePassesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the disk many times")
	}
	write := func(edit func([]byte) string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(edit(must(os.ReadFile(path)))), 0o600) }
	}
	for name, damage := range map[string]func(path string) error{
		"empty":        write(func([]byte) string { return "" }),
		"cut short":    write(func(data []byte) string { return string(data[:len(data)/2]) }),
		"null":         write(func([]byte) string { return "null" }),
		"no pin":       write(func([]byte) string { return `{"mediaType":"` + allowanceMediaType + `"}` }),
		"another type": write(func(data []byte) string { return strings.ReplaceAll(string(data), ".v1+", ".v9+") }),
		"a folder":     func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
	} {
		f := newFake(t)
		v, file := f.verifier(), filepath.Join(t.TempDir(), lock.FileName)
		p := proposeVersion(f, file, "1.0.0")
		mustAccept(t, p)
		if err := damage(must(v.pinStore().paths(p.Pin)).allowance); err != nil {
			t.Fatal(err)
		}
		edited := p.Pin
		edited.Launch.Command = []string{"another"}
		want := "is damaged"
		if name == "a folder" {
			want = "not a regular file"
		}
		for _, noConnect := range []bool{true, false} {
			result := must(v.Run(t.Context(), []lock.Pin{edited}, RunOptions{NoConnect: noConnect})).Servers[0]
			if result.OK || !strings.Contains(result.Problems[0].Message, want) {
				t.Errorf("%s: got %+v", name, result)
			}
		}
		if name == "a folder" {
			continue
		}
		// With the pin gone from the lockfile too, nothing says who the publisher was.
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
		_, err := v.Pinner().ProposePin(t.Context(), PinOptions{File: file, Ref: p.Pin.Ref, Launch: p.Pin.Launch})
		if err == nil || asProblem("", err).Code != WrongPublisher {
			t.Errorf("%s: pinning gave %v", name, err)
		}
		if err := lock.Write(p.Pin, p.Release.evidence); err != nil {
			t.Fatal(err)
		}
		mustAccept(t, must(v.Pinner().ProposeAllow(p.Pin)))
		if _, err := startable(v, file); err != nil {
			t.Errorf("%s: allowed again: %v", name, err)
		}
	}
}
