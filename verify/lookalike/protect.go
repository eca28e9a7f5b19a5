package lookalike

import (
	"slices"
	"strings"
)

// A brand is a protected name.
type brand struct {
	name string
	home namespace // empty for a bare word
}

// maxRun is the most neighbouring words that are read as one brand: "hugging-face".
const maxRun = 3

// Protect records a brand that is not in the catalog: a bare word ("stripe"), a namespace
// ("com.stripe") or a full name. The word, or the namespace's owner, is then a [Lookalike] wherever it
// stands in a name from elsewhere. A namespace or a full name also counts as if it had been added.
func (x *Index) Protect(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	b, word := brand{name: name}, spelling(name)
	if strings.Contains(name, "/") {
		b.home, _ = splitName(name)
		word = b.home.owner()
		x.addServer(name)
	} else if strings.Contains(name, ".") {
		b.home = parseNamespace(name)
		word = b.home.owner()
		x.addSpace(b.home, name)
	}
	if word == "" {
		return
	}
	id := x.brands.intern(word)
	if !slices.ContainsFunc(slices.Collect(x.brands.holders.under(id)), func(i uint32) bool { return x.protected[i] == b }) {
		x.brands.holders.add(id, uint32(len(x.protected)))
		x.protected = append(x.protected, b)
	}
}

func (c *inquiry) productBrands() { c.findBrands("product", c.product.text) }

func (c *inquiry) namespaceBrands() {
	for _, label := range c.ns.labels() {
		c.findBrands("namespace label", label)
	}
}

// findBrands looks for protected names in the whole of text, and in each short run of its words.
func (c *inquiry) findBrands(part, text string) {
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

func (c *inquiry) compareBrands(part string, p *probe, whole bool) {
	for id, like := range c.brands.like(p, c.find) {
		known := &c.brands.terms[id]
		// Among all the words of a name, one is too often near a short brand: "full-stack", "slack".
		if known.size == 0 || !whole && like.technique == Edit && known.size < minFree {
			continue
		}
		like.level = Lookalike
		if like.technique == SameProduct {
			like.technique = Brand
		}
		for holder := range c.brands.holders.under(id) {
			b, like := c.protected[holder], like
			atHome := b.home.text != "" && b.home.domain == c.ns.domain
			if atHome && !c.enrolling() {
				continue
			}
			if !atHome && b.home.text != "" && part == "namespace label" && p.text == known.text {
				like.technique = OtherRoot
			}
			c.hits = append(c.hits, hit{like, b.name, part, p.text, known.text})
		}
	}
}
