package egress

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// maxNames bounds the names that one server can look up under a wildcard.
	maxNames     = 60_000
	maxQuerySize = 1500
	answerTTL    = 3600
)

// Names returns the range of the addresses that stand for names. It is reserved for tests of networks, so no real
// host has one of them.
func Names() netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 1}), 15) }

// Resolver returns the address at which the server asks for names.
func Resolver() netip.AddrPort { return netip.AddrPortFrom(Names().Addr(), 53) }

// A nameTable gives each name that the server has asked for an address. The zero value is empty.
type nameTable struct {
	// mu guards the fields below.
	mu        sync.Mutex
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
	last      netip.Addr
}

// address returns false if the table is full.
func (t *nameTable) address(name string) (netip.Addr, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.addresses == nil {
		t.addresses, t.names, t.last = map[string]netip.Addr{}, map[netip.Addr]string{}, Names().Addr()
	}
	if _, known := t.addresses[name]; !known && len(t.names) < maxNames {
		t.last = t.last.Next()
		t.addresses[name], t.names[t.last] = t.last, name
	}
	address, ok := t.addresses[name]
	return address, ok
}

// name returns the name that an address stands for, or else the address itself.
func (t *nameTable) name(address netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name, ok := t.names[address]; ok {
		return name
	}
	return address.String()
}

// ServeNames answers DNS queries until the proxy is closed. It asks no other resolver, so a query carries nothing out.
func (p *Proxy) ServeNames(conn net.PacketConn) {
	defer p.closeWithProxy(conn)()
	query := make([]byte, maxQuerySize)
	for {
		n, from, err := conn.ReadFrom(query)
		if err != nil {
			return
		}
		if answer, err := p.answer(query[:n]); err == nil {
			_, _ = conn.WriteTo(answer, from)
		}
	}
}

func (p *Proxy) answer(query []byte) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	q, err := parser.Question()
	if err != nil {
		return nil, err
	}
	m := dnsmessage.Message{Questions: []dnsmessage.Question{q}, Header: dnsmessage.Header{
		ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	address, ok := p.resolve(strings.TrimSuffix(strings.ToLower(q.Name.String()), "."))
	if !ok {
		m.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return m.Pack()
}

func (p *Proxy) resolve(name string) (netip.Addr, bool) {
	if !manifest.IsHostName(name) || name == "localhost" || strings.HasSuffix(name, ".in-addr.arpa") {
		return netip.Addr{}, false
	}
	onAnyPort := func(h manifest.Host) bool { return h.Covers(manifest.Host{Name: name, Port: h.Port}) }
	if !slices.ContainsFunc(p.hosts.Hosts, onAnyPort) {
		p.refuse(Refusal{Host: manifest.Host{Name: name}})
		return netip.Addr{}, false
	}
	return p.names.address(name)
}
