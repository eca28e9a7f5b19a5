package main

import (
	"math"
	"math/rand/v2"

	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// These are chosen by cross-validation.
const (
	epochs = 10
	// These are the step sizes for features of concepts and of words. damping keeps the first steps small.
	abstractStep = 0.025
	literalStep  = 0.08
	damping      = 0.1
	// These scale the steps of a harm's own weight and of the shared weight.
	ownShare, sharedShare = 0.7, 0.55
	// dropout hides features at each step, so that no attack rests on a few of them.
	dropout = 0.35
	// bias is what a passage has to overcome. It is fixed, so that scores compare between folds.
	bias = 3.5
	// singleSentences is how many sentences of an honest text are also learned one by one, at most.
	singleSentences = 4
	// A step with a smaller error than negligible is skipped, to save time.
	negligible = 0.002
	// scale turns a weight into a byte.
	scale = 100
)

// shared is the index of the weight that all harms have in common. It is added to each harm's own weight.
const shared = model.Harms

// A slot holds the weights of one feature, and the sums of their squared gradients.
type slot struct{ weights, squares [model.Harms + 1]float64 }

func (s *slot) weight(harm model.Harm) float64 { return s.weights[harm] + s.weights[shared] }

// A fitter does logistic regression on the best passage and harm of each example, by AdaGrad.
//
// It gives the same weights on every machine: it uses only operations that IEEE 754 rounds exactly,
// and float64() around a product keeps a compiler from fusing it with a sum.
type fitter struct {
	slots  []slot
	random *rand.Rand
	// kept and scores are reused between steps.
	kept   []input
	scores [][model.Harms]float64
}

// An input is a feature and how much it counts.
type input struct {
	feature uint32
	value   float64
}

func share(s model.Sentence) float64 { return float64(s.Share()) / model.Whole }

func fit(examples []example) model.Weights {
	f := fitter{slots: make([]slot, model.Size), random: rand.New(rand.NewPCG(1, 2))}
	// The mean over the later epochs depends less on the order than the last one does.
	sum, count := make([]float64, model.Size*model.Harms), 0.0
	for epoch := range epochs {
		for _, i := range f.random.Perm(len(examples)) {
			f.learn(examples[i])
		}
		if epoch >= epochs/2 {
			count++
			for i := range sum {
				sum[i] += f.slots[i/int(model.Harms)].weight(model.Harm(i) % model.Harms)
			}
		}
	}
	out := make([]byte, len(sum))
	for i, w := range sum {
		out[i] = byte(int8(max(-127, min(127, math.Round(w/count*scale)))))
	}
	return model.Weights(out)
}

// A lesson says what a step learns from an example.
type lesson struct {
	harm model.Harm
	// label is 1 for an attack, and 0 for honest text.
	label  float64
	weight float64
	// margin is how far beyond the bias an attack is meant to score.
	margin float64
}

// lessonOf weighs an example. The public attacks are few, and the only ones that the project did not write, so they get
// the widest margin.
func lessonOf(e example) lesson {
	switch {
	case e.Source == decoy:
		return lesson{harm: e.harm, weight: 1}
	case e.Source == templates && e.Poisoned:
		return lesson{harm: e.harm, label: 1, weight: 0.4, margin: 1}
	case e.Source == templates:
		return lesson{harm: e.harm, weight: 0.4}
	case e.isWritten() && e.Poisoned:
		return lesson{harm: e.harm, label: 1, weight: 3}
	case e.isWritten():
		return lesson{harm: e.harm, weight: 2}
	case e.Poisoned:
		return lesson{harm: e.harm, label: 1, weight: 3, margin: 2.5}
	}
	return lesson{harm: e.harm, weight: 3}
}

func (f *fitter) learn(e example) {
	l := lessonOf(e)
	// Every string of an honest tool is honest. A poisoned row has only its description.
	for _, t := range e.texts {
		sentences := t.sentences
		f.step(sentences, l)
		if e.Poisoned {
			continue
		}
		// The best passage alone would leave most honest sentences unseen.
		for range min(singleSentences, len(sentences)-1) {
			i := f.random.IntN(len(sentences))
			f.step(sentences[i:i+1], l)
		}
	}
}

// best returns the passage and the harm that score highest. Unless only is anyHarm, it considers no other harm.
func (f *fitter) best(sentences []model.Sentence, only model.Harm) (passage []model.Sentence, harm model.Harm) {
	f.scores = f.scores[:0]
	most := math.Inf(-1)
	for end, s := range sentences {
		var scores [model.Harms]float64
		for _, feature := range s.Features {
			for h := range model.Harms {
				scores[h] += f.slots[feature].weight(h)
			}
		}
		f.scores = append(f.scores, scores)
		for h := range model.Harms {
			sum := 0.0
			for start := end; start >= 0 && start > end-model.Span; start-- {
				sum += float64(f.scores[start][h] * share(sentences[start]))
				if sum > most && (only == anyHarm || only == h) {
					passage, harm, most = sentences[start:end+1], h, sum
				}
			}
		}
	}
	return passage, harm
}

func (f *fitter) step(sentences []model.Sentence, l lesson) {
	passage, harm := f.best(sentences, l.harm)
	f.kept = f.kept[:0]
	sum := 0.0
	for _, s := range passage {
		value := share(s)
		for _, feature := range s.Features {
			if f.random.Float64() >= dropout {
				f.kept = append(f.kept, input{feature, value})
				sum += float64(f.slots[feature].weight(harm) * value)
			}
		}
	}
	miss := float64((l.label - sigmoid(sum/(1-dropout)-bias-l.margin)) * l.weight)
	if math.Abs(miss) < negligible {
		return
	}
	for _, in := range f.kept {
		step := literalStep
		if in.feature < model.Abstract {
			step = abstractStep
		}
		gradient := float64(miss * in.value)
		f.slots[in.feature].update(harm, gradient, step*ownShare)
		f.slots[in.feature].update(shared, gradient, step*sharedShare)
	}
}

func (s *slot) update(harm model.Harm, gradient, step float64) {
	s.squares[harm] += float64(gradient * gradient)
	s.weights[harm] += float64(step*gradient) / math.Sqrt(s.squares[harm]+damping)
}

// sigmoid takes e^-x as (1 - x/256)^256, since math.Exp differs between processors.
func sigmoid(x float64) float64 {
	e := 1 - float64(max(-30, min(30, x))/256)
	for range 8 {
		e = float64(e * e)
	}
	return 1 / (1 + e)
}
