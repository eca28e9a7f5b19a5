package verify

import (
	"cmp"
	"errors"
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
	// deployGracePeriod is how long a remote server may still answer as before, once it has answered as a newer release.
	deployGracePeriod = 24 * time.Hour
)

// A rank places a release among those of its name, as the registry does for "the newest".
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

// A progress is how far a followed server is known to have come.
type progress struct {
	MediaType string `json:"mediaType"`
	// Floor is the newest release that the server has answered as, or else the pinned one. It goes down only from one that is withdrawn.
	Floor rank      `json:"floor"`
	Since time.Time `json:"since"`
	// Earlier was the floor until then.
	Earlier *rank `json:"earlier,omitempty"`
	// Below is the pinned release, once a withdrawal has led to an older one.
	Below manifest.Digest `json:"below,omitzero"`
}

// acceptedCount returns how many of the standing releases, newest first, the server may answer as.
func (p progress) acceptedCount(standing []rank, floorWithdrawn, rolling bool) int {
	notBelow := func(floor rank) int {
		return len(slices.DeleteFunc(slices.Clone(standing), func(r rank) bool { return r.compare(floor) < 0 }))
	}
	n := notBelow(p.Floor)
	if floorWithdrawn || rolling && p.Earlier == nil {
		n++
	}
	if rolling && p.Earlier != nil {
		n = max(n, notBelow(*p.Earlier))
	}
	return min(n, len(standing))
}

// A followStore is the folder in ASSAY_HOME with what a following pin has led to: the evidence of the
// releases that it has taken, and its progress. So the lockfile stays as it is.
type followStore string

// courseOf gives each publisher a folder of its own, so that an edited pin cannot spoil another's.
func (v *Verifier) courseOf(pin lock.Pin) (followStore, error) {
	dir, err := files.LockfileFolder(filepath.Join(v.options.Home, "followed"), pin.File)
	whose := manifest.Sum([]byte(strings.Join([]string{string(pin.Registry), string(pin.Signer.Publisher), pin.Name.Lower()}, "\n")))
	return followStore(filepath.Join(dir, whose.Hex()[:32])), err
}

func (c followStore) releasePath(digest manifest.Digest) string {
	return filepath.Join(string(c), "release-"+digest.Hex()+".json")
}

// digests returns the digests of the releases in the folder.
func (c followStore) digests() (digests []manifest.Digest, err error) {
	entries, err := os.ReadDir(string(c))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if digest, err := manifest.ParseDigest(strings.Replace(strings.TrimSuffix(entry.Name(), ".json"), "release-", "sha256:", 1)); err == nil {
			digests = append(digests, digest)
		}
	}
	return digests, err
}

func (c followStore) evidence(digest manifest.Digest) (e ledger.Evidence, err error) {
	data, err := files.Read(c.releasePath(digest), files.MaxBytes)
	if err == nil {
		err = strictjson.Decode(data, &e)
	}
	return e, err
}

func (c followStore) store(r *Release) error {
	data, err := files.Encode(r.evidence)
	if err != nil {
		return err
	}
	return files.WritePrivate(c.releasePath(r.manifest.Digest()), data)
}

// progress is behind the pinned release only after a withdrawal, and a pin that was edited back does not lower it.
func (c followStore) progress(pinned *Release) (progress, error) {
	start := progress{MediaType: progressMediaType, Floor: pinned.rank(), Since: pinned.approval.Time}
	path := filepath.Join(string(c), progressFile)
	data, err := files.Read(path, files.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return start, nil
	}
	var p progress
	if err != nil || strictjson.Decode(data, &p) != nil || p.MediaType != progressMediaType {
		return p, problemf(Stale, "%s is damaged, so it is not known how far %s had come; pin it again", path, pinned.pin.Name)
	}
	if p.Floor.compare(start.Floor) < 0 && p.Below != start.Floor.Digest {
		return start, nil
	}
	return p, nil
}

// advance records that the server has answered as this release. A floor that is gone does not hold it up:
// the releases that follow a withdrawn one may well have lower versions.
func (c followStore) advance(pinned *Release, to rank, gone manifest.Digest, now time.Time) error {
	// A lost update leaves an earlier floor, which the next listing raises again.
	unlock, err := files.LockOrProceed(filepath.Join(string(c), ".lock"))
	if err != nil {
		return err
	}
	defer unlock()
	p, err := c.progress(pinned)
	if err != nil || p.Floor.compare(to) >= 0 && p.Floor.Digest != gone {
		return err
	}
	next := progress{MediaType: progressMediaType, Floor: to, Since: now.UTC(), Earlier: &p.Floor}
	if to.compare(pinned.rank()) < 0 {
		next.Below = pinned.manifest.Digest()
	}
	data, err := files.Encode(next)
	if err != nil {
		return err
	}
	return files.WritePrivate(filepath.Join(string(c), progressFile), data)
}

// forgetCourse makes a pin start from the release that it names.
func (v *Verifier) forgetCourse(pin lock.Pin) error {
	if pin.Signer == nil {
		return nil
	}
	c, err := v.courseOf(pin)
	if err != nil {
		return err
	}
	return os.RemoveAll(string(c))
}
