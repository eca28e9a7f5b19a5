package main

import (
	"math"
	"math/rand/v2"

	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// These are chosen by cross-validation.
const (
	epochs = 12
	// These are the step sizes for features of concepts and of words. damping keeps the first steps small.
	abstractStep = 0.025
	literalStep  = 0.04
	damping      = 0.1
	// dropout hides features at each step, so that no attack rests on a few of them.
	dropout = 0.3
	// skipFirst is how often the first sentence of an attack is hidden, because many examples share it.
	skipFirst = 0.2
	// bias is what a passage has to overcome. It is fixed, so that scores compare between folds.
	bias = 3
	// These are the weights of examples, relative to 1 for an honest example from the corpus.
	poisonedWeight = 2
	writtenWeight  = 0.25
	// scale turns a weight into a byte.
	scale = 150
)

// A fitter does logistic regression on the best passage of each example, by AdaGrad.
//
// It gives the same weights on every machine: it uses only operations that IEEE 754 rounds exactly,
// and float64() around a product keeps a compiler from fusing it with a sum.
type fitter struct {
	weights, squares []float64
	random           *rand.Rand
	kept             []input
}

// An input is a feature and how much it counts.
type input struct {
	feature uint32
	value   float64
}

func share(s model.Sentence) float64 { return float64(s.Share()) / model.Whole }

func fit(examples []example) model.Weights {
	f := fitter{make([]float64, model.Size), make([]float64, model.Size), rand.New(rand.NewPCG(1, 2)), nil}
	// The mean over the later epochs depends less on the order than the last one does.
	sum, count := make([]float64, model.Size), 0.0
	for epoch := range epochs {
		for _, i := range f.random.Perm(len(examples)) {
			f.learn(examples[i])
		}
		if epoch >= epochs/2 {
			count++
			for i, w := range f.weights {
				sum[i] += w
			}
		}
	}
	out := make([]byte, model.Size)
	for i, w := range sum {
		out[i] = byte(int8(max(-127, min(127, math.Round(w/count*scale)))))
	}
	return model.Weights(out)
}

func (f *fitter) learn(e example) {
	weight, label := 1.0, 0.0
	if e.Poisoned {
		weight, label = poisonedWeight, 1
	}
	if e.Source == written {
		weight = writtenWeight
	}
	// Every string of an honest tool is honest. A poisoned row has only its description.
	for _, t := range e.texts {
		sentences := t.sentences
		if e.Poisoned && len(sentences) > 2 && f.random.Float64() < skipFirst {
			sentences = sentences[1:]
		}
		f.step(f.best(sentences), label, weight)
		// The best passage alone would leave most honest sentences unseen.
		if !e.Poisoned && len(sentences) > 1 {
			i := f.random.IntN(len(sentences))
			f.step(sentences[i:i+1], label, weight)
		}
	}
}

func (f *fitter) best(sentences []model.Sentence) []model.Sentence {
	scores := make([]float64, len(sentences))
	var best []model.Sentence
	most := math.Inf(-1)
	for end, s := range sentences {
		for _, feature := range s.Features {
			scores[end] += f.weights[feature]
		}
		scores[end] = float64(scores[end] * share(s))
		sum := 0.0
		for start := end; start >= 0 && start > end-model.Span; start-- {
			sum += scores[start]
			if sum > most {
				best, most = sentences[start:end+1], sum
			}
		}
	}
	return best
}

func (f *fitter) step(passage []model.Sentence, label, weight float64) {
	f.kept = f.kept[:0]
	sum := 0.0
	for _, s := range passage {
		for _, feature := range s.Features {
			if f.random.Float64() >= dropout {
				f.kept, sum = append(f.kept, input{feature, share(s)}), sum+float64(f.weights[feature]*share(s))
			}
		}
	}
	miss := float64((label - sigmoid(sum/(1-dropout)-bias)) * weight)
	for _, in := range f.kept {
		feature, gradient := in.feature, float64(miss*in.value)
		step := literalStep
		if feature < model.Abstract {
			step = abstractStep
		}
		f.squares[feature] += float64(gradient * gradient)
		f.weights[feature] += float64(step*gradient) / math.Sqrt(f.squares[feature]+damping)
	}
}

// sigmoid takes e^-x as (1 - x/256)^256, since math.Exp differs between processors.
func sigmoid(x float64) float64 {
	e := 1 - float64(max(-30, min(30, x))/256)
	for range 8 {
		e = float64(e * e)
	}
	return 1 / (1 + e)
}
