package lookalike

import (
	"slices"
	"strings"
	"sync"
)

// An Index holds the names that new ones are checked against. The zero value is empty. It is safe for
// concurrent use, and adding a name twice changes nothing.
type Index struct {
	// mu guards all other fields.
	mu       sync.RWMutex
	spaces   []knownNamespace
	byShape  multimap          // the spaces, by their namespace's shape
	servers  map[server]string // the names, as they were added
	counts   map[string]int    // the number of servers under each domain
	products lexicon           // its holders are indexes into spaces
	owners   lexicon           // its holders are indexes into spaces

	protected []brand
	brands    lexicon // its holders are indexes into protected
}

// A knownNamespace is a namespace in the index.
type knownNamespace struct {
	namespace
	// name represents the namespace in a match. It is the first name, in sorted order, that was added under it.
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
	// If a name was added in two spellings, every replica keeps the same one, whichever it saw first.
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
	x.spaces = append(x.spaces, knownNamespace{ns, name})
	x.byShape.add(uint32(ns.shape()), id)
	if ns.text != "" {
		x.owners.holders.add(x.owners.intern(ns.owner()), id)
	}
	return id
}

func (x *Index) spaceID(ns namespace) (id uint32, ok bool) {
	for id := range x.byShape.get(uint32(ns.shape())) {
		if x.spaces[id].text == ns.text {
			return id, true
		}
	}
	return 0, false
}

