// Package allowfile reads and writes a registry's allowlist as a YAML file, with [Parse] and [Format].
//
// Parse refuses unknown keys, and names the line of an error. It checks only the file, and the registry decides
// whether the list may be applied. docs/allowlist.md describes the format.
package allowfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/diff"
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

// Parse reads a file. A public key is given as a PEM block, as the base64 text inside one, or as a path that read
// opens.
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
	// An empty file would remove every entry. It is more likely the result of a failed export.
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
			id := ledger.PublisherID(strings.ToLower(e.Publisher))
			rule, err := ledger.Rule{Kind: s.kind, Name: e.Name, Publisher: id}.Normal()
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
	d.State = ledger.PublisherApproved
	d.Maintainers, d.Curator, d.PackageUpdates, d.Reason = p.Maintainers, p.Curator, p.PackageUpdates, p.Reason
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
	lists := map[*[]signing.Identity][]signer{&d.Identities: p.Keys, &d.Retired: p.Retired, &d.Leaked: p.Leaked}
	for into, signers := range lists {
		for _, s := range signers {
			identity, err := s.identity(read)
			if err != nil {
				return d, err
			}
			*into = append(*into, identity)
		}
	}
	if len(p.Keys)+len(p.Retired)+len(p.Leaked) == 0 || len(p.Namespaces) == 0 && !p.Curator && !p.Blocked {
		return d, errors.New("it needs keys and, unless it is a curator, namespaces")
	}
	return d, nil
}

// A signer is either a key, written as text, or a keyless identity, written as a mapping.
type signer struct {
	key     string
	keyless keyless
}

type keyless struct {
	Issuer     string `yaml:"issuer"`
	Subject    string `yaml:"subject,omitempty"`
	Repository string `yaml:"repository,omitempty"`
	Workflow   string `yaml:"workflow,omitempty"`
}

func (s *signer) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&s.key)
	}
	return node.Decode(&s.keyless)
}

func (s signer) MarshalYAML() (any, error) {
	if s.key != "" {
		return s.key, nil
	}
	return s.keyless, nil
}

func (s signer) identity(read func(string) ([]byte, error)) (id signing.Identity, err error) {
	if k := s.keyless; s.key == "" {
		id = signing.Identity{Issuer: k.Issuer, Subject: k.Subject, Repository: k.Repository, Workflow: k.Workflow}
		return id, id.Check()
	}
	id = signing.Identity{PublicKey: s.key}
	if id.Check() == nil {
		return id, nil
	}
	if strings.Contains(s.key, "-----BEGIN") {
		return signing.ParsePublicKey([]byte(s.key))
	}
	data, err := read(s.key)
	if err != nil {
		return id, err
	}
	if id, err = signing.ParsePublicKey(data); err != nil {
		err = fmt.Errorf("%s: %w", s.key, err)
	}
	return id, err
}

// Format writes a file that [Parse] reads back as the same allowlist.
func Format(list model.Allowlist) ([]byte, error) {
	f := file{Publishers: []publisher{}}
	keys := func(identities []signing.Identity) (signers []signer) {
		for _, id := range identities {
			signers = append(signers, signer{id.PublicKey, keyless{id.Issuer, id.Subject, id.Repository, id.Workflow}})
		}
		return signers
	}
	for _, d := range list.Publishers {
		p := publisher{
			ID: string(d.ID), Keys: keys(d.Identities), Retired: keys(d.Retired), Leaked: keys(d.Leaked),
			Maintainers: d.Maintainers,
			Curator:     d.Curator, PackageUpdates: d.PackageUpdates, Blocked: d.State == ledger.PublisherBlocked,
		}
		for _, namespace := range d.Namespaces {
			p.Namespaces = append(p.Namespaces, string(namespace))
		}
		f.Publishers = append(f.Publishers, p)
	}
	for _, s := range f.sections() {
		for _, rule := range list.Rules {
			if rule.Kind == s.kind {
				// The file may be printed to a terminal. Escaping is safe, because applying the file does not rewrite
				// a reason.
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

// mergeKey is the YAML key that includes the members of other mappings.
const mergeKey = "<<"

// checkShape explains why a node does not fit a type, in the terms of the file. The library's errors name Go types,
// and its search for repeated keys takes quadratic time.
func checkShape(node *yaml.Node, t reflect.Type) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case yamlfile.IsNull(node), t == reflect.TypeFor[signer]() && node.Kind == yaml.ScalarNode:
		return nil
	case t == reflect.TypeFor[signer]():
		return checkMembers(node, reflect.TypeFor[keyless]())
	case t.Kind() == reflect.Struct:
		return checkMembers(node, t)
	case t.Kind() == reflect.Slice && node.Kind != yaml.SequenceNode:
		return yamlfile.Errorf(node, "want a list here")
	case t.Kind() == reflect.Slice:
		for _, item := range node.Content {
			if err := checkShape(item, t.Elem()); err != nil {
				return err
			}
		}
	case node.Kind != yaml.ScalarNode, t.Kind() == reflect.Bool && node.Decode(new(bool)) != nil:
		return yamlfile.Errorf(node, "want a %s here", t.Kind())
	}
	return nil
}

func checkMembers(node *yaml.Node, t reflect.Type) error {
	var keys []string
	types := map[string]reflect.Type{}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		keys, types[key] = append(keys, key), field.Type
	}
	if slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.Value == mergeKey }) {
		keys = append(keys, mergeKey)
	}
	members, err := yamlfile.Members(node, "key", keys)
	if err != nil {
		return err
	}
	if merged := members[mergeKey]; merged != nil {
		types[mergeKey] = t
		if merged.Kind == yaml.SequenceNode {
			types[mergeKey] = reflect.SliceOf(t)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if err := checkShape(members[key], types[key]); err != nil {
			return err
		}
	}
	return nil
}
