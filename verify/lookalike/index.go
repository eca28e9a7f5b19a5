package lookalike

import (
	"strings"
	"sync"
)

// An Index holds the names that new ones are checked against. The zero value is empty. It is safe for
// concurrent use, and adding a name twice changes nothing.
type Index struct {
	mu       sync.RWMutex
	spaces   []space
	outlines chains            // the spaces, by their outline
	servers  map[server]string // the names, as they were added
	counts   map[string]int    // of servers, by domain
	products lexicon           // held by spaces
	owners   lexicon           // held by spaces

	protected []brand
	brands    lexicon // held by protected
}

// A space is a known namespace.
type space struct {
	namespace
	// name stands for it in a match: the first, in sorted order, of all that was added in it.
	name string
}

type server struct{ space, product uint32 }

// Add records a server name of the catalog, NAMESPACE/PRODUCT.
func (x *Index) Add(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.addServer(name)
}

// AddNamespace records a namespace that a publisher holds, with or without servers.
func (x *Index) AddNamespace(ns string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.addSpace(parseNamespace(ns), ns)
}

// Check returns the known names that name resembles: lookalikes first, then by distance and name, and
// at most 20. It takes any string, and never returns nil. Names in one namespace do not match each other.
func (x *Index) Check(name string) []Match {
	return x.check(name, (*lexicon).candidates)
}

// CheckNamespace is [Index.Check] for a namespace that someone asks to hold. It is compared with the
// other namespaces, and with every protected name: asking for a protected namespace is a [Lookalike].
func (x *Index) CheckNamespace(ns string) []Match {
	return x.checkNamespace(ns, (*lexicon).candidates)
}

func (x *Index) addServer(name string) {
	if x.servers == nil {
		x.servers, x.counts = map[server]string{}, map[string]int{}
	}
	ns, product := splitName(name)
	s := server{x.addSpace(ns, name), x.products.intern(product)}
	known, ok := x.servers[s]
	if !ok {
		x.products.holders.add(s.product, s.space)
		x.counts[ns.domain]++
	}
	// Of two ways to write one name, replicas show the same whichever they saw first.
	if !ok || name < known {
		x.servers[s] = name
	}
}

func (x *Index) addSpace(ns namespace, name string) uint32 {
	if id, ok := x.spaceID(ns); ok {
		x.spaces[id].name = min(x.spaces[id].name, name)
		return id
	}
	id := uint32(len(x.spaces))
	x.spaces = append(x.spaces, space{ns, name})
	x.outlines.add(uint32(ns.outline()), id)
	if ns.text != "" {
		x.owners.holders.add(x.owners.intern(ns.owner()), id)
	}
	return id
}

func (x *Index) spaceID(ns namespace) (id uint32, ok bool) {
	for id := range x.outlines.under(uint32(ns.outline())) {
		if x.spaces[id].text == ns.text {
			return id, true
		}
	}
	return 0, false
}

// CheckWeighed is [Index.Check], and with namespace [Index.CheckNamespace] too, for a caller who knows
// that some names count for less. For each known name, most returns the highest level that a match may
// have, or "" for none. That happens before the answer is cut, so such names cannot crowd out others.
func (x *Index) CheckWeighed(name string, namespace bool, most func(known string) Level) []Match {
	hits := x.nameHits(name, (*lexicon).candidates)
	if ns, _, found := strings.Cut(name, "/"); found && namespace {
		hits = append(hits, x.namespaceHits(ns, (*lexicon).candidates)...)
	}
	var kept []hit
	for _, h := range hits {
		// "notice" sorts after "lookalike".
		if level := most(h.name); level != "" {
			h.level = max(h.level, level)
			kept = append(kept, h)
		}
	}
	return rank(kept)
}

func (x *Index) check(name string, find search) []Match { return rank(x.nameHits(name, find)) }

func (x *Index) checkNamespace(ns string, find search) []Match {
	return rank(x.namespaceHits(ns, find))
}

func (x *Index) nameHits(name string, find search) []hit {
	ns, product := splitName(name)
	c := inquiry{Index: x, find: find, ns: ns, product: newProbe(product)}
	x.mu.RLock()
	defer x.mu.RUnlock()
	c.compareProduct()
	c.productBrands()
	// Without a slash, a dotted name may as well be a namespace.
	if !strings.Contains(name, "/") && strings.Contains(name, ".") {
		c.ns = parseNamespace(name)
	}
	c.compareNamespace()
	c.namespaceBrands()
	return c.hits
}

func (x *Index) namespaceHits(ns string, find search) []hit {
	c := inquiry{Index: x, find: find, ns: parseNamespace(ns)}
	x.mu.RLock()
	defer x.mu.RUnlock()
	c.compareNamespace()
	c.namespaceBrands()
	return c.hits
}
