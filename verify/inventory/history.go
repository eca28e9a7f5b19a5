package inventory

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	// runningFor is how long a guard counts as running after it has last saved.
	runningFor = 3 * saveInterval
	// keptFor is how long a release is reported after a guard last had it. The registry keeps it for longer.
	keptFor     = 90 * 24 * time.Hour
	maxRecords  = 4 * checkin.MaxServers
	maxProjects = 50
	lockWait    = 10 * time.Second
)

// A history is what this machine's guards have to report to one registry.
type history struct {
	// Sequence is that of the last check-in, and Policy is the digest that it reported.
	Sequence int64           `json:"sequence"`
	Policy   manifest.Digest `json:"policy,omitzero"`
	// Due is when the next check-in must be sent, even if nothing changes.
	Due time.Time `json:"due"`
	// Records has the last updated first.
	Records []*record `json:"records"`
}

// A record is about one release in one lockfile.
type record struct {
	checkin.Server
	Lockfile string `json:"lockfile"`
	// Pin is the digest in the lockfile. It differs from the release's if the pin follows the catalog.
	Pin     manifest.Digest `json:"pin"`
	Updated time.Time       `json:"updated"`
	// Current is when a guard last stood for this release.
	Current      time.Time `json:"current,omitzero"`
	RunningUntil time.Time `json:"runningUntil,omitzero"`
}

func (h *history) add(u update, now time.Time) {
	lockfile, _ := filepath.Abs(u.pin.File)
	r := &record{Server: checkin.Server{Release: u.Release, State: checkin.OK}, Lockfile: lockfile}
	isSame := func(old *record) bool { return old.Lockfile == lockfile && old.Digest == u.Digest }
	if i := slices.IndexFunc(h.Records, isSame); i >= 0 {
		r = h.Records[i]
		h.Records = slices.Delete(h.Records, i, i+1)
	}
	addUse(&r.Server, u.Server)
	r.Pin, r.Updated, r.RunningUntil = u.pin.Digest, now, time.Time{}
	if u.current {
		r.State, r.Current = u.State, now
	}
	// A session goes on with an older release after its pin has followed the catalog.
	if u.running && (u.current || u.Calls > 0) {
		r.RunningUntil = now.Add(runningFor)
	}
	h.Records = slices.Insert(h.Records[:min(len(h.Records), maxRecords-1)], 0, r)
	h.Records = slices.DeleteFunc(h.Records, func(old *record) bool { return now.Sub(old.Updated) > keptFor })
}

// addUse adds everything but the state and the presence.
func addUse(to *checkin.Server, s checkin.Server) {
	to.Calls += s.Calls
	if to.FirstUsed.IsZero() || !s.FirstUsed.IsZero() && s.FirstUsed.Before(to.FirstUsed) {
		to.FirstUsed = s.FirstUsed
	}
	if s.LastUsed.After(to.LastUsed) {
		to.LastUsed = s.LastUsed
	}
	to.Credentials = union(to.Credentials, checkin.MaxCredentials, s.Credentials...)
	to.Callers = union(to.Callers, checkin.MaxCallers, s.Callers...)
	to.Changes = union(to.Changes, checkin.MaxChanges, s.Changes...)
}

// projects returns the folders of the lockfiles that were used last.
func (h *history) projects() (folders []string) {
	for _, r := range h.Records {
		folders = union(folders, maxProjects, filepath.Dir(r.Lockfile))
	}
	return folders
}

