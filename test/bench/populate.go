package main

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

const (
	fillActor = "token:admin"
	// One server in secondRelease gets another, after later servers; of those, one in revokedRelease loses its first.
	secondRelease, revokedRelease = 5, 200
	serversPerFlush               = 5000
)

// A maker is a publisher, with its key.
type maker struct {
	ledger.Signer
	key *signing.Key
}

// populate makes the same servers at every size, as far as it goes. Each publisher has one or two.
func (f *filler) populate(servers int) {
	in := newInventor(1)
	f.now = time.Now().UTC().Truncate(time.Second).Add(-time.Duration(servers) * time.Minute)
	f.blob([]byte("{}"))
	var later []func()
	var by maker
	var namespace string
	for i := 0; i < servers && f.err == nil; i++ {
		if f.now = f.now.Add(time.Minute); i%3 != 2 {
			var id string
			id, namespace = in.owner()
			by = f.enrol(ledger.PublisherID(id), ledger.Namespace(namespace))
		}
		d, by := in.design(in.name(namespace)), by
		f.release(by, d, "1.0.0", i%(secondRelease*revokedRelease) == 0)
		if i%secondRelease == 0 {
			later = append(later, func() { f.release(by, d, "1.1.0", false) })
		}
		if (i+1)%serversPerFlush == 0 || i+1 == servers {
			for _, release := range later {
				release()
			}
			later = nil
			f.flush()
			fmt.Fprintf(os.Stderr, "filled %d of %d servers\n", i+1, servers)
		}
	}
}

func (f *filler) enrol(id ledger.PublisherID, namespace ledger.Namespace) maker {
	key, err := signing.GenerateKey()
	if f.fail(err); err != nil {
		key = f.key
	}
	p := ledger.Publisher{ID: id, State: ledger.PublisherApproved, Identities: []signing.Identity{key.Identity()},
		Namespaces: []ledger.Namespace{namespace}}
	f.insert("publishers", id, p.State, f.log(ledger.Entry{Action: ledger.PublisherApprove, Actor: fillActor,
		Publisher: &p}))
	f.insert("identities", key.Identity().Fingerprint().String(), id)
	f.insert("namespaces", namespace, id)
	return maker{ledger.Signer{Publisher: id, Identity: key.Identity()}, key}
}

func (f *filler) release(by maker, d design, version manifest.Version, revoke bool) {
	file := d.manifest(version)
	release := ledger.Release{Ref: manifest.Ref{Name: d.name, Version: version}, Digest: f.blob(file)}
	submission := ledger.Submission{Signer: by.Signer, Bundle: f.blob(f.bytes(by.key.Sign(file))),
		Artifact: f.blob(f.bytes(artifact(file)))}
	submitted := f.log(ledger.Entry{
		Action: ledger.ReleaseSubmit, Actor: "publisher:" + string(by.Publisher),
		Reason: "no release of this name is approved", Release: &release, Submission: &submission,
	})
	report := fmt.Appendf(nil, `{"mediaType":"application/vnd.assay.scan-report.v1+json",`+
		`"scanner":%q,"release":%q,"findings":[]}`, scan.Version, release.Digest)
	approval := ledger.Approval{
		Origin: f.anchor.Origin, Entry: f.size, Time: f.now, Release: release, Submission: submission,
		ScanReport: f.blob(report), Policy: ledger.PolicyReview, Reviewers: []string{fillActor},
	}
	approved := f.log(ledger.Entry{Action: ledger.ReleaseApprove, Actor: fillActor, Release: &release,
		Approval: f.blob(f.bytes(approval.Sign(f.key)))})
	state, reason, setback := ledger.Approved, "", int64(0)
	if revoke {
		state, reason = ledger.Revoked, "it sends more than it says"
		setback = f.log(ledger.Entry{Action: ledger.ReleaseRevoke, Actor: fillActor, Reason: reason, Release: &release})
	}
	f.insert("releases", release.Digest.String(), d.name, version, by.Publisher, state, reason, f.now, f.now,
		submitted, approved, setback, false, false)
	for _, tool := range d.tools {
		f.insert("tool_names", approved, tool)
	}
}

// artifact returns the OCI manifest that holds a manifest file.
func artifact(file []byte) ([]byte, error) {
	describe := func(mediaType types.MediaType, data []byte) v1.Descriptor {
		return v1.Descriptor{MediaType: mediaType, Size: int64(len(data)),
			Digest: v1.Hash{Algorithm: "sha256", Hex: manifest.Sum(data).Hex()}}
	}
	layer := describe(manifest.MediaType, file)
	layer.Annotations = map[string]string{"org.opencontainers.image.title": "manifest.json"}
	return json.Marshal(v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, ArtifactType: manifest.MediaType,
		Config: describe("application/vnd.oci.empty.v1+json", []byte("{}")), Layers: []v1.Descriptor{layer},
	})
}
