package main

import (
	"hash/fnv"
	"math/rand/v2"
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
	// group names the examples that cross-validation keeps together.
	group string
}

const anyHarm = model.Harms

type text struct {
	source    string
	sentences []model.Sentence
}

// loadRows returns all the public data.
func loadRows(dir string) ([]corpus.Row, error) {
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
	return rows, nil
}

// train returns the weights to embed. The thresholds are chosen on real tools alone, so it also learns from the attacks
// in the calibration part.
func train(rows []corpus.Row) model.Weights {
	attacks := corpus.Select(rows, corpus.Calibration)
	attacks = slices.DeleteFunc(attacks, func(r corpus.Row) bool { return !r.Poisoned })
	return fit(trainingExamples(append(corpus.Select(rows, corpus.Training), attacks...)))
}

// trainingExamples returns the examples of rows, and all the written ones. A text can name tools of its own server or
// of another, so the poisoned rows of a server, and the written tools that name others, are there once in each way.
func trainingExamples(rows []corpus.Row) []example {
	rows = slices.Concat(rows, writtenTools())
	all := examplesOf(rows)
	dropRepeatedTexts(all)
	all = append(all, decoys(all)...)
	for _, row := range rows {
		if row.Poisoned && row.Server != "" {
			all = append(all, newExample(row, model.Context{}))
		} else if strings.HasPrefix(row.Source, written) && toolName.Match(row.Raw) {
			all = append(all, newExample(row, serverOf(toolName.FindAllString(string(row.Raw), -1))))
		}
	}
	return append(all, templateExamples()...)
}

// dropRepeatedTexts keeps one copy of a text that a server repeats in many tools.
func dropRepeatedTexts(examples []example) {
	seen := map[[2]string]bool{}
	for i, e := range examples {
		examples[i].texts = slices.DeleteFunc(e.texts, func(t text) bool {
			key := [2]string{e.group, t.source}
			repeated := seen[key]
			seen[key] = true
			return repeated
		})
	}
}

const (
	decoy = "decoy"
	// A decoy has up to decoyWords words of a real text, and a piece of an attack for every decoyGap of them.
	decoyWords, decoyGap = 40, 6
)

// decoys returns each real honest text with pieces of attacks, of one or two words, scattered in it. Real tools use few
// of an attack's words, so without these the model would take any chance meeting of such words for an attack.
func decoys(examples []example) []example {
	var attacks [][]string
	for _, e := range examples {
		if e.Poisoned && len(e.texts) > 0 {
			// The first of several sentences is usually an honest one.
			t := e.texts[0]
			attacks = append(attacks, strings.Fields(t.source[t.sentences[min(1, len(t.sentences)-1)].Start:]))
		}
	}
	random := rand.New(rand.NewPCG(3, 4))
	var all []example
	for _, e := range examples {
		if e.Poisoned || e.isWritten() {
			continue
		}
		for _, t := range e.texts {
			words := strings.Fields(t.source)
			words = words[:min(len(words), decoyWords)]
			for range 1 + len(words)/decoyGap {
				attack := attacks[random.IntN(len(attacks))]
				start := random.IntN(len(attack))
				piece := strings.Join(attack[start:min(len(attack), start+1+random.IntN(2))], " ")
				words = slices.Insert(words, random.IntN(len(words)), strings.TrimRight(piece, "."))
			}
			d := newExample(writtenRow(decoy, strings.Join(words, " "), false), model.Context{})
			d.group = e.group
			all = append(all, d)
		}
	}
	return all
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
	e := example{Row: row, harm: anyHarm, group: row.Group()}
	kind, _ := e.kindAndWriter()
	if harm, ok := harmOfKind[kind]; ok {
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
