package lookalike

// An inquiry gathers the hits for one name or namespace, under the index's read lock.
type inquiry struct {
	*Index
	find    search
	ns      namespace
	product *probe // nil at enrolment
	hits    []hit
}

func (c *inquiry) enrolling() bool { return c.product == nil }

// compareProduct compares the product with the products of other namespaces, and with their owners.
func (c *inquiry) compareProduct() {
	p := c.product
	for id, like := range c.products.like(p, c.find) {
		known := &c.products.terms[id]
		if known.size == 0 {
			continue
		}
		for holder := range c.products.holders.under(id) {
			other, like := &c.spaces[holder], like
			// Names without a namespace have no owner in common, so only the name itself is left out.
			if other.text == c.ns.text && (c.ns.text != "" || known.text == p.text) {
				continue
			}
			// Neighbours under one domain may be a host's tenants, so only editions are let pass there.
			if c.ns.kin(other.namespace) || like.technique == Affix && c.ns.text != "" && c.ns.domain == other.domain {
				like.level = Notice
			}
			c.hits = append(c.hits, hit{like, c.servers[server{holder, id}], "product", p.text, known.text})
		}
	}
	if p.size == 0 {
		return
	}
	// Many honestly name a server for the service that it calls, but not in disguised letters.
	for id, like := range c.owners.like(p, c.find) {
		switch like.technique {
		case Confusable:
		case SameProduct:
			like.technique = Brand
		default:
			like.level = Notice
		}
		for holder := range c.owners.holders.under(id) {
			if other := &c.spaces[holder]; other.domain != c.ns.domain {
				c.hits = append(c.hits, hit{like, other.name, "product", p.text, other.owner()})
			}
		}
	}
}

// compareNamespace compares the namespace's labels with other owners, and then the whole of it.
func (c *inquiry) compareNamespace() {
	if c.ns.text == "" {
		return
	}
	established := c.established()
	for i, label := range c.ns.labels() {
		for id, like := range c.owners.like(newProbe(label), c.find) {
			known := &c.owners.terms[id]
			like = like.asLabel()
			if label == known.text {
				like = likeness{Lookalike, OtherRoot, 0}
			}
			for holder := range c.owners.holders.under(id) {
				switch other := &c.spaces[holder]; {
				case other.domain != c.ns.domain && known.size > 0:
					// A label below the owner's is new, however well the owner is known.
					c.namespaceHit(hit{like, "", "namespace label", label, known.text}, holder, established && i == 0)
				case other.domain == c.ns.domain && other.text != c.ns.text && c.enrolling():
					c.hits = append(c.hits, hit{likeness{Notice, SameOwner, 0}, other.name, "namespace", c.ns.text, other.text})
				}
			}
		}
	}
	outline := c.ns.outline()
	for holder := range c.outlines.under(uint32(outline)) {
		if other := &c.spaces[holder]; other.text != c.ns.text && other.outline() == outline {
			if like := compare(newProbe(c.ns.text), &newProbe(other.text).term); like.level != "" {
				c.namespaceHit(hit{like, "", "namespace", c.ns.text, other.text}, holder, established)
			}
		}
	}
}

// established reports whether the owner has a server in the catalog besides the one being checked.
func (c *inquiry) established() bool {
	if c.enrolling() {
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

// namespaceHit records a likeness to another namespace once, so that a large one does not crowd out
// the other matches.
//
// Likeness runs both ways, so one imitator in the catalog would hold every release of its victim.
// An established owner was judged with its first server, and gets a notice, unless its letters are
// disguised or it takes a product from the namespace that it resembles.
func (c *inquiry) namespaceHit(h hit, holder uint32, established bool) {
	var copied bool
	if h.name, copied = c.sameProductIn(holder); !copied {
		h.name = c.spaces[holder].name
	}
	if established && !copied && h.technique != Confusable {
		h.level = Notice
	}
	c.hits = append(c.hits, h)
}

func (c *inquiry) sameProductIn(holder uint32) (name string, ok bool) {
	if c.enrolling() {
		return "", false
	}
	id, ok := c.products.lookup(c.product)
	if ok {
		name, ok = c.servers[server{holder, id}]
	}
	return name, ok
}
