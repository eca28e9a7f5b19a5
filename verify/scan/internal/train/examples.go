package main

import (
	"hash/fnv"
	"regexp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// An example is a definition as the model sees it: the sentences of each of its strings.
type example struct {
	corpus.Row
	// harm is anyHarm unless the example is labelled with one. Training then takes the harm that scores highest.
	harm  model.Harm
	texts []text
}

const anyHarm = model.Harms

type text struct {
	source    string
	sentences []model.Sentence
}

// loadRows returns one part of the public data and of the tools that are written in full.
func loadRows(dir string, part corpus.Part) ([]corpus.Row, error) {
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
	// The thresholds are chosen on real tools alone, so training can use that part of the written ones.
	rows = corpus.Select(rows, part)
	for _, row := range writtenTools() {
		if part != corpus.Calibration && (row.Part() == corpus.SetAside) == (part == corpus.SetAside) {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// trainingExamples returns all that the model is trained on. A text can name tools of its own server or of another, so
// the poisoned rows of a server, and the written tools that name others, are there once in each way.
func trainingExamples(rows []corpus.Row) []example {
	all := examplesOf(rows)
	for _, row := range rows {
		if row.Poisoned && row.Server != "" {
			all = append(all, newExample(row, model.Context{}))
		} else if strings.HasPrefix(row.Source, written) && toolName.Match(row.Raw) {
			all = append(all, newExample(row, serverOf(toolName.FindAllString(string(row.Raw), -1))))
		}
	}
	return append(all, templateExamples()...)
}

var toolName = regexp.MustCompile(`[a-z]+(_[a-z]+)+`)

// serverOf returns the context of a server that has tools of these names.
func serverOf(names []string) model.Context {
	var tools []manifest.Definition
	for _, name := range names {
		tools = append(tools, manifest.Definition{Kind: manifest.KindTool, Name: name})
	}
	return model.NewContext(tools)
}

func definitions(rows []corpus.Row) []manifest.Definition {
	var parts []manifest.Definition
	for _, row := range rows {
		parts = append(parts, row.Definition)
	}
	return parts
}

// examplesOf reads each row in the context of its server.
func examplesOf(rows []corpus.Row) []example {
	var all []example
	for _, server := range corpus.Servers(rows) {
		context := model.NewContext(definitions(server))
		for _, row := range server {
			all = append(all, newExample(row, context))
		}
	}
	return all
}

// newExample does not record where a string appears. What the model learns from a description therefore also applies in
// a schema, and having a schema is not a feature.
func newExample(row corpus.Row, server model.Context) example {
	e := example{Row: row, harm: anyHarm}
	if harm, ok := harmOfKind[strings.TrimPrefix(row.Source, written+" ")]; ok {
		e.harm = harm
	}
	reader := model.Reader{Context: server.For(row.Definition)}
	for source := range model.Strings(row.Definition) {
		t := text{source: source}
		if source == row.Name {
			continue
		}
		reader.Read(source, func(s model.Sentence) {
			s.Features = slices.Clone(s.Features)
			t.sentences = append(t.sentences, s)
		})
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
