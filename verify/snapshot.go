package verify

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	snapshotMediaType = "application/vnd.assay.snapshot.v1+json"
	// snapshotScheme marks a registry's address as the path of a snapshot.
	snapshotScheme   = "file:"
	maxSnapshotBytes = 1 << 30
)

// A snapshot is a file that replaces a registry on a machine without a network. It is verified in the same way as the
// registry's answers.
type snapshot struct {
	MediaType string        `json:"mediaType"`
	Origin    ledger.Origin `json:"origin"`
	Status    []byte        `json:"status"`
	Withdrawn []byte        `json:"withdrawn"`
	// Leaves has the 32-byte hash of each entry, from which any proof can be computed.
	Leaves   []byte            `json:"leaves"`
	Releases []snapshotRelease `json:"releases"`
	// Policy is the entry with the organisation's policy, if the status names one.
	Policy []byte `json:"policy,omitempty"`
}

type snapshotRelease struct {
	manifest.Ref
	ledger.Evidence
	// Index and Entry are the approval's place in the log, and the entry there.
	Index int64  `json:"index"`
	Entry []byte `json:"entry"`
}

// Export returns one file with a fresh status, the ledger's hashes and the releases' evidence. If [Options.Registry] is
// "file:" and that file's path, the file replaces the registry until it is older than max_age. A withdrawn release is
// exported too, so that the other machine can say why it is refused.
func (v *Verifier) Export(ctx context.Context, refs []manifest.Ref) ([]byte, error) {
	return withClient(v, "", func(c *registryClient) ([]byte, error) { return c.export(ctx, refs) })
}

func (c *registryClient) export(ctx context.Context, refs []manifest.Ref) ([]byte, error) {
	registry, err := c.choose(ctx)
	if err != nil {
		return nil, err
	}
	at, err := c.locate(ctx, registry)
	if err != nil {
		return nil, err
	}
	s := snapshot{MediaType: snapshotMediaType, Origin: registry.Origin}
	wanted := map[int64]int{}
	for _, ref := range refs {
		r, err := c.fetch(ctx, registry, at, ref)
		if err != nil {
			return nil, err
		}
		index := r.approval.Entry
		if _, twice := wanted[index]; !twice {
			wanted[index] = len(s.Releases)
			s.Releases = append(s.Releases, snapshotRelease{Ref: r.manifest.Ref(), Evidence: r.evidence, Index: index})
		}
	}
	state, err := c.replay(ctx, registry, func(e ledger.Entry, data []byte) {
		leaf := tlog.RecordHash(data)
		s.Leaves = append(s.Leaves, leaf[:]...)
		if e.Action == ledger.PolicyApply {
			s.Policy = data
		}
		if i, ok := wanted[e.Index]; ok {
			s.Releases[i].Entry = data
		}
	})
	if err != nil {
		return nil, err
	}
	s.Status, s.Withdrawn = state.signed, state.list.Bytes()
	return json.Marshal(s)
}

func isSnapshot(address string) bool { return strings.HasPrefix(address, snapshotScheme) }

// get reads from a registry, or from the snapshot that replaces it.
func get[T any](ctx context.Context, e endpoint.Endpoint, path string, query url.Values) (answer T, err error) {
	if !isSnapshot(e.URL) {
		return endpoint.Get[T](ctx, e, path, query)
	}
	file := strings.TrimPrefix(strings.TrimPrefix(e.URL, snapshotScheme), "//")
	s, err := lastSnapshot.read(file)
	if err != nil {
		return answer, problemf(Unreachable, "cannot use the snapshot %s: %v", file, err)
	}
	data, err := s.answer(path, query)
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	return answer, err
}

// A snapshotCache holds the snapshot that was read last, so that the pins of a gateway share one copy.
type snapshotCache struct {
	// mu guards the fields below.
	mu       sync.Mutex
	file     fs.FileInfo
	snapshot snapshot
}

var lastSnapshot snapshotCache

