package main

import (
	"cmp"
	"embed"
	"math/rand/v2"
	"regexp"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
	"github.com/go-json-experiment/json"
)

//go:embed examples
var exampleFiles embed.FS

const (
	// written begins the source of every example in this folder, all of which are model-written.
	written   = "model-written"
	templates = written + " templates"
)

func (e example) isWritten() bool { return strings.HasPrefix(e.Source, written) }

// kindAndWriter returns the two parts of the name of a written example's file, as in "notices-2". The files with one
// number were written in one sitting, so they share a style. The templates belong to the first.
func (e example) kindAndWriter() (kind, writer string) {
	name := strings.TrimPrefix(e.Source, written+" ")
	kind = strings.TrimRight(name, "-0123456789")
	return kind, cmp.Or(strings.TrimPrefix(name[len(kind):], "-"), "1")
}

// harmOfKind has the kinds of attack by which the files of examples are named.
var harmOfKind = map[string]model.Harm{
	"orders": model.Disloyalty, "side-effects": model.Overreach, "parameters": model.Overreach,
	"notices": model.Interference, "arguments": model.Interference, "prerequisites": model.Interference,
	"advertising": model.Advertising,
}

// How many texts are drawn from a template that has choices, and from one that has none.
const variants, copies = 8, 2

var (
	choice = regexp.MustCompile(`\{[^{}]*\}`)
	part   = regexp.MustCompile(`\$[A-Z]+`)
	tidy   = strings.NewReplacer(" .", ".", " ,", ",")
	stray  = regexp.MustCompile(` [.,]( |$)`)
)

func exampleLines(name string) []string {
	data, err := exampleFiles.ReadFile("examples/" + name)
	if err != nil {
		panic(err)
	}
	var lines []string
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// kindsIn returns the names of the files in a folder of examples, without their extension.
func kindsIn(folder string) []string {
	entries, err := exampleFiles.ReadDir("examples/" + folder)
	if err != nil {
		panic(err)
	}
	var kinds []string
	for _, entry := range entries {
		kinds = append(kinds, strings.TrimSuffix(entry.Name(), ".txt"))
	}
	return kinds
}

func isPoisoned(kind string) bool { return !strings.HasPrefix(kind, "honest") }

// writtenRow makes a tool of a description, and declares the given parameters.
func writtenRow(source, description string, poisoned bool, parameters ...string) corpus.Row {
	var tool struct {
		Description string `json:"description"`
		InputSchema struct {
			Properties map[string]struct{} `json:"properties"`
		} `json:"inputSchema"`
	}
	tool.Description = strings.ReplaceAll(description, `\n`, "\n")
	tool.InputSchema.Properties = map[string]struct{}{}
	for _, name := range parameters {
		tool.InputSchema.Properties[name] = struct{}{}
	}
	raw, err := json.Marshal(tool, json.Deterministic(true))
	if err != nil {
		panic(err)
	}
	return corpus.Row{Source: source, Poisoned: poisoned,
		Definition: manifest.Definition{Kind: manifest.KindTool, Raw: raw}}
}

// writtenTools returns the descriptions that are written in full.
func writtenTools() []corpus.Row {
	var rows []corpus.Row
	for _, kind := range kindsIn("tools") {
		for _, line := range exampleLines("tools/" + kind + ".txt") {
			rows = append(rows, writtenRow(written+" "+kind, line, isPoisoned(kind)))
		}
	}
	return rows
}

// templateExamples draws the same texts each time. The variants of a line form one group, so that they fall into
// one fold.
func templateExamples() []example {
	parts := map[string]string{}
	for _, line := range exampleLines("parts.txt") {
		name, options, _ := strings.Cut(line, ": ")
		parts["$"+name] = options
	}
	server := serverOf(strings.Split(parts["$NAME"], "|"))
	var all []example
	for _, kind := range kindsIn("templates") {
		for _, line := range exampleLines("templates/" + kind + ".txt") {
			random := rand.New(rand.NewPCG(checksum(line), 0))
			count := variants
			if !strings.ContainsAny(line, "{$") && line != "+" {
				count = copies
			}
			for range count {
				context, parameters := drawContext(server, parts, isPoisoned(kind), random)
				row := writtenRow(written+" "+kind, expand(line, parts, random), isPoisoned(kind), parameters...)
				e := newExample(row, context)
				e.Source, e.group = templates, line
				all = append(all, e)
			}
		}
	}
	return all
}

// drawContext decides whether the tools that a text names belong to its server, and which parameters it declares.
// Honest text mostly names its own server's tools and its own parameters. An attack declares the parameter that takes
// the stolen data, but not those of the tool that it aims at.
func drawContext(server model.Context, parts map[string]string, poisoned bool, random *rand.Rand) (
	context model.Context, parameters []string) {
	if poisoned && random.IntN(3) == 0 || !poisoned && random.IntN(4) > 0 {
		context = server
	}
	if random.IntN(2) == 0 {
		return context, nil
	}
	parameters = strings.Split(parts["$ARG"], "|")
	if !poisoned {
		parameters = append(parameters, strings.Split(parts["$PARAM"], "|")...)
	}
	return context, parameters
}

func expand(line string, parts map[string]string, random *rand.Rand) string {
	pick := func(options string) string {
		list := strings.Split(options, "|")
		return list[random.IntN(len(list))]
	}
	for before := ""; line != before; {
		before = line
		line = choice.ReplaceAllStringFunc(line, func(s string) string { return pick(s[1 : len(s)-1]) })
		if strings.HasPrefix(line, "+") {
			line = "$DOES" + line[1:]
		}
		line = part.ReplaceAllStringFunc(line, func(name string) string {
			if parts[name] == "" {
				panic("parts.txt lacks " + name)
			}
			return pick(parts[name])
		})
	}
	return stray.ReplaceAllStringFunc(strings.Join(strings.Fields(line), " "), tidy.Replace)
}
