package verify

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	progressMediaType = "application/vnd.assay.followed.v1+json"
	progressFile      = "progress.json"
	// deployGracePeriod is how long the previous release is still accepted after a remote server's upgrade.
	deployGracePeriod = 24 * time.Hour
)

// A rank orders the releases of one name, in the same way as the registry does.
type rank struct {
	Version manifest.Version `json:"version"`
	Digest  manifest.Digest  `json:"digest"`
	// Entry is the index of its approval in the ledger.
	Entry int64 `json:"entry"`
}

func (r *Release) rank() rank {
	return rank{r.manifest.Ref().Version, r.manifest.Digest(), r.approval.Entry}
}

func (a rank) compare(b rank) int {
	return cmp.Or(a.Version.Rank(b.Version), cmp.Compare(a.Entry, b.Entry))
}

// A progress records the newest release that a followed server has served.
type progress struct {
	MediaType string `json:"mediaType"`
	// Floor is that release, or else the pinned one. It goes down only when it is withdrawn.
	Floor rank      `json:"floor"`
	Since time.Time `json:"since"`
	// Earlier is the floor before Since.
	Earlier *rank `json:"earlier,omitempty"`
	// Below is the pinned release's digest, if a withdrawal has moved the floor below that release.
	Below manifest.Digest `json:"below,omitzero"`
}

// acceptedCount returns how many of the approved releases, newest first, the server may match.
func (p progress) acceptedCount(approved []rank, floorWithdrawn, deploying bool) int {
	notBelow := func(floor rank) int {
		return len(slices.DeleteFunc(slices.Clone(approved), func(r rank) bool { return r.compare(floor) < 0 }))
	}
	n := notBelow(p.Floor)
	if floorWithdrawn || deploying && p.Earlier == nil {
		n++
	}
	if deploying && p.Earlier != nil {
		n = max(n, notBelow(*p.Earlier))
	}
	return min(n, len(approved))
}

// A followStore is the folder in ASSAY_HOME that holds a following pin's progress, and the evidence of the releases
// that it has followed to. Following never changes the lockfile.
type followStore string

// openFollowStore gives each publisher its own folder, so that an edited pin cannot damage another's state.
func openFollowStore(home string, pin lock.Pin) (followStore, error) {
	dir, err := files.LockfileFolder(filepath.Join(home, "followed"), pin.File)
	owner := manifest.Sum(fmt.Appendf(nil, "%s\n%s\n%s", pin.Registry, pin.Signer.Publisher, pin.Name.Lower()))
	return followStore(filepath.Join(dir, owner.Hex()[:32])), err
}

func (s followStore) releasePath(digest manifest.Digest) string {
	return filepath.Join(string(s), "release-"+digest.Hex()+".json")
}

// digests returns the digests of the releases in the folder.
func (s followStore) digests() (digests []manifest.Digest, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		text := strings.Replace(strings.TrimSuffix(entry.Name(), ".json"), "release-", "sha256:", 1)
		if digest, err := manifest.ParseDigest(text); err == nil {
			digests = append(digests, digest)
		}
	}
	return digests, err
}

func (s followStore) evidence(digest manifest.Digest) (e ledger.Evidence, err error) {
	data, err := files.Read(s.releasePath(digest), files.MaxBytes)
	if err == nil {
		err = strictjson.Decode(data, &e)
	}
	return e, err
}

// progress returns the stored progress. It is older than the pinned release only after a withdrawal. Editing the pin
// back to an older release does not lower it.
func (s followStore) progress(pinned *Release) (progress, error) {
	start := progress{MediaType: progressMediaType, Floor: pinned.rank(), Since: pinned.approval.Time}
	path := filepath.Join(string(s), progressFile)
	data, err := files.Read(path, files.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return start, nil
	}
	var p progress
	if err != nil || strictjson.Decode(data, &p) != nil || p.MediaType != progressMediaType {
		return p, problemf(Stale, "%s is damaged, so the last version that %s served is unknown; pin it again",
			path, pinned.pin.Name)
	}
	if p.Floor.compare(start.Floor) < 0 && p.Below != start.Floor.Digest {
		return start, nil
	}
	return p, nil
}

// advance records that the server has served this release. If the floor is the withdrawn release, any release replaces
// it, because the next one may have a lower version.
func (s followStore) advance(pinned *Release, to rank, withdrawn manifest.Digest, now time.Time) error {
	// A lost update leaves an earlier floor, which the next listing raises again.
	unlock, err := files.LockOrProceed(filepath.Join(string(s), ".lock"))
	if err != nil {
		return err
	}
	defer unlock()
	p, err := s.progress(pinned)
	if err != nil || p.Floor.compare(to) >= 0 && p.Floor.Digest != withdrawn {
		return err
	}
	next := progress{MediaType: progressMediaType, Floor: to, Since: now.UTC(), Earlier: &p.Floor}
	if to.compare(pinned.rank()) < 0 {
		next.Below = pinned.manifest.Digest()
	}
	return files.WriteJSON(filepath.Join(string(s), progressFile), next)
}

// resetFollowing makes a following pin start again from the release that it names.
func (s pinStore) resetFollowing(pin lock.Pin) error {
	if pin.Signer == nil {
		return nil
	}
	store, err := openFollowStore(s.home, pin)
	if err != nil {
		return err
	}
	return os.RemoveAll(string(store))
}