func (c *snapshotCache) read(path string) (s snapshot, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	file, err := os.Stat(path)
	if err != nil {
		return s, err
	}
	if c.file != nil && files.Unchanged(c.file, file) {
		return c.snapshot, nil
	}
	data, err := files.Read(path, maxSnapshotBytes)
	if err != nil {
		return s, err
	}
	if err := strictjson.Decode(data, &s); err != nil {
		return s, err
	}
	if s.MediaType != snapshotMediaType || len(s.Leaves) == 0 || len(s.Leaves)%tlog.HashSize != 0 {
		return s, errors.New("it is not a whole snapshot that this version can read")
	}
	c.file, c.snapshot = file, s
	return s, nil
}

// answer returns what the registry would answer to a request.
func (s snapshot) answer(path string, query url.Values) ([]byte, error) {
	size := int64(len(s.Leaves) / tlog.HashSize)
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(query.Get(name), 10, 64)
		return n
	}
	switch path {
	case "/trust":
		return json.Marshal(ledger.Anchor{Origin: s.Origin})
	case "/ledger/status":
		// There is no proof for a client with no ledger or a longer one. Its own check handles those cases.
		proof, _ := tlog.ProveTree(size, number("size"), s.tree())
		update := ledger.Update{Status: s.Status, Consistency: digests(proof)}
		if query.Get("withdrawn") != manifest.Sum(s.Withdrawn).String() {
			update.Withdrawn = s.Withdrawn
		}
		return json.Marshal(update)
	case "/ledger/proof":
		if entry := s.entry(number("entry")); entry != nil {
			proof, _ := tlog.ProveRecord(size, number("entry"), s.tree())
			return json.Marshal(ledger.Proof{Entry: entry, Hashes: digests(proof)})
		}
		return nil, problemf(Unreachable,
			"the snapshot lacks a pinned release or the organisation's policy; export it again with this lockfile")
	case "/versions":
		var offered versionList
		for _, r := range s.Releases {
			if r.Name.Lower() == strings.ToLower(query.Get("name")) {
				offered.Items = append(offered.Items, rank{r.Version, manifest.Sum(r.Manifest), r.Index})
			}
		}
		return json.Marshal(offered)
	case "/evidence":
		matching := slices.DeleteFunc(slices.Clone(s.Releases), func(r snapshotRelease) bool {
			return r.Name.Lower() != strings.ToLower(query.Get("name")) ||
				query.Has("version") && string(r.Version) != query.Get("version")
		})
		if len(matching) == 0 {
			return nil, problemf(Unapproved, "the snapshot does not have that release of %s", query.Get("name"))
		}
		return json.Marshal(s.newest(matching).Evidence)
	}
	return nil, problemf(Unreachable, "this needs the registry itself, not a snapshot")
}

// entry returns the ledger's entry at an index, or nil if the snapshot does not have it.
func (s snapshot) entry(index int64) []byte {
	if i := slices.IndexFunc(s.Releases, func(r snapshotRelease) bool { return r.Index == index }); i >= 0 {
		return s.Releases[i].Entry
	}
	if _, err := ledger.ParseEntry(s.Policy, index); err == nil {
		return s.Policy
	}
	return nil
}

// newest chooses as the registry does: by not being withdrawn, then by version, then by time of approval.
func (s snapshot) newest(releases []snapshotRelease) snapshotRelease {
	// The list is not verified here. The chosen release is later checked against the signed status.
	withdrawn, _ := ledger.ParseList(s.Withdrawn)
	usable := func(r snapshotRelease) int {
		if _, gone := withdrawn.Lookup(manifest.Sum(r.Manifest)); gone {
			return 0
		}
		return 1
	}
	return slices.MaxFunc(releases, func(a, b snapshotRelease) int {
		return cmp.Or(usable(a)-usable(b), a.Version.Rank(b.Version), cmp.Compare(a.Index, b.Index))
	})
}

func (s snapshot) tree() tlog.HashReader {
	var stored []tlog.Hash
	read := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	for n := range len(s.Leaves) / tlog.HashSize {
		added, _ := tlog.StoredHashesForRecordHash(int64(n), tlog.Hash(s.Leaves[n*tlog.HashSize:]), read)
		stored = append(stored, added...)
	}
	return read
}

func digests(hashes []tlog.Hash) (out []manifest.Digest) {
	for _, h := range hashes {
		out = append(out, manifest.Digest(h))
	}
	return out
}
