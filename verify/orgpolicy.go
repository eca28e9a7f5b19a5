package verify

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

// MaxOrgPolicyBytes limits the size of an organisation's policy.
const MaxOrgPolicyBytes = 256 << 10

const maxApprovers = 100

// An OrgPolicy is an organisation's policy, which docs/organisation.md describes. It never changes, and its zero value
// requires nothing.
type OrgPolicy struct {
	// Origin is the registry whose status names the policy. It is empty for a policy that was only parsed.
	Origin ledger.Origin
	// Text is the file as UTF-8, and Digest is its SHA-256.
	Text   string
	Digest manifest.Digest

	// CheckIn makes machines report to the registry.
	CheckIn bool
	// SelfService lets a signed launch run without "assay allow", and lets a guard pin an approved server.
	SelfService bool
	// Trust has the most lenient trust settings that a user may choose.
	Trust     Trust
	Review    ReviewSettings
	Collector CollectorAddress
	// Calls and Access may be nil. Package policy compiles them, so that this package does not need CEL.
	Calls, Access *yaml.Node
}

// ReviewSettings are the least that every replica of a registry requires of a release.
type ReviewSettings struct {
	Approvers  int
	Everything bool
	// MinPackageAge is how long changed code must wait before it can pass without a person.
	MinPackageAge Age
}

// A CollectorAddress says where guards send their events. The zero value names no collector.
type CollectorAddress struct{ URL, Format string }

// Covers reports whether the organisation is told about a pin. That is so for the pins of its own registry, and for
// unsigned pins. The policy's restrictions apply to all pins.
func (p *OrgPolicy) Covers(pin lock.Pin) bool { return pin.Signer == nil || pin.Registry == p.Origin }

// ParseOrgPolicy reads a policy, except for the rules in Calls and Access. Errors include the line number.
func ParseOrgPolicy(data []byte) (*OrgPolicy, error) {
	text := strictjson.Text(data)
	if len(text) > MaxOrgPolicyBytes {
		return nil, fmt.Errorf("the policy is larger than the limit of %d bytes", MaxOrgPolicyBytes)
	}
	root, err := yamlfile.Parse(text, `indent with plain spaces, quote a name that starts with *, and write a `+
		`condition with ! or : on the lines below "when: |"`)
	if err != nil {
		return nil, err
	}
	keys := []string{"calls", "access", "trust", "review", "collector", "checkIn", "selfService"}
	top, err := yamlfile.Members(root, "key", keys)
	if err != nil {
		return nil, err
	}
	if len(top) == 0 {
		// An empty file is more likely to be truncated than meant to lift everything.
		return nil, errors.New(`line 1: the policy is empty; write "checkIn: false" if that is meant`)
	}
	for _, key := range keys {
		if n := top[key]; n != nil && yamlfile.IsNull(n) {
			return nil, yamlfile.Errorf(n, "%s is empty; indent its lines, or remove it", key)
		}
	}
	p := &OrgPolicy{Text: string(text), Digest: manifest.Sum(text), Calls: top["calls"], Access: top["access"]}
	err = cmp.Or(
		parseSwitch(top["checkIn"], &p.CheckIn), parseSwitch(top["selfService"], &p.SelfService),
		p.Trust.parseMinimum(top["trust"]), p.Review.parse(top["review"]), p.Collector.parse(top["collector"]))
	if err != nil {
		return nil, err
	}
	return p, nil
}

func parseSwitch(node *yaml.Node, into *bool) error {
	if node != nil && (node.ShortTag() != "!!bool" || node.Decode(into) != nil) {
		return yamlfile.Errorf(node, "want true or false")
	}
	return nil
}

// minimumTrustKeys returns the members of a trust file that a policy can set. A registry cannot choose whom a machine
// trusts, so the Sigstore instance, the gateway and all lists are left out.
func minimumTrustKeys() (keys []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Trust]()) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key != "" && key != "sigstore" && key != "gateway" && field.Type.Kind() != reflect.Slice {
			keys = append(keys, key)
		}
	}
	return keys
}

// parseMinimum reads each value as the trust file would, so that both accept the same values.
func (t *Trust) parseMinimum(node *yaml.Node) error {
	keys := minimumTrustKeys()
	members, err := yamlfile.Members(node, "key", keys)
	if err != nil {
		return err
	}
	for _, key := range keys {
		n := members[key]
		if n == nil {
			continue
		}
		value := mcp.Quote(n.Value)
		if on := false; parseSwitch(n, &on) == nil {
			value = strconv.AppendBool(nil, on)
		}
		err := json.Unmarshal(mcp.With(nil, value, key), t)
		if bad, ok := errors.AsType[*json.SemanticError](err); ok && bad.Err != nil {
			return yamlfile.Errorf(n, "%s: %v", key, bad.Err)
		} else if err != nil {
			return yamlfile.Errorf(n, "%s cannot be %.40q; it takes what a trust file takes", key, n.Value)
		}
	}
	return nil
}

func (s *ReviewSettings) parse(node *yaml.Node) error {
	members, err := yamlfile.Members(node, "key", []string{"approvers", "everything", "min_package_age"})
	if err != nil {
		return err
	}
	if n := members["approvers"]; n != nil {
		if s.Approvers, err = strconv.Atoi(n.Value); err != nil || s.Approvers < 1 || s.Approvers > maxApprovers {
			return yamlfile.Errorf(n, "approvers must be a whole number from 1 to %d", maxApprovers)
		}
	}
	if n := members["min_package_age"]; n != nil {
		if err := s.MinPackageAge.UnmarshalText([]byte(n.Value)); err != nil {
			return yamlfile.Errorf(n, "min_package_age: %v", err)
		}
	}
	return parseSwitch(members["everything"], &s.Everything)
}

func (c *CollectorAddress) parse(node *yaml.Node) error {
	members, err := yamlfile.Members(node, "key", []string{"url", "format"})
	if node == nil || err != nil {
		return err
	}
	n := members["url"]
	if n == nil {
		return yamlfile.Errorf(node, "the collector needs a url")
	}
	// Whoever can read the ledger can read this address, and an entry cannot be taken back.
	u, err := url.Parse(n.Value)
	if err != nil || u.Hostname() == "" || !outbound.IsConfidential(u) || u.User != nil || u.RawQuery != "" {
		return yamlfile.Errorf(n, "the collector's url must use https, unless it is a loopback address, "+
			"and may have neither credentials nor a query")
	}
	c.URL = n.Value
	if n := members["format"]; n != nil {
		c.Format, err = yamlfile.Choice(n, "format", "otlp", "jsonl")
	}
	return err
}
