package allowfile

import (
	"bytes"
	"cmp"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/diff"
)

// Format writes a file that [Parse] reads back as the same allowlist.
func Format(list model.Allowlist) ([]byte, error) {
	f := file{Publishers: []publisher{}}
	keys := func(identities []signing.Identity) (signers []signer) {
		for _, identity := range identities {
			signers = append(signers, signerOf(identity))
		}
		return signers
	}
	for _, d := range list.Publishers {
		p := publisher{
			ID: string(d.ID), Keys: keys(d.Identities), Retired: keys(d.Retired), Leaked: keys(d.Leaked), Maintainers: d.Maintainers,
			Curator: d.Curator, PackageUpdates: d.PackageUpdates, Blocked: d.State == ledger.PublisherBlocked,
		}
		for _, namespace := range d.Namespaces {
			p.Namespaces = append(p.Namespaces, string(namespace))
		}
		f.Publishers = append(f.Publishers, p)
	}
	for _, s := range f.sections() {
		for _, rule := range list.Rules {
			if rule.Kind == s.kind {
				// The file goes to a terminal, and applying it again does not rewrite a reason.
				*s.entries = append(*s.entries, entry{rule.Name, string(rule.Publisher), diff.Visible(rule.Reason)})
			}
		}
	}
	var out bytes.Buffer
	enc := yaml.NewEncoder(&out)
	enc.SetIndent(2)
	err := cmp.Or(enc.Encode(f), enc.Close())
	return out.Bytes(), err
}
