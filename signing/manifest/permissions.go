package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// KindPermissions is the part of a manifest that holds its [Permissions].
const KindPermissions Kind = "permissions"

// maxGrants bounds each list of a set of permissions.
const maxGrants = 200

// Permissions say what a confined server may reach. The zero value grants nothing, and a nil pointer stands for a
// server that runs unconfined. docs/sandbox.md specifies them.
type Permissions struct {
	Hosts []Host `json:"hosts,omitempty"`
	// Read and Write have only roles in a manifest. In a pin they may have paths too. Write includes reading.
	Read    []Folder `json:"read,omitempty"`
	Write   []Folder `json:"write,omitempty"`
	Secrets []Secret `json:"secrets,omitempty"`
	// Exposed names the variables whose real values the server gets.
	Exposed []string `json:"exposed,omitempty"`
}

// A Secret lets the server use the credential in a variable at one host, without holding it.
type Secret struct {
	Variable string `json:"variable"`
	Host     Host   `json:"host"`
	// Tools, if there are any, limits the use to the time when a call to one of them is open.
	Tools []string `json:"tools,omitempty"`
}

// A Folder is a role or a path.
type Folder string

// The roles. They stand for folders that differ between machines.
const (
	// Project is the folder in which the server is started.
	Project Folder = "@project"
	// Arguments are the folders that the server's arguments name.
	Arguments Folder = "@arguments"
)

// IsRole reports whether the folder is a role, and not a path.
func (f Folder) IsRole() bool { return f == Project || f == Arguments }

func (f Folder) check() error {
	if f == "" || strings.ContainsFunc(string(f), unicode.IsControl) || f[0] == '@' && !f.IsRole() {
		return fmt.Errorf("%.80q is not a folder: want a path, %s or %s", f, Project, Arguments)
	}
	return nil
}

// A Host is a name, "*." and a name, or an IP address, with or without a port.
type Host struct {
	// Name is in lower case, and has no brackets.
	Name string
	// Port is 0 for the ports of HTTPS and HTTP.
	Port uint16
}

// ParseHost accepts HOST and HOST:PORT, with an IPv6 address in brackets.
func ParseHost(text string) (Host, error) {
	bad := func(why string) (Host, error) { return Host{}, fmt.Errorf("%.80q is not a host: %s", text, why) }
	if strings.Contains(text, "/") {
		return bad("want a name such as api.example.com, without a scheme or a path")
	}
	h := Host{Name: strings.TrimSuffix(strings.ToLower(text), ".")}
	if name, port, err := net.SplitHostPort(h.Name); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return bad("the port must be a number from 1 to 65535")
		}
		h = Host{strings.TrimSuffix(name, "."), uint16(n)}
	}
	address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(h.Name, "["), "]"))
	name, wildcard := strings.CutPrefix(h.Name, "*.")
	switch address = address.Unmap(); {
	case err == nil && (address.Zone() != "" || !address.IsLoopback() && !address.IsGlobalUnicast()):
		return bad("link-local, multicast and unspecified addresses cannot be granted")
	case err == nil:
		h.Name = address.String()
	case !IsHostName(name):
		return bad("want a name in ASCII, such as api.example.com or *.example.com, or an IP address")
	case wildcard && !strings.Contains(name, "."):
		return bad("*. must be followed by a domain, as in *.example.com")
	}
	if h.IsLoopback() && h.Port == 0 {
		return bad("an address of this machine needs a port, as in 127.0.0.1:5432")
	}
	return h, nil
}

// IsHostName reports whether text is a DNS name in lower case. A name that ends in a number is not one, because
// programs would read it as an address.
func IsHostName(text string) bool {
	labels := strings.Split(text, ".")
	last := labels[len(labels)-1]
	isBad := func(label string) bool {
		return label == "" || len(label) > 63 || label[0] == '-' ||
			strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != ""
	}
	return len(text) <= 253 && !slices.ContainsFunc(labels, isBad) &&
		strings.Trim(last, "0123456789") != "" && !strings.HasPrefix(last, "0x")
}

// IsLoopback reports whether the host is this machine.
func (h Host) IsLoopback() bool {
	address, _ := netip.ParseAddr(h.Name)
	return h.Name == "localhost" || address.IsLoopback()
}

// Ports returns the ports that the host stands for.
func (h Host) Ports() []uint16 {
	if h.Port == 0 {
		return []uint16{443, 80}
	}
	return []uint16{h.Port}
}

