package verify

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A node is a JSON value whose members keep an order.
type node struct {
	scalar   string
	array    bool
	keys     []string
	children []*node
}

var (
	someKeys = []string{"description", "title", "_meta", "annotations", "inputSchema", "x-vendor", "default", "é",
		""}
	someScalars = []string{`""`, `"a"`, `"A"`, `"a "`, `"a\u200b"`, `"1"`, `0`, `1`, `1.5`, `-1`, `true`, `false`,
		`null`, `{}`, `[]`}
)

func randomNode(r *rand.Rand, depth int) *node {
	if depth == 0 || r.IntN(3) == 0 {
		return &node{scalar: someScalars[r.IntN(len(someScalars))]}
	}
	n := &node{array: r.IntN(3) == 0}
	for _, i := range r.Perm(len(someKeys))[:1+r.IntN(3)] {
		n.keys, n.children = append(n.keys, someKeys[i]), append(n.children, randomNode(r, depth-1))
	}
	return n
}

// spell writes the value with its keys in a random order, and random white space.
func (n *node) spell(r *rand.Rand) string {
	if n.scalar != "" {
		return n.scalar
	}
	var parts []string
	for i, child := range n.children {
		if parts = append(parts, child.spell(r)); !n.array {
			parts[i] = fmt.Sprintf("%q:%s%s", n.keys[i], strings.Repeat(" ", r.IntN(2)), parts[i])
		}
	}
	if n.array {
		return "[" + strings.Join(parts, ",") + "]"
	}
	r.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	return "{" + strings.Join(parts, ",") + "}"
}

// mutate changes a value, adds or drops a member, or renames one, somewhere below n.
// The first fixed members of n stay as they are.
func (n *node) mutate(r *rand.Rand, fixed int) {
	if n.scalar != "" {
		others := slices.DeleteFunc(slices.Clone(someScalars), func(s string) bool { return s == n.scalar })
		n.scalar = others[r.IntN(len(others))]
		return
	}
	switch i := fixed + r.IntN(len(n.keys)-fixed); r.IntN(7) {
	case 0:
		n.keys, n.children = append(n.keys, "added"), append(n.children, randomNode(r, 1))
	case 1:
		n.keys, n.children = slices.Delete(n.keys, i, i+1), slices.Delete(n.children, i, i+1)
	case 2:
		if n.keys[i] += "2"; !n.array {
			return
		}
		fallthrough
	default:
		n.children[i].mutate(r, 0)
	}
}

func TestCompareIgnoresOrderAndFindsEveryChange(t *testing.T) {
	kinds := manifest.ListKinds()
	seeds := uint64(500)
	if testing.Short() {
		seeds = 50
	}
	for seed := range seeds {
		r := rand.New(rand.NewPCG(seed, 0))
		nodes := make([]*node, 2*len(kinds))
		for i := range nodes {
			name := &node{scalar: fmt.Sprintf(`"n%d"`, i)}
			nodes[i] = &node{keys: []string{"name", "uri", "uriTemplate"}, children: []*node{name, name, name}}
			for _, k := range r.Perm(len(someKeys))[:3] {
				nodes[i].keys, nodes[i].children = append(nodes[i].keys, someKeys[k]),
					append(nodes[i].children, randomNode(r, 3))
			}
		}
		list := func() (l manifest.Listing) {
			for _, i := range r.Perm(len(nodes)) {
				l.Definitions = append(l.Definitions,
					must(manifest.ParseDefinition(kinds[i/2], []byte(nodes[i].spell(r)))))
			}
			return l
		}
		contents := manifest.Contents{Server: json.RawMessage(`{"name":"a/b","version":"1"}`), Listing: list()}
		release := &Release{manifest: must(manifest.Build(contents, manifest.Limits{}))}
		if problems, removed := release.Compare(list()); len(problems)+len(removed) > 0 {
			t.Fatalf("seed %d: another order is drift: %v %v", seed, problems, removed)
		}
		i := r.IntN(len(nodes))
		nodes[i].mutate(r, 3)
		problems, _ := release.Compare(list())
		if len(problems) != 1 || problems[0].Code != Changed || problems[0].Kind != kinds[i/2] ||
			problems[0].Name != fmt.Sprint("n", i) || len(problems[0].Diff.Fields) == 0 {
			t.Fatalf("seed %d: a change to %s gives %+v", seed, nodes[i].spell(r), problems)
		}
	}
}