// servers returns each release once, the last updated first. The stored status overrules a record's state, so the
// report also shows that this machine has heard of the withdrawal of a server that is not running.
func (h *history) servers(withdrawal func(manifest.Digest) verify.Code, now time.Time) (servers []checkin.Server) {
	pinned, places := h.pinned(), map[manifest.Digest]int{}
	for _, r := range h.Records {
		state, present := r.State, pinned[r] || r.RunningUntil.After(now)
		if code := withdrawal(r.Digest); code != "" || state == checkin.State(verify.Quarantined) {
			state = cmp.Or(checkin.State(code), checkin.OK)
		}
		if _, listed := places[r.Digest]; !listed {
			places[r.Digest] = len(servers)
			servers = append(servers, checkin.Server{Release: r.Release, State: state})
		}
		s := &servers[places[r.Digest]]
		addUse(s, r.Server)
		// If projects differ, a refusal is shown.
		if present && (!s.Present || s.State == checkin.OK) {
			s.State, s.Present = state, true
		}
	}
	return servers
}

// pinned returns the records that the lockfiles still lead to. For a following pin, that is the release for which a
// guard stood last.
func (h *history) pinned() map[*record]bool {
	byLockfile, pinned := map[string][]*record{}, map[*record]bool{}
	for _, r := range h.Records {
		byLockfile[r.Lockfile] = append(byLockfile[r.Lockfile], r)
	}
	for lockfile, records := range byLockfile {
		slices.SortStableFunc(records, func(a, b *record) int { return b.Current.Compare(a.Current) })
		// No guard can start from a lockfile that is gone or unreadable.
		pins, _ := lock.Read(lockfile)
		for _, pin := range pins {
			isOfPin := func(r *record) bool { return r.Pin == pin.Digest || r.Digest == pin.Digest }
			if i := slices.IndexFunc(records, isOfPin); i >= 0 {
				pinned[records[i]] = true
			}
		}
	}
	return pinned
}

// A store keeps the history for one registry, and the key that signs this machine's check-ins.
type store struct {
	folder string
	to     verify.Recipient
}

// add saves the news. If a check-in is due, it returns the history to report, and the key.
func (s store) add(news []update, now time.Time) (due *history, key *signing.Key, err error) {
	err = s.edit(func(h *history) (err error) {
		isDue := h.Policy != s.to.Digest || now.After(h.Due) || h.Due.Sub(now) > checkin.Interval
		for _, u := range news {
			if s.to.Covers(u.pin) {
				h.add(u, now)
				isDue = isDue || u.urgent
			}
		}
		if !isDue {
			return nil
		}
		// The clock keeps the sequence growing if the file is lost. Due stays near until the check-in has arrived.
		h.Sequence, h.Policy, h.Due = max(h.Sequence+1, now.UnixMilli()), s.to.Digest, now.Add(saveInterval)
		due = h
		key, err = s.readOrCreateKey()
		return err
	})
	return due, key, err
}

// markSent puts the next check-in off, unless a newer one is still on its way.
func (s store) markSent(sequence int64, now time.Time) error {
	return s.edit(func(h *history) error {
		if h.Sequence == sequence {
			h.Due = now.Add(checkin.Interval)
		}
		return nil
	})
}

// edit changes the history under a lock that all processes share.
func (s store) edit(change func(*history) error) error {
	unlock, err := files.LockWithin(filepath.Join(s.folder, ".lock"), lockWait)
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(s.folder, manifest.Sum([]byte(s.to.Origin)).Hex()+".json")
	data, err := files.Read(path, files.MaxBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var h history
	if json.Unmarshal(data, &h) != nil || slices.Contains(h.Records, nil) {
		// A damaged file must not end the check-ins. The registry keeps what it has been told.
		h = history{}
	}
	if err := change(&h); err != nil {
		return err
	}
	return files.WriteJSON(path, h)
}

func (s store) readOrCreateKey() (*signing.Key, error) {
	path := filepath.Join(s.folder, "device.key")
	data, err := files.Read(path, files.MaxBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if key, err := signing.ParseKey(data, nil); err == nil {
		return key, nil
	}
	// If the key is missing or damaged, the machine goes on under a new id.
	key, err := signing.GenerateKey()
	if err != nil {
		return nil, err
	}
	if data, err = key.PKCS8(); err != nil {
		return nil, err
	}
	return key, files.WritePrivate(path, data)
}