// Covers reports whether everything that other names is also named by h.
func (h Host) Covers(other Host) bool {
	suffix, wildcard := strings.CutPrefix(h.Name, "*")
	named := h.Name == other.Name || wildcard && strings.HasSuffix(other.Name, suffix)
	return named && (h.Port == other.Port || slices.Contains(h.Ports(), other.Port))
}

func (h Host) String() string {
	text := net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port)))
	return strings.TrimSuffix(text, ":0")
}

// MarshalText returns the form that [ParseHost] reads.
func (h Host) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText is [ParseHost].
func (h *Host) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHost(string(text))
	return err
}

// Check reports whether the permissions are well formed. It accepts paths, which only a pin may have.
func (p *Permissions) Check() error {
	if p == nil {
		return nil
	}
	if max(len(p.Hosts), len(p.Read), len(p.Write), len(p.Secrets), len(p.Exposed)) > maxGrants {
		return fmt.Errorf("a list of permissions has more than the limit of %d entries", maxGrants)
	}
	var err error
	for _, h := range p.Hosts {
		_, bad := ParseHost(h.String())
		err = cmp.Or(err, bad)
	}
	for _, f := range slices.Concat(p.Read, p.Write) {
		err = cmp.Or(err, f.check())
	}
	for _, name := range p.Exposed {
		err = cmp.Or(err, checkVariable(name))
	}
	for _, s := range p.Secrets {
		err = cmp.Or(err, checkVariable(s.Variable), p.checkSecret(s))
	}
	return err
}

func (p *Permissions) checkSecret(s Secret) error {
	switch {
	case !p.Reaches(s.Host):
		return fmt.Errorf("the secret %.80q goes to %.80q, which is not among the hosts", s.Variable, s.Host)
	case slices.Contains(p.Exposed, s.Variable):
		return fmt.Errorf("%.80q is both a secret and exposed", s.Variable)
	case slices.ContainsFunc(p.Secrets, s.isLimitedBy):
		return fmt.Errorf("the secret %.80q goes to %.80q both with and without tools", s.Variable, s.Host)
	case len(s.Tools) > maxGrants || slices.Contains(s.Tools, ""):
		return fmt.Errorf("the tools of the secret %.80q must be at most %d names", s.Variable, maxGrants)
	}
	return nil
}

func checkVariable(name string) error {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	if name == "" || strings.Trim(name[:1], letters) != "" || strings.Trim(name, letters+"0123456789") != "" {
		// The text is not repeated, because it may be the credential itself.
		return errors.New("a variable in the permissions must be given by its name, such as GITHUB_TOKEN")
	}
	return nil
}

// Reaches reports whether one of the hosts covers h.
func (p *Permissions) Reaches(h Host) bool {
	return slices.ContainsFunc(p.Hosts, func(granted Host) bool { return granted.Covers(h) })
}

// IsSecret reports whether the server gets a placeholder for the variable.
func (p *Permissions) IsSecret(variable string) bool {
	return p != nil && slices.ContainsFunc(p.Secrets, func(s Secret) bool { return s.Variable == variable })
}

// Union returns what either set grants, sorted and without repeats. A variable that is a secret in either set is not
// exposed, and a secret that either set limits to some tools stays limited. The result is nil only if both sets are.
func (p *Permissions) Union(other *Permissions) *Permissions {
	if p == nil && other == nil {
		return nil
	}
	a, b := cmp.Or(p, &Permissions{}), cmp.Or(other, &Permissions{})
	u := &Permissions{
		Hosts: sortedSet(a.Hosts, b.Hosts), Read: sortedSet(a.Read, b.Read), Write: sortedSet(a.Write, b.Write),
	}
	secrets := sortedSet(a.Secrets, b.Secrets)
	u.Secrets = slices.DeleteFunc(slices.Clone(secrets), func(s Secret) bool {
		return slices.ContainsFunc(secrets, s.isLimitedBy)
	})
	u.Exposed = slices.DeleteFunc(sortedSet(a.Exposed, b.Exposed), u.IsSecret)
	return u
}

// isLimitedBy reports whether other is the same use of a credential as s, but only for some tools.
func (s Secret) isLimitedBy(other Secret) bool {
	return s.Variable == other.Variable && s.Host == other.Host && len(s.Tools) == 0 && len(other.Tools) > 0
}

