package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// A step is one subschema on one value, or bytesPerStep of text read.
	maxSteps, bytesPerStep = 5_000_000, 64
	maxDepth               = 4000
)

var errExhausted = errors.New("checking the arguments takes more work than the limit allows")

// Validate returns why a value from [Parse] does not fit, or nil.
func (s *Schema) Validate(v any) error {
	r := run{Schema: s}
	f := r.check(s.root, v, nil)
	switch {
	case r.exhausted:
		// Under "not", a check that was cut short would pass.
		return errExhausted
	case f == nil:
		return nil
	}
	subject, text := "the arguments", fmt.Sprintf(f.format, f.args...)
	if slices.Reverse(f.path); f.path != nil {
		subject = fmt.Sprintf("the argument %.200q", strings.Join(f.path, "/"))
	}
	if f.alternative {
		text += ", unless another of the schema's alternatives is met"
	}
	return errors.New(subject + " " + text)
}

// A run is the validation of one value.
type run struct {
	*Schema
	steps, depth int
	backtracked  time.Duration
	exhausted    bool
	// scope has the resources that were entered, outermost first, if $dynamicRef needs them.
	scope []string
}

func (r *run) charge(steps int) {
	r.steps += steps
	r.exhausted = r.exhausted || r.steps > maxSteps
}

// A fault is worded only if it is reported: most are a branch that was not the one.
type fault struct {
	// path leads to the value, innermost first.
	path   []string
	format string
	args   []any
	// alternative says that another branch might have done instead.
	alternative bool
}

func must(format string, args ...any) *fault { return &fault{format: "must " + format, args: args} }

func (f *fault) within(step string) *fault {
	f.path = append(f.path, step)
	return f
}

// evaluated has the members or indexes of one value that some subschema has looked at. It is nil
// where nothing asks.
type evaluated map[string]bool

func (e evaluated) mark(step string) {
	if e != nil {
		e[step] = true
	}
}

// check adds to outer only if the value fits.
func (r *run) check(n *node, v any, outer evaluated) *fault {
	if r.charge(1); r.exhausted || r.depth >= maxDepth {
		r.exhausted = true
		return must("be simpler")
	}
	var seen evaluated
	if outer != nil || n.restItem != nil || n.restProp != nil {
		seen = evaluated{}
	}
	r.depth++
	scope := r.scope
	if len(r.dynamic) > 0 && !slices.Contains(scope, n.base) {
		r.scope = append(scope, n.base)
	}
	f := r.assert(n, v)
	if f == nil {
		f = r.combine(n, v, seen)
	}
	if f == nil {
		f = r.descend(n, v, seen)
	}
	r.depth, r.scope = r.depth-1, scope
	if f == nil && outer != nil {
		for step := range seen {
			outer[step] = true
		}
	}
	return f
}

func (r *run) assert(n *node, v any) *fault {
	if n.never {
		return must("be left out")
	}
	if t := typeOf(v); n.types != nil && !slices.Contains(n.types, t) && (t != "integer" || !slices.Contains(n.types, "number")) {
		return must("be of type %s, not %s", strings.Join(n.types, " or "), t)
	}
	for _, c := range n.choices {
		if !c.values[r.canonical(v)] {
			return must("be one of %.300s", c.text)
		}
	}
	for _, b := range n.bounds {
		if size := r.measure(b.keyword, v); size != nil && !b.admits(size) {
			return must("keep to %s %v", b.keyword, b.limit)
		}
	}
	if n.multipleOf != nil && isNumber(v) {
		if q := decimal(v); !q.Quo(q, decimal(n.multipleOf)).IsInt() {
			return must("be a multiple of %v", n.multipleOf)
		}
	}
	if s, ok := v.(string); ok && n.pattern != nil && !r.matches(n.pattern, s) {
		return must("match the pattern %.200s", n.pattern.source)
	}
	return nil
}

func (r *run) canonical(v any) string {
	text := canonical(v)
	r.charge(len(text) / 8)
	return text
}

// measure returns what a keyword bounds in v, or nil if it is about another type.
func (r *run) measure(keyword string, v any) any {
	size, suffix := 0, ""
	switch v := v.(type) {
	case int64, float64:
		if strings.HasSuffix(keyword, "imum") {
			return v
		}
		return nil
	case string:
		r.charge(len(v) / bytesPerStep)
		size, suffix = utf8.RuneCountInString(v), "Length"
	case []any:
		size, suffix = len(v), "Items"
	case map[string]any:
		size, suffix = len(v), "Properties"
	}
	if suffix == "" || keyword[len("min"):] != suffix {
		return nil
	}
	return int64(size)
}

func (b bound) admits(size any) bool {
	switch order := compare(size, b.limit); {
	case b.keyword == "exclusiveMinimum":
		return order > 0
	case b.keyword == "exclusiveMaximum":
		return order < 0
	case strings.HasPrefix(b.keyword, "min"):
		return order >= 0
	default:
		return order <= 0
	}
}