// CheckWithLimits is like [Index.Check], for a caller that gives some known names less weight. If namespace is set, it
// includes the matches of [Index.CheckNamespace]. maxLevel returns the highest level that a match with a known name may
// have, or "" to drop the match. It is applied before the result is truncated, so those names cannot displace others.
func (x *Index) CheckWithLimits(name string, namespace bool, maxLevel func(known string) Level) []Match {
	hits := x.nameHits(name, (*lexicon).candidates)
	if ns, _, found := strings.Cut(name, "/"); found && namespace {
		hits = append(hits, x.namespaceHits(ns, (*lexicon).candidates)...)
	}
	var kept []hit
	for _, h := range hits {
		// "notice" sorts after "lookalike".
		if level := maxLevel(h.name); level != "" {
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
	c := checker{Index: x, find: find, ns: ns, product: newProbe(product)}
	x.mu.RLock()
	defer x.mu.RUnlock()
	c.compareProduct()
	c.findBrands("product", c.product.text)
	// Without a slash, a dotted name may as well be a namespace.
	if !strings.Contains(name, "/") && strings.Contains(name, ".") {
		c.ns = parseNamespace(name)
	}
	c.compareNamespace()
	return c.hits
}

func (x *Index) namespaceHits(ns string, find search) []hit {
	c := checker{Index: x, find: find, ns: parseNamespace(ns)}
	x.mu.RLock()
	defer x.mu.RUnlock()
	c.compareNamespace()
	return c.hits
}

// A checker collects the hits for one name or namespace. The caller holds the index's read lock.
type checker struct {
	*Index
	find    search
	ns      namespace
	product *probe // nil when only a namespace is checked
	hits    []hit
}

func (c *checker) namespaceOnly() bool { return c.product == nil }

// compareProduct compares the product with the products of other namespaces, and with their owners.
func (c *checker) compareProduct() {
	p := c.product
	for id, like := range c.products.similarTerms(p, c.find) {
		known := &c.products.terms[id]
		if known.size == 0 {
			continue
		}
		for holder := range c.products.holders.get(id) {
			other, like := &c.spaces[holder], like
			// Names without a namespace have no owner in common, so only the name itself is left out.
			if other.text == c.ns.text && (c.ns.text != "" || known.text == p.text) {
				continue
			}
			// Namespaces under one domain may belong to different tenants of a host, so only a difference by an affix
			// is excused there.
			if c.ns.isRelated(other.namespace) ||
				like.technique == Affix && c.ns.text != "" && c.ns.domain == other.domain {
				like.level = Notice
			}
			c.hits = append(c.hits, hit{like, c.servers[server{holder, id}], "product", p.text, known.text})
		}
	}
	if p.size == 0 {
		return
	}
	// Honest servers are often named after the service that they call, but not with disguised letters.
	for id, like := range c.owners.similarTerms(p, c.find) {
		switch like.technique {
		case Confusable:
		case SameProduct:
			like.technique = Brand
		default:
			like.level = Notice
		}
		for holder := range c.owners.holders.get(id) {
			if other := &c.spaces[holder]; other.domain != c.ns.domain {
				c.hits = append(c.hits, hit{like, other.name, "product", p.text, other.owner()})
			}
		}
	}
}

// compareNamespace compares each label of the namespace with owners and brands, and then the whole namespace with
// others.
func (c *checker) compareNamespace() {
	if c.ns.text == "" {
		return
	}
	established := c.established()
	for i, label := range c.ns.labels() {
		c.findBrands("namespace label", label)
		for id, like := range c.owners.similarTerms(newProbe(label), c.find) {
			known := &c.owners.terms[id]
			like = like.asLabel()
			if label == known.text {
				like = similarity{Lookalike, OtherRoot, 0}
			}
			for holder := range c.owners.holders.get(id) {
				switch other := &c.spaces[holder]; {
				case other.domain != c.ns.domain && known.size > 0:
					// Only the owner's own label counts as established. A label below it is new.
					c.namespaceHit(hit{like, "", "namespace label", label, known.text}, holder, established && i == 0)
				case other.domain == c.ns.domain && other.text != c.ns.text && c.namespaceOnly():
					c.hits = append(c.hits,
						hit{similarity{Notice, SameOwner, 0}, other.name, "namespace", c.ns.text, other.text})
				}
			}
		}
	}
	shape := c.ns.shape()
	for holder := range c.byShape.get(uint32(shape)) {
		if other := &c.spaces[holder]; other.text != c.ns.text && other.shape() == shape {
			if like := compare(newProbe(c.ns.text), &newProbe(other.text).term); like.level != "" {
				c.namespaceHit(hit{like, "", "namespace", c.ns.text, other.text}, holder, established)
			}
		}
	}
}

// established reports whether the owner has a server in the catalog besides the one being checked.
func (c *checker) established() bool {
	if c.namespaceOnly() {
		return false
	}
	others := c.counts[c.ns.domain]
	if id, ok := c.spaceID(c.ns); ok {
		if _, ok := c.sameProductIn(id); ok {
			others--
		}
	}
	return others > 0
}

// namespaceHit records one hit for a similar namespace, so that a namespace with many servers cannot displace other
// matches.
//
// Similarity is symmetric, so one imitator in the catalog would put every release of its victim on hold. An established
// owner was already checked with its first server. It therefore gets only a notice, unless its letters are disguised or
// it copies a product name from the similar namespace.
func (c *checker) namespaceHit(h hit, holder uint32, established bool) {
	var copied bool
	h.name, copied = c.sameProductIn(holder)
	if !copied {
		h.name = c.spaces[holder].name
	}
	if established && !copied && h.technique != Confusable {
		h.level = Notice
	}
	c.hits = append(c.hits, h)
}

func (c *checker) sameProductIn(holder uint32) (name string, ok bool) {
	if c.namespaceOnly() {
		return "", false
	}
	id, ok := c.products.lookup(c.product)
	if ok {
		name, ok = c.servers[server{holder, id}]
	}
	return name, ok
}

// A brand is a protected name.
type brand struct {
	name      string
	namespace namespace // empty for a bare word
}

// maxRun is the largest number of adjacent words that are read as one brand, as in "hugging-face".
const maxRun = 3

// Protect records a brand that is not in the catalog: a bare word ("stripe"), a namespace ("com.stripe") or a full
// name. Any name from another owner that contains the word, or the namespace's owner label, is then a [Lookalike]. A
// namespace or a full name is also added to the index.
func (x *Index) Protect(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	b, word := brand{name: name}, lowerASCII(name)
	if strings.Contains(name, "/") {
		b.namespace, _ = splitName(name)
		word = b.namespace.owner()
		x.addServer(name)
	} else if strings.Contains(name, ".") {
		b.namespace = parseNamespace(name)
		word = b.namespace.owner()
		x.addSpace(b.namespace, name)
	}
	if word == "" {
		return
	}
	id := x.brands.intern(word)
	if !slices.ContainsFunc(slices.Collect(x.brands.holders.get(id)),
		func(i uint32) bool { return x.protected[i] == b }) {
		x.brands.holders.add(id, uint32(len(x.protected)))
		x.protected = append(x.protected, b)
	}
}

// findBrands looks for protected names in the whole of text, and in each short run of its words.
func (c *checker) findBrands(part, text string) {
	if len(c.protected) == 0 {
		return
	}
	whole := newProbe(text)
	c.compareBrands(part, whole, true)
	for from := range whole.words {
		for to := from + 1; to <= min(from+maxRun, len(whole.words)); to++ {
			if to-from < len(whole.words) {
				c.compareBrands(part+"'s part", newProbe(strings.Join(whole.words[from:to], "-")), false)
			}
		}
	}
}

func (c *checker) compareBrands(part string, p *probe, whole bool) {
	for id, like := range c.brands.similarTerms(p, c.find) {
		known := &c.brands.terms[id]
		// A single word of a name is too often one edit away from a short brand, as "stack" in "full-stack" is from
		// "slack".
		if known.size == 0 || !whole && like.technique == Edit && known.size < minSizeForAnyEdit {
			continue
		}
		like.level = Lookalike
		if like.technique == SameProduct {
			like.technique = Brand
		}
		for holder := range c.brands.holders.get(id) {
			b, like := c.protected[holder], like
			atHome := b.namespace.text != "" && b.namespace.domain == c.ns.domain
			if atHome && !c.namespaceOnly() {
				continue
			}
			if !atHome && b.namespace.text != "" && part == "namespace label" && p.text == known.text {
				like.technique = OtherRoot
			}
			c.hits = append(c.hits, hit{like, b.name, part, p.text, known.text})
		}
	}
}
