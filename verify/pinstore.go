package verify

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	allowanceMediaType = "application/vnd.assay.allowed.v1+json"
	backupMediaType    = "application/vnd.assay.pin-backup.v1+json"
)

// A pinStore reads and writes the files that go with a pin: its evidence beside the lockfile, and
// its allowance in ASSAY_HOME.
//
// No one step can replace them all. So a writer first copies the old pin's files into a backup, and
// replaces the lockfile last. Whoever reads the old pin meanwhile, or after a crash, is given the
// backup. Readers take no lock; one that overlaps the last step starts again, with [lock.Retry].
//
// The backup is in ASSAY_HOME, so that a repository cannot supply one to hide its real evidence behind.
type pinStore struct {
	home   string
	limits manifest.Limits
}

func (v *Verifier) pinStore() pinStore { return pinStore{v.options.Home, v.options.Limits} }

// A pinBackup holds a pin's files as they were before a change that has not finished.
type pinBackup struct {
	MediaType string   `json:"mediaType"`
	Pin       lock.Pin `json:"pin"`
	// Evidence is nil if it could not be read, and Allowance if there was none.
	Evidence  *ledger.Evidence `json:"evidence,omitzero"`
	Allowance []byte           `json:"allowance,omitzero"`
}

type pinPaths struct{ allowance, backup, lock string }

func (s pinStore) paths(pin lock.Pin) (pinPaths, error) {
	dir, err := files.LockfileFolder(filepath.Join(s.home, "allowed"), pin.File)
	return pinPaths{
		allowance: filepath.Join(dir, files.Name("pin", pin.Name)),
		backup:    filepath.Join(dir, files.Name("backup", pin.Name)),
		lock:      filepath.Join(dir, ".lock"),
	}, err
}

// errDamagedAllowance differs from having no allowance: the pin may have changed, and nobody can tell how.
var errDamagedAllowance = errors.New("the record of what you allowed is damaged")

// An allowance records that this user has allowed one whole pin, in one lockfile.
type allowance struct {
	MediaType string   `json:"mediaType"`
	Pin       lock.Pin `json:"pin"`
	// Manifest is kept to show what has changed when the pin does.
	Manifest []byte `json:"manifest"`
}

func encodeAllowance(pin lock.Pin, m *manifest.Manifest) ([]byte, error) {
	return files.Encode(allowance{allowanceMediaType, pin, m.Bytes()})
}

// allowance returns what this user last allowed under the pin's name in its lockfile, or nil.
func (s pinStore) allowance(pin lock.Pin) (*allowance, error) {
	data, err := s.allowanceBytes(pin)
	if data == nil || err != nil {
		return nil, err
	}
	var a allowance
	valid := strictjson.Decode(data, &a) == nil && a.MediaType == allowanceMediaType &&
		a.Pin.Name.Lower() == pin.Name.Lower() && manifest.Sum(a.Manifest) == a.Pin.Digest
	if !valid {
		return nil, errDamagedAllowance
	}
	return &a, nil
}

// checkAllowed returns nothing if this user has allowed the whole pin. Otherwise the first problem says so, and a
// second one follows if the launch has changed.
func (s pinStore) checkAllowed(pin lock.Pin) []Problem {
	a, problems := s.checkAllowedLaunch(pin)
	const notStarted = "so nothing was started or contacted"
	p := problemf(NotAllowed, "the pin of %s has changed since you allowed it, %s", pin.Name, notStarted)
	switch {
	case a == nil && problems == nil:
		p = problemf(NotAllowed, "you have not allowed this pin of %s, %s", pin.Name, notStarted)
	case a == nil || a.Pin.Equal(pin):
		return problems
	}
	return append([]Problem{*asProblem(pin.Name, p)}, problems...)
}

// IsAllowed reports whether this user has allowed the whole pin. It verifies nothing else.
func (v *Verifier) IsAllowed(pin lock.Pin) bool { return len(v.pinStore().checkAllowed(pin)) == 0 }

