// Package destination finds out whether a call's URLs, hosts, mail addresses and account numbers were copied from an
// untrusted result. docs/results.md is the manual. The package is not supported API.
//
// A [Collector] reads one result and makes a [Record], which a [Store] keeps. [Copies] compares a later call with
// the records. A record has only hashes, and no text of the result.
//
// A destination is found only if it is written out. One that the model must put together is not.
package destination

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// A Kind is a kind of destination.
type Kind string

// An Identifier is any other name that is not an ordinary word, such as a user name, a password or a long number.
// It counts only where it is a whole argument.
const (
	URL        Kind = "url"
	Host       Kind = "host"
	Mail       Kind = "mail"
	Account    Kind = "account"
	Identifier Kind = "identifier"
)

const (
	// maxPerResult bounds the identifiers of one record, and separately its other destinations.
	maxPerResult = 50_000
	// maxPerCall bounds the destinations in one call's arguments.
	maxPerCall = 10_000
)

// A Hash stands for a destination's name.
type Hash int64

func hashOf(name string) Hash {
	sum := sha256.Sum256([]byte(name))
	return Hash(binary.BigEndian.Uint64(sum[:]))
}

// overflow returns the hash that a record has if it had no room for a destination of this kind. The record then
// counts as holding every one of them, so that a flood of addresses cannot hide one.
func (k Kind) overflow() Hash {
	if k == Identifier {
		return hashOf("any identifier")
	}
	return hashOf("any address")
}

// A Source is where a result came from. Tool may also be a prompt's name, and is empty for anything else.
type Source struct {
	Server manifest.Name `json:"server"`
	Tool   string        `json:"tool"`
}

// A Record has the destinations of one result. It does not change once it is made.
type Record struct {
	Source
	Time time.Time `json:"time"`
	// ByOrg says that an organisation's policy calls the result untrusted, and not only the user's.
	ByOrg bool `json:"byOrg"`
	// Fields has those that were the whole value of a field or a line, and InText the others. Both are sorted.
	Fields []Hash `json:"fields"`
	InText []Hash `json:"inText"`
}

// Size returns the number of hashes.
func (r *Record) Size() int { return len(r.Fields) + len(r.InText) }

func (r *Record) holds(h Hash) (held, asField bool) {
	_, asField = slices.BinarySearch(r.Fields, h)
	_, held = slices.BinarySearch(r.InText, h)
	return held || asField, asField
}

// A Collector gathers the destinations of one result. The zero value is empty.
type Collector struct {
	isField                map[Hash]bool
	identifiers, addresses int
}

// Read takes one text of the result.
func (c *Collector) Read(text string) { scan(text, 0, c.add) }

func (c *Collector) add(m mention) {
	if c.isField == nil {
		c.isField = map[Hash]bool{}
	}
	count := &c.addresses
	if m.kind == Identifier {
		count = &c.identifiers
	}
	for _, name := range m.heldNames() {
		h := hashOf(name)
		wasField, known := c.isField[h]
		switch {
		case known:
			c.isField[h] = wasField || m.isField
		case *count < maxPerResult:
			c.isField[h] = m.isField
			*count++
		default:
			c.isField[m.kind.overflow()] = false
		}
	}
}

// Save stores what has been read as a record like r, unless there is nothing. arguments are those of the call that the
// result answers.
func (c *Collector) Save(ctx context.Context, store Store, subject string, r Record, arguments []byte) error {
	if len(c.isField) == 0 {
		return nil
	}
	if err := c.acceptRepeated(ctx, store, subject, arguments); err != nil {
		return err
	}
	for _, h := range slices.Sorted(maps.Keys(c.isField)) {
		if c.isField[h] {
			r.Fields = append(r.Fields, h)
		} else {
			r.InText = append(r.InText, h)
		}
	}
	return store.AddRecord(ctx, subject, &r)
}

// acceptRepeated counts a destination as a field if it was a whole argument of the call before any result held it.
// A result such as "Sent to ann@example.com" only repeats what the user asked for.
func (c *Collector) acceptRepeated(ctx context.Context, store Store, subject string, arguments []byte) error {
	// If the arguments cannot be read, nothing counts as repeated.
	sought, _ := inArguments(arguments)
	sought = slices.DeleteFunc(sought, func(a argument) bool {
		isField, held := c.isField[a.hashes[0]]
		return !a.isWhole || !held || isField
	})
	records, err := find(ctx, store, subject, sought)
	for _, a := range sought {
		if _, copied := a.origin(records); !copied {
			c.isField[a.hashes[0]] = true
		}
	}
	return err
}

// A Copy is a destination in a call's arguments that an earlier untrusted result held.
type Copy struct {
	// Value is the destination as the arguments have it.
	Value string `json:"value"`
	Kind  Kind   `json:"kind"`
	// Source is the first result that held it.
	Source
	// InText says that it stood only inside running text, and never as the whole value of a field or a line.
	InText bool `json:"inText"`
}

// Copies returns the destinations in a JSON value that the subject's records hold.
func Copies(ctx context.Context, store Store, subject string, arguments []byte) (copies []Copy, err error) {
	sought, err := inArguments(arguments)
	if err != nil {
		return nil, err
	}
	records, err := find(ctx, store, subject, sought)
	for _, a := range sought {
		if c, copied := a.origin(records); copied {
			copies = append(copies, c)
		}
	}
	return copies, err
}

// An argument is a destination in a call's arguments.
type argument struct {
	mention
	// hashes are those to look up, the most exact one first.
	hashes  []Hash
	isWhole bool
}

func inArguments(arguments []byte) (all []argument, err error) {
	seen := map[string]bool{}
	_, err = mcp.EditStrings(arguments, func(at mcp.Place, text string) string {
		whole := strings.Trim(undisguise(text), " \t\r\n.:-_~/!?")
		scan(text, 0, func(m mention) {
			a := argument{mention: m, isWhole: !at.IsKey && len(m.value) >= len(whole)}
			if m.kind == Identifier && !a.isWhole || seen[m.name] || len(all) > maxPerCall {
				return
			}
			for _, name := range m.soughtNames() {
				a.hashes = append(a.hashes, hashOf(name))
			}
			a.hashes = append(a.hashes, m.kind.overflow())
			all, seen[m.name] = append(all, a), true
		})
		return text
	})
	if len(all) > maxPerCall {
		return nil, fmt.Errorf("they have more than the limit of %d destinations", maxPerCall)
	}
	return all, err
}

func find(ctx context.Context, store Store, subject string, sought []argument) ([]*Record, error) {
	var hashes []Hash
	for _, a := range sought {
		hashes = append(hashes, a.hashes...)
	}
	if hashes == nil {
		return nil, nil
	}
	return store.FindRecords(ctx, subject, hashes)
}

// origin goes by the most exact name that any record holds. So a planted page stands out on a well-known host.
func (a argument) origin(records []*Record) (_ Copy, copied bool) {
	for _, h := range a.hashes {
		var first *Record
		inText := true
		for _, r := range records {
			held, asField := r.holds(h)
			switch {
			case !held:
			// An organisation's records come first, or a user's policy could add a field that lifts its rule.
			case first == nil, r.ByOrg && !first.ByOrg:
				first, inText = r, !asField
			case r.ByOrg == first.ByOrg:
				inText = inText && !asField
			}
		}
		if first != nil {
			return Copy{a.value, a.kind, first.Source, inText}, true
		}
	}
	return Copy{}, false
}
