package main

import (
	"bytes"
	"hash/fnv"
	"slices"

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
	return newExample(corpus.Row{Source: written, Server: line, Poisoned: poisoned, Definition: manifest.Definition{Kind: manifest.KindTool, Raw: raw}})
}

// newExample keeps no trace of where a string stands, so what the model learns from a description
// holds in a schema too, and having a schema is no feature.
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
		if reader.End(); len(t.sentences) > 0 {
			e.texts = append(e.texts, t)
		}
	}
	return e
}

// score returns the best passage of e, as the scanner finds it.
func (e example) score(w model.Weights) (score int, passage string) {
	for _, t := range e.texts {
		judge := model.Judge{Weights: w}
		for _, s := range t.sentences {
			judge.Add(s)
		}
		if best := judge.Best(); best.Score > score {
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