// checkAllowedLaunch is enough for a check that starts nothing. A pin that was never allowed passes, but a launch that
// differs from the allowed one, or cannot be compared with it, does not.
func (s pinStore) checkAllowedLaunch(pin lock.Pin) (*allowance, []Problem) {
	a, err := s.allowance(pin)
	switch {
	case errors.Is(err, errDamagedAllowance):
		err = problemf(NotAllowed, "%v, so the pin of %s cannot be compared with it", err, pin.Name)
	case a != nil && !a.Pin.Launch.Equal(pin.Launch):
		err = problemf(LaunchChanged, "the launch is now %s; you allowed %s", pin.Launch, a.Pin.Launch)
	case err == nil:
		return a, nil
	}
	return a, []Problem{*asProblem(pin.Name, err)}
}

// previousManifest returns the manifest to compare an update with, or nil. It prefers the one that this user allowed,
// because a pull request could have put the new text beside the lockfile already.
func (s pinStore) previousManifest(old lock.Pin) *manifest.Manifest {
	var data []byte
	if a, _ := s.allowance(old); a != nil {
		data = a.Manifest
	} else if e, _ := s.evidence(old); manifest.Sum(e.Manifest) == old.Digest {
		data = e.Manifest
	}
	m, _ := manifest.Parse(data, s.limits)
	return m
}

// backup returns the backup of exactly this pin, or nil. It is safe to ignore an unreadable backup, because the pin is
// then checked against the ordinary files.
func (s pinStore) backup(pin lock.Pin) *pinBackup {
	paths, err := s.paths(pin)
	if err != nil {
		return nil
	}
	var b pinBackup
	data, err := files.Read(paths.backup, files.MaxBytes)
	if err != nil || strictjson.Decode(data, &b) != nil || b.MediaType != backupMediaType || !b.Pin.Equal(pin) {
		return nil
	}
	return &b
}

// evidence returns the pin's evidence, unchecked.
func (s pinStore) evidence(pin lock.Pin) (ledger.Evidence, error) {
	// The files are read first. If a writer has changed one by then, its backup exists.
	e, err := pin.Evidence(s.limits)
	if b := s.backup(pin); b != nil && b.Evidence != nil {
		return *b.Evidence, nil
	}
	return e, err
}

