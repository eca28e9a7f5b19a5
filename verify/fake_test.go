package verify

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A fakeRegistry keeps a real Merkle log in memory, and lies where a test tells it to.
type fakeRegistry struct {
	t              *testing.T
	key, publisher *signing.Key
	anchor         ledger.Anchor
	entries        [][]byte
	evidence       ledger.Evidence
	// skew dates the status, and lie may answer a request in the registry's place.
	skew time.Duration
	lie  func(w http.ResponseWriter, r *http.Request) bool

	// omitPolicy signs statuses as a replica does that knows nothing of policies.
	omitPolicy bool

	url, home string
}

func newFake(t *testing.T) *fakeRegistry {
	f := &fakeRegistry{t: t, key: must(signing.GenerateKey()), publisher: must(signing.GenerateKey()),
		home: t.TempDir()}
	f.anchor = ledger.Anchor{Origin: "fake", Epoch: 1, Keys: []ledger.AnchorKey{{Identity: f.key.Identity()}}}
	f.log(ledger.Entry{Action: ledger.KeyAdd})
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.url = server.URL
	f.trust()
	return f
}

// verifier returns a new one each time, as a new process would have.
func (f *fakeRegistry) verifier() *Verifier {
	v := must(New(Options{Home: f.home, Registry: f.url}))
	v.machineTrust = filepath.Join(f.home, "machine.json")
	return v
}

func (f *fakeRegistry) trust() {
	if err := f.verifier().EditTrust(func(t *Trust) error { return t.Add(Registry{Anchor: f.anchor}) }); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fakeRegistry) log(e ledger.Entry) {
	e.Index = int64(len(f.entries))
	f.entries = append(f.entries, must(e.Encode()))
}

// countersign returns a release whose approval names the next entry, which it does not log.
func (f *fakeRegistry) countersign(version string) (lock.Pin, ledger.Entry) {
	server := must(manifest.ServerJSON(nil, manifest.Ref{Name: "com.acme/notes", Version: manifest.Version(version)}))
	m := must(manifest.Build(manifest.Contents{Server: server}, manifest.Limits{}))
	pin := lock.NewPin(filepath.Join(f.t.TempDir(), lock.FileName), m)
	pin.Registry, pin.Signer = f.anchor.Origin, &ledger.Signer{Publisher: "acme", Identity: f.publisher.Identity()}
	f.evidence = ledger.Evidence{Manifest: m.Bytes(), Bundle: must(f.publisher.Sign(m.Bytes()))}
	f.evidence.Approval = must(ledger.Approval{
		Origin: f.anchor.Origin, Entry: int64(len(f.entries)), Release: pin.Release,
		Submission: ledger.Submission{Signer: *pin.Signer, Bundle: manifest.Sum(f.evidence.Bundle)},
	}.Sign(f.key))
	if err := lock.Write(pin, f.evidence); err != nil {
		f.t.Fatal(err)
	}
	return pin, ledger.Entry{Action: ledger.ReleaseApprove, Release: &pin.Release,
		Approval: manifest.Sum(f.evidence.Approval)}
}

func (f *fakeRegistry) approve(version string) lock.Pin {
	pin, entry := f.countersign(version)
	f.log(entry)
	return pin
}

func (f *fakeRegistry) tree() tlog.HashReader {
	var stored []tlog.Hash
	read := tlog.HashReaderFunc(func(indexes []int64) (out []tlog.Hash, _ error) {
		for _, i := range indexes {
			out = append(out, stored[i])
		}
		return out, nil
	})
	for i, data := range f.entries {
		stored = append(stored, must(tlog.StoredHashes(int64(i), data, read))...)
	}
	return read
}

func (f *fakeRegistry) update(held int64) ledger.Update {
	size, withdrawn := int64(len(f.entries)), ledger.Withdrawn{}
	var policy ledger.NamedPolicy
	for i, data := range f.entries {
		e := must(ledger.ParseEntry(data, int64(i)))
		withdrawn.Apply(e)
		if !f.omitPolicy {
			policy.Apply(e)
		}
	}
	u := ledger.Update{Withdrawn: must(withdrawn.Encode())}
	u.Status = must(ledger.Status{
		Origin: f.anchor.Origin, Epoch: f.anchor.Epoch, Size: size,
		Root: manifest.Digest(must(tlog.TreeHash(size, f.tree()))),
		Time: time.Now().Add(f.skew), Withdrawn: manifest.Sum(u.Withdrawn), NamedPolicy: policy,
	}.Sign(f.key))
	if held > 0 && held < size {
		u.Consistency = digests(must(tlog.ProveTree(size, held, f.tree())))
	}
	return u
}

func (f *fakeRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if f.lie != nil && f.lie(w, r) {
		return
	}
	size, _ := strconv.ParseInt(r.FormValue("size"), 10, 64)
	entry, _ := strconv.ParseInt(r.FormValue("entry"), 10, 64)
	switch filepath.Base(r.URL.Path) {
	case "status":
		update := f.update(size)
		if r.FormValue("withdrawn") == manifest.Sum(update.Withdrawn).String() {
			update.Withdrawn = nil
		}
		_ = json.MarshalWrite(w, update)
	case "entries":
		start, _ := strconv.Atoi(r.FormValue("start"))
		rest := f.entries[min(start, len(f.entries)):]
		_ = json.MarshalWrite(w, ledger.Page{Entries: rest[:min(len(rest), 1000)]})
	case "proof":
		_ = json.MarshalWrite(w, ledger.Proof{Entry: f.entries[entry],
			Hashes: digests(must(tlog.ProveRecord(size, entry, f.tree())))})
	case "evidence":
		_ = json.MarshalWrite(w, f.evidence)
	}
}

// answer makes the registry give one answer on a route.
func (f *fakeRegistry) answer(route string, status int, body []byte) {
	f.lie = func(w http.ResponseWriter, r *http.Request) bool {
		if filepath.Base(r.URL.Path) != route {
			return false
		}
		w.WriteHeader(status)
		_, _ = w.Write(body)
		return true
	}
}

func (f *fakeRegistry) storedState(v *Verifier) *ledgerState {
	r := Registry{Anchor: f.anchor}
	return must(must(v.client()).store(r).load(r))
}
