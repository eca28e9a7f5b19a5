package registry

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
)

// An Answer is a body of the MCP Registry API, whose records are chosen but not yet read.
type Answer struct {
	catalog    *Catalog
	head, tail string
	parts      []part
	size       int
	tag        string
	// damaged says that a record is left out.
	damaged bool
}

type part struct {
	*listing
	*rendering
}

func (a *Answer) add(l *listing) error {
	r, err := a.catalog.rendering(l, a.catalog.registry.blobs.Get)
	if err == nil {
		a.parts, a.size = append(a.parts, part{l, r}), a.size+int(r.size)
	}
	return err
}

func (a *Answer) sealed() *Answer {
	var room [maxCatalogPage*recordSumBytes + 256]byte
	all := room[:0]
	for _, p := range a.parts {
		all = append(all, p.sum[:]...)
	}
	// The tail has the number of parts, so no two answers give the same bytes here.
	sum := sha256.Sum256(append(all, a.tail...))
	a.tag = base64.RawURLEncoding.EncodeToString(sum[:24])
	return a
}

// Tag is a hash of the body, and the same on every replica.
func (a *Answer) Tag() string { return a.tag }

// Size is the length of the records.
func (a *Answer) Size() int { return a.size }

// Append puts the body on the end of dst.
func (a *Answer) Append(dst []byte) (_ []byte, err error) {
	dst = append(dst, a.head...)
	for parts := a.parts; len(parts) > 0; {
		span, n := parts[0].record, 1
		for ; n < len(parts); n++ {
			both, adjacent := span.Join(parts[n].record)
			if !adjacent {
				break
			}
			span = both
		}
		if dst, err = a.catalog.records.Append(dst, span); err != nil {
			record, _, err := a.catalog.render(parts[0].listing, a.catalog.registry.blobs.Get)
			if err != nil {
				return nil, public(err)
			}
			dst, n = append(dst, record...), 1
		}
		parts = parts[n:]
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), a.tail...), nil
}

// Packed puts the compressed body in buffer's place. It calls pack, which must always be
// the same compression, only if it has not kept the result for this tag.
func (a *Answer) Packed(buffer []byte, pack func(plain []byte) []byte) ([]byte, error) {
	if packed, found := a.catalog.packed.Append(buffer[:0], a.tag); found {
		return packed, nil
	}
	plain, err := a.Append(buffer[:0])
	if err != nil {
		return nil, err
	}
	packed := pack(plain)
	a.catalog.packed.Put(a.tag, packed)
	return packed, nil
}
