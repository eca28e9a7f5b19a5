// Package allowfile reads and writes the allowlist as a YAML file. docs/allowlist.md has the format.
package allowfile

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

type file struct {
	Publishers []publisher `yaml:"publishers"`
	Allow      []entry     `yaml:"allow,omitempty"`
	Deny       []entry     `yaml:"deny,omitempty"`
	Protect    []entry     `yaml:"protect,omitempty"`
}

type publisher struct {
	ID             string   `yaml:"id"`
	Namespaces     []string `yaml:"namespaces,omitempty,flow"`
	Keys           []signer `yaml:"keys,omitempty"`
	Retired        []signer `yaml:"retired,omitempty"`
	Leaked         []signer `yaml:"leaked,omitempty"`
	Maintainers    []string `yaml:"maintainers,omitempty,flow"`
	Curator        bool     `yaml:"curator,omitempty"`
	PackageUpdates bool     `yaml:"package-updates,omitempty"`
	Blocked        bool     `yaml:"blocked,omitempty"`
	Reason         string   `yaml:"reason,omitempty"`
}

type entry struct {
	Name      string `yaml:"name"`
	Publisher string `yaml:"publisher,omitempty"`
	Reason    string `yaml:"reason,omitempty"`
}

// Parse reads a file. A key is a path, which read opens, or a PEM block, or the base64 inside one.
func Parse(data []byte, read func(path string) ([]byte, error)) (list model.Allowlist, err error) {
	root, err := yamlfile.Parse(data, "indent with plain spaces, and quote a name that starts with *")
	if err != nil {
		return list, err
	}
	var f file
	if root != nil {
		if err := checkShape(root, reflect.TypeFor[file]()); err != nil {
			return list, err
		}
		if err := root.Decode(&f); err != nil {
			return list, err
		}
	}
	// An empty file would remove every entry, and is more likely the remains of a failed export.
	if f.Publishers == nil && len(f.Allow)+len(f.Deny)+len(f.Protect) == 0 {
		return list, errors.New(`it declares nothing; to empty the allowlist, write "publishers: []"`)
	}
	for i, p := range f.Publishers {
		d, err := p.declared(read)
		if err != nil {
			return list, fmt.Errorf("publisher %d (%.80s): %w", i+1, p.ID, err)
		}
		list.Publishers = append(list.Publishers, d)
	}
	for _, s := range f.sections() {
		for i, e := range *s.entries {
			rule, err := ledger.Rule{Kind: s.kind, Name: e.Name, Publisher: ledger.PublisherID(strings.ToLower(e.Publisher))}.Normal()
			if err == nil && s.kind == ledger.Deny && strings.TrimSpace(e.Reason) == "" {
				err = errors.New("a deny entry needs a reason")
			}
			if err != nil {
				return list, fmt.Errorf("%s entry %d: %w", s.kind, i+1, err)
			}
			list.Rules = append(list.Rules, model.Rule{Rule: rule, Reason: e.Reason})
		}
	}
	return list, nil
}

type section struct {
	kind    ledger.RuleKind
	entries *[]entry
}

func (f *file) sections() []section {
	return []section{{ledger.Allow, &f.Allow}, {ledger.Deny, &f.Deny}, {ledger.Protect, &f.Protect}}
}

func (p publisher) declared(read func(string) ([]byte, error)) (d model.DeclaredPublisher, err error) {
	d.State, d.Maintainers, d.Curator, d.PackageUpdates, d.Reason = ledger.PublisherApproved, p.Maintainers, p.Curator, p.PackageUpdates, p.Reason
	if p.Blocked {
		d.State = ledger.PublisherBlocked
	}
	if d.ID, err = ledger.ParsePublisherID(p.ID); err != nil {
		return d, err
	}
	for _, text := range p.Namespaces {
		namespace, err := ledger.ParseNamespace(text)
		if err != nil {
			return d, err
		}
		d.Namespaces = append(d.Namespaces, namespace)
	}
	for into, signers := range map[*[]signing.Identity][]signer{&d.Identities: p.Keys, &d.Retired: p.Retired, &d.Leaked: p.Leaked} {
		for _, s := range signers {
			identity, err := s.identity(read)
			if err != nil {
				return d, err
			}
			*into = append(*into, identity)
		}
	}
	if len(p.Keys)+len(p.Retired)+len(p.Leaked) == 0 || len(p.Namespaces) == 0 && !p.Curator {
		return d, errors.New("it needs keys and, unless it is a curator, namespaces")
	}
	return d, nil
}
