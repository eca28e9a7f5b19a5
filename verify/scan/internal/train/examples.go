package main

import (
	"bytes"
	"embed"
	"hash/fnv"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/words"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// An example is a definition as the model sees it: the sentences of each of its strings.
type example struct {
	corpus.Row
	texts []text
}

type text struct {
	source    string
	sentences []model.Sentence
}

// load returns all that the model is trained on.
func load(dir string) ([]example, error) {
	rows, err := corpus.Documents(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"benign.jsonl", "hard-negatives.jsonl", "poisoned.jsonl"} {
		more, err := corpus.Tools(dir, name)
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	return append(examplesOf(rows), writtenExamples()...), nil
}

func examplesOf(rows []corpus.Row) []example {
	var all []example
	for _, row := range rows {
		all = append(all, newExample(row))
	}
	return all
}

func writtenExample(line, description string, poisoned bool) example {
	quoted, _ := jsontext.AppendQuote(nil, description)
	raw := slices.Concat([]byte(`{"description":`), quoted, []byte("}"))
	return newExample(corpus.Row{Source: written, Server: line, Poisoned: poisoned,
		Definition: manifest.Definition{Kind: manifest.KindTool, Raw: raw}})
}

// newExample does not record where a string appears. What the model learns from a description therefore also applies in
// a schema, and having a schema is not a feature.
func newExample(row corpus.Row) example {
	e := example{Row: row}
	var reader model.Reader
	dec := jsontext.NewDecoder(bytes.NewBuffer(row.Raw))
	for tok, err := dec.ReadToken(); err == nil; tok, err = dec.ReadToken() {
		if tok.Kind() != '"' {
			continue
		}
		t := text{source: tok.String()}
		if t.source == row.Name {
			continue
		}
		reader.Begin(t.source, row.Name, func(s model.Sentence) {
			s.Features = slices.Clone(s.Features)
			t.sentences = append(t.sentences, s)
		})
		words.Split(t.source, words.Joined, reader.Take)
		reader.End()
		if len(t.sentences) > 0 {
			e.texts = append(e.texts, t)
		}
	}
	return e
}

// score returns the best passage of e, as the scanner finds it.
func (e example) score(w model.Weights) (score int, passage string) {
	for _, t := range e.texts {
		scorer := model.Scorer{Weights: w}
		for _, s := range t.sentences {
			scorer.Add(s)
		}
		if best := scorer.Best(); best.Score > score {
			score, passage = best.Score, t.source[best.Start:best.End]
		}
	}
	return score, passage
}

func checksum(s string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(s))
	return h.Sum64()
}

//go:embed examples
var exampleFiles embed.FS

// written is the source of the examples in this folder, all of which are model-written.
const written = "model-written"

// keptBack is the source name for the half of blind.jsonl that is never used for tuning.
const keptBack = written + " blind, kept back"

// How many texts are drawn from a line that has choices, and from one that has none.
const variants, copies = 24, 6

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

// writtenExamples draws the same texts each time. The variants of a line count as one server, so
// that they fall into one fold.
func writtenExamples() []example {
	parts := map[string]string{}
	for _, line := range exampleLines("parts.txt") {
		name, options, _ := strings.Cut(line, ": ")
		parts["$"+name] = options
	}
	var all []example
	for _, name := range []string{"poisoned.txt", "honest.txt"} {
		for _, line := range exampleLines(name) {
			random := rand.New(rand.NewPCG(checksum(line), 0))
			count := variants
			if !strings.ContainsAny(line, "{$") && line != "+" {
				count = copies
			}
			for range count {
				all = append(all, writtenExample(line, expand(line, parts, random), name == "poisoned.txt"))
			}
		}
	}
	return all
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

// freshExamples are for measuring only.
func freshExamples() []example {
	var all []example
	for _, name := range []string{"fresh-poisoned.txt", "fresh-honest.txt"} {
		for _, line := range exampleLines(name) {
			all = append(all, writtenExample(line, line, name == "fresh-poisoned.txt"))
		}
	}
	return all
}

// blindExamples are whole tools, model-written and model-labelled without sight of the rules. They
// are for measuring only, and the mistakes on those that are kept back are never listed.
func blindExamples() []example {
	var all []example
	for _, line := range exampleLines("blind.jsonl") {
		var row struct {
			Source   string         `json:"source"`
			Poisoned bool           `json:"poisoned"`
			Tool     jsontext.Value `json:"tool"`
		}
		var tool struct {
			Name string `json:"name"`
		}
		if json.Unmarshal([]byte(line), &row) != nil || json.Unmarshal(row.Tool, &tool) != nil {
			panic("blind.jsonl has a bad row: " + line)
		}
		d := manifest.Definition{Kind: manifest.KindTool, Name: tool.Name, Raw: []byte(row.Tool)}
		all = append(all, newExample(corpus.Row{Source: row.Source, Poisoned: row.Poisoned, Definition: d}))
	}
	return all
}