func sortedSet[T any](a, b []T) []T {
	order := func(x, y T) int { return cmp.Compare(fmt.Sprintf("%q", any(x)), fmt.Sprintf("%q", any(y))) }
	all := slices.SortedFunc(slices.Values(slices.Concat(a, b)), order)
	return slices.CompactFunc(all, func(x, y T) bool { return order(x, y) == 0 })
}

// Beyond describes each thing that p grants and earlier does not. If it returns nothing, p is not wider.
func (p *Permissions) Beyond(earlier *Permissions) []string {
	switch {
	case earlier == nil:
		return nil
	case p == nil:
		return []string{unconfined}
	}
	canWrite := func(f Folder) bool { return slices.Contains(earlier.Write, f) }
	canRead := func(f Folder) bool { return canWrite(f) || slices.Contains(earlier.Read, f) }
	isExposed := func(name string) bool { return slices.Contains(earlier.Exposed, name) }
	canSend := func(s Secret) bool { return isExposed(s.Variable) || slices.ContainsFunc(earlier.Secrets, s.within) }
	added := Permissions{
		Hosts:   slices.DeleteFunc(slices.Clone(p.Hosts), earlier.Reaches),
		Read:    slices.DeleteFunc(slices.Clone(p.Read), canRead),
		Write:   slices.DeleteFunc(slices.Clone(p.Write), canWrite),
		Secrets: slices.DeleteFunc(slices.Clone(p.Secrets), canSend),
		Exposed: slices.DeleteFunc(slices.Clone(p.Exposed), isExposed),
	}
	return added.Grants()
}

func (s Secret) within(other Secret) bool {
	isNew := func(tool string) bool { return !slices.Contains(other.Tools, tool) }
	forSameTools := len(other.Tools) == 0 || len(s.Tools) > 0 && !slices.ContainsFunc(s.Tools, isNew)
	return s.Variable == other.Variable && other.Host.Covers(s.Host) && forSameTools
}

// Equal reports whether two sets have the same entries.
func (p *Permissions) Equal(other *Permissions) bool {
	return (p == nil) == (other == nil) && slices.Equal(p.Union(nil).Grants(), other.Union(nil).Grants())
}

const unconfined = "runs unconfined"

// Grants describes each entry for a person, in ASCII.
func (p *Permissions) Grants() (grants []string) {
	if p == nil {
		return nil
	}
	for _, h := range p.Hosts {
		grants = append(grants, "reaches "+h.String())
	}
	for _, f := range p.Read {
		grants = append(grants, "reads "+f.describe())
	}
	for _, f := range p.Write {
		grants = append(grants, "writes "+f.describe())
	}
	for _, s := range p.Secrets {
		text := fmt.Sprintf("uses %s at %s", s.Variable, s.Host)
		if len(s.Tools) > 0 {
			text += fmt.Sprintf(" during calls to %+q", s.Tools)
		}
		grants = append(grants, text)
	}
	for _, name := range p.Exposed {
		grants = append(grants, "holds the real value of "+name)
	}
	return grants
}

func (f Folder) describe() string {
	switch f {
	case Project:
		return "the project's folder"
	case Arguments:
		return "the folders in its arguments"
	}
	return strconv.QuoteToASCII(string(f))
}

// String describes the permissions on one line. For nil it returns "runs unconfined".
func (p *Permissions) String() string {
	switch grants := p.Grants(); {
	case p == nil:
		return unconfined
	case len(grants) == 0:
		return "confined, with no hosts, folders or credentials"
	default:
		return "confined: " + strings.Join(grants, "; ")
	}
}

// parsePermissions reads a manifest's member.
func parsePermissions(raw []byte) (*Permissions, error) {
	p := new(Permissions)
	if err := cmp.Or(strictjson.Decode(raw, p), p.Check()); err != nil {
		return nil, fmt.Errorf("permissions: %w", err)
	}
	for _, f := range slices.Concat(p.Read, p.Write) {
		if !f.IsRole() {
			return nil, fmt.Errorf("permissions: a manifest names a folder as %s or %s, and not by a path such as "+
				"%.80q; a pin can grant that", Project, Arguments, f)
		}
	}
	return p, nil
}

// encode gives equal permissions equal bytes.
func (p *Permissions) encode() ([]byte, error) { return json.Marshal(p.Union(nil)) }

// part returns the permissions in the form in which the parts of two manifests are compared and shown.
func (p *Permissions) part() (Definition, error) {
	raw, err := p.encode()
	if err != nil {
		return Definition{}, err
	}
	return newDefinition(KindPermissions, "", raw)
}
