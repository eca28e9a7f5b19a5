package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

// An inventor makes up servers that vary as the public MCP registry's do: most owners have one or two,
// some products and tools recur thousands of times, and a server.json has about 750 bytes.
type inventor struct {
	*rand.Rand
	vocabulary, prose, verbs []string
	popular                  *rand.Zipf
	taken                    map[string]bool
}

func newInventor(seed uint64) *inventor {
	in := &inventor{Rand: rand.New(rand.NewPCG(1, 1)), taken: map[string]bool{}}
	for range 40_000 {
		in.vocabulary = append(in.vocabulary, in.coin(2))
	}
	// Every seed has the same vocabulary, so that a newcomer's name meets the catalog's.
	in.Rand = rand.New(rand.NewPCG(seed, 2))
	in.popular = rand.NewZipf(in.Rand, 1.05, 20, uint64(len(in.vocabulary)-1))
	in.verbs = strings.Fields("get list search create update delete read write find add remove fetch run check " +
		"export query set start stop send")
	in.prose = strings.Fields("the a of for with from by in each all its and or records items project " +
		"workspace account " +
		"page report table status name date range filter results details summary " +
		"entries messages documents latest given current matching optional")
	return in
}

func (in *inventor) pick(from ...string) string { return from[in.IntN(len(from))] }

func (in *inventor) coin(syllables int) (word string) {
	for range syllables + in.IntN(2) {
		word += in.pick("b", "c", "d", "f", "g", "h", "j", "k", "l", "l", "m", "m", "n", "n", "p", "r", "r", "s", "s",
			"t", "t", "v", "w", "z", "ch", "st", "tr", "fl") +
			in.pick("a", "a", "e", "e", "i", "i", "o", "o", "u", "y", "ai") + in.pick("", "", "", "", "", "n", "r",
			"s", "l", "x")
	}
	return word
}

func (in *inventor) word() string { return in.vocabulary[in.popular.Uint64()] }

func (in *inventor) words(least, most int, between string) string {
	words := make([]string, least+in.IntN(most-least+1))
	for i := range words {
		words[i] = in.word()
	}
	return strings.Join(words, between)
}

func (in *inventor) sentence(least, most int) string {
	text := in.pick("Returns", "Lists", "Finds", "Changes", "Describes", "Manages")
	for size := least + in.IntN(most-least); len(text) < size; {
		text += " " + in.pick(in.pick(in.prose...), in.pick(in.prose...), in.word())
	}
	return text + "."
}

// fresh calls draw until it gives something new.
func (in *inventor) fresh(draw func() string) string {
	for {
		if s := draw(); !in.taken[s] {
			in.taken[s] = true
			return s
		}
	}
}

// owner returns a new publisher's id and namespace.
func (in *inventor) owner() (id, namespace string) {
	id = in.fresh(func() string { return in.coin(2) + in.pick("", "", "", "-"+in.word(), fmt.Sprint(in.IntN(100))) })
	return id, in.pick("io.github.", "io.github.", "io.github.", "com.", "ai.") + id
}

func (in *inventor) name(namespace string) manifest.Name {
	return manifest.Name(in.fresh(func() string {
		return namespace + "/" + fmt.Sprintf(in.pick("%s", "%s-mcp", "%s-mcp", "mcp-%s", "%s-mcp-server"),
			in.words(1, 3, "-"))
	}))
}

// A design is a server, in any version.
type design struct {
	name manifest.Name
	// members are those of its server.json, and definitions those of its tools.
	members, definitions string
	tools                []string
}

func (in *inventor) design(name manifest.Name) design {
	namespace, product, _ := strings.Cut(string(name), "/")
	owner := namespace[strings.LastIndexByte(namespace, '.')+1:]
	var inputs, definitions []string
	for range in.IntN(3) + in.IntN(2)*in.IntN(2)*in.IntN(7) {
		inputs = append(inputs, fmt.Sprintf(`{"name":%q,"description":%q,"isRequired":%t,"format":"string"}`,
			strings.ToUpper(in.words(2, 3, "_")), in.sentence(20, 80), in.IntN(2) == 0))
	}
	launch := fmt.Sprintf(`"remotes":[{"type":"streamable-http","url":"https://%s.example/%s/mcp","headers":[%s]}]`,
		owner, product, strings.Join(inputs, ","))
	if in.IntN(5) < 3 {
		launch = fmt.Sprintf(`"packages":[{"registryType":%q,"identifier":"%s-%s","version":"%d.%d.%d",`+
			`"transport":{"type":"stdio"},"environmentVariables":[%s]}]`,
			in.pick("npm", "pypi"), owner, product, in.IntN(3), in.IntN(20), in.IntN(10), strings.Join(inputs, ","))
	}
	d := design{name: name, members: fmt.Sprintf(
		`"$schema":"https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json",`+
			`"description":%q,"repository":{"url":"https://git.example/%s/%s","source":"github"},`+
			`"websiteUrl":"https://%[2]s.example/docs/%[3]s",%s`,
		in.sentence(40, 88), owner, product, launch)}
	has := map[string]bool{}
	for range 1 + in.IntN(4) + in.IntN(3)*in.IntN(6) {
		if tool := in.pick(in.verbs...) + "_" + in.words(1, 2, "_"); !has[tool] {
			has[tool], d.tools = true, append(d.tools, tool)
			definitions = append(definitions, fmt.Sprintf(`{"name":%q,"description":%q,`+
				`"inputSchema":{"type":"object","properties":{%q:{"type":"string"}}}}`,
				tool, in.sentence(30, 170), in.word()))
		}
	}
	d.definitions = strings.Join(definitions, ",")
	return d
}

func (d design) manifest(version manifest.Version) []byte {
	return fmt.Appendf(nil, `{"mediaType":%q,"server":{"name":%q,"version":%q,%s},`+
		`"greetings":[{"serverInfo":{"name":%[2]q,"version":"1"},"capabilities":{"tools":{}}}],"tools":[%[5]s]}`+"\n",
		manifest.MediaType, d.name, version, d.members, d.definitions)
}