// allowanceBytes returns the stored allowance for the pin's name, or nil if there is none.
func (s pinStore) allowanceBytes(pin lock.Pin) ([]byte, error) {
	paths, err := s.paths(pin)
	var data []byte
	if err == nil {
		data, err = files.Read(paths.allowance, files.MaxBytes)
	}
	if b := s.backup(pin); b != nil {
		return b.Allowance, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// A pinnedRelease is a pin with the release that it names.
type pinnedRelease struct {
	pin     lock.Pin
	release *Release
}

// writeAllowed puts one or more pins in the lockfile that they share, and records that this user allows them.
func (s pinStore) writeAllowed(pins ...pinnedRelease) error {
	var changes []pinChange
	var entries []lock.Entry
	for _, p := range pins {
		allowance, err := encodeAllowance(p.pin, p.release.manifest)
		if err != nil {
			return err
		}
		changes = append(changes, pinChange{p.pin, allowance})
		entries = append(entries, lock.Entry{Pin: p.pin, Evidence: p.release.evidence})
	}
	return s.changeAll(changes, func() error { return lock.WriteAll(pins[0].pin.File, entries) })
}

// allow records that this user allows a pin that is in its lockfile already.
func (s pinStore) allow(pin lock.Pin, r *Release) error {
	// The backup of an interrupted change would hide the new allowance. Writing the pin ends that change.
	if s.backup(pin) != nil {
		return s.writeAllowed(pinnedRelease{pin, r})
	}
	allowance, err := encodeAllowance(pin, r.manifest)
	if err != nil {
		return err
	}
	return s.locked(pin, func(paths pinPaths) error {
		err := files.WriteOrRemove(paths.allowance, allowance, 0o600)
		return errors.Join(err, files.WriteOrRemove(paths.backup, nil, 0o600))
	})
}

// remove takes the pin out of its lockfile, and forgets its allowance.
func (s pinStore) remove(pin lock.Pin) error {
	if err := s.change(pin, nil, func() error { return lock.Remove(pin) }); err != nil {
		return err
	}
	return s.locked(pin, func(paths pinPaths) error { return files.WriteOrRemove(paths.allowance, nil, 0o600) })
}

// locked calls f while no other process can change the allowances and backups of the pin's lockfile.
func (s pinStore) locked(pin lock.Pin, f func(pinPaths) error) error {
	if err := os.MkdirAll(filepath.Dir(pin.File), 0o755); err != nil {
		return err
	}
	paths, err := s.paths(pin)
	if err != nil {
		return err
	}
	unlock, err := files.Lock(paths.lock)
	if err != nil {
		return err
	}
	defer unlock()
	return f(paths)
}

// A pinChange is a pin that is about to be written or removed, with its new allowance or nil.
type pinChange struct {
	pin       lock.Pin
	allowance []byte
}

// change is [pinStore.changeAll] for one pin.
func (s pinStore) change(pin lock.Pin, allowance []byte, edit func() error) error {
	return s.changeAll([]pinChange{{pin, allowance}}, edit)
}

// changeAll stores the new allowances of some pins of one lockfile, and calls edit, which must replace the lockfile
// last. A crash before that leaves the old pins working, from their backups. A crash after it leaves the new pins.
func (s pinStore) changeAll(changes []pinChange, edit func() error) error {
	return s.locked(changes[0].pin, func(pinPaths) error {
		pins, err := lock.ReadByName(changes[0].pin.File)
		if err != nil {
			return err
		}
		backups := map[pinPaths]pinBackup{}
		for _, c := range changes {
			if err = s.begin(c, pins, backups); err != nil {
				break
			}
		}
		if err == nil {
			err = edit()
		}
		failed := err != nil
		for paths, b := range backups {
			if failed {
				err = errors.Join(err, s.undo(b, paths))
			} else {
				err = errors.Join(err, files.WriteOrRemove(paths.backup, nil, 0o600))
			}
		}
		return err
	})
}

// begin backs up the pin that a change replaces, adds that backup to backups, and then stores the new allowance.
func (s pinStore) begin(c pinChange, pins map[string]lock.Pin, backups map[pinPaths]pinBackup) error {
	paths, err := s.paths(c.pin)
	if err != nil {
		return err
	}
	old, replaces := pins[c.pin.Name.Lower()]
	if !replaces {
		old = c.pin
	}
	b := pinBackup{MediaType: backupMediaType, Pin: old}
	if b.Allowance, err = s.allowanceBytes(old); err != nil {
		return err
	}
	if e, err := s.evidence(old); err == nil {
		b.Evidence = &e
	}
	var backup []byte
	if replaces {
		if backup, err = files.Encode(b); err != nil {
			return err
		}
	}
	if err := files.WriteOrRemove(paths.backup, backup, 0o600); err != nil {
		return err
	}
	backups[paths] = b
	// Without a new allowance, this undoes what an interrupted change has left.
	if c.allowance == nil {
		c.allowance = b.Allowance
	}
	return files.WriteOrRemove(paths.allowance, c.allowance, 0o600)
}

// undo cleans up after a change that has failed. It keeps the backup if the old pin still needs it.
func (s pinStore) undo(b pinBackup, paths pinPaths) error {
	if err := files.WriteOrRemove(paths.allowance, b.Allowance, 0o600); err != nil {
		return err
	}
	if !b.matchesFiles(b.Pin, s.limits) {
		return nil
	}
	return files.WriteOrRemove(paths.backup, nil, 0o600)
}

// matchesFiles reports whether the evidence beside the lockfile is what the backup has.
func (b pinBackup) matchesFiles(pin lock.Pin, limits manifest.Limits) bool {
	if b.Evidence == nil {
		return true
	}
	e, err := pin.Evidence(limits)
	return err == nil && bytes.Equal(e.Manifest, b.Evidence.Manifest) &&
		bytes.Equal(e.Bundle, b.Evidence.Bundle) && bytes.Equal(e.Approval, b.Evidence.Approval)
}

// unfinished reports whether the pin works only from its backup, and so only on this machine.
func (s pinStore) unfinished(pin lock.Pin) bool {
	b := s.backup(pin)
	return b != nil && !b.matchesFiles(pin, s.limits)
}
