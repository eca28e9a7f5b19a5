package schema

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

const (
	// One step applies one subschema to one value, or reads bytesPerStep of text.
	maxSteps, bytesPerStep = 5_000_000, 64
	maxDepth               = 4000
)

var errExhausted = errors.New("checking the arguments takes more work than the limit allows")

// Validate checks a value from [Parse], and returns an error that explains why it does not match the schema.
func (s *Schema) Validate(v any) error {
	r := validation{Schema: s}
	f := r.check(s.root, v, nil)
	switch {
	case r.exhausted:
		// This must be an error of its own, because under "not" an unfinished check would count as a pass.
		return errExhausted
	case f == nil:
		return nil
	}
	subject, text := "the arguments", fmt.Sprintf(f.format, f.args...)
	slices.Reverse(f.path)
	if f.path != nil {
		subject = fmt.Sprintf("the argument %.200q", strings.Join(f.path, "/"))
	}
	if f.alternative {
		text += ", unless it matches another of the schema's alternatives"
	}
	return errors.New(subject + " " + text)
}

// A validation holds the state of checking one value.
type validation struct {
	*Schema
	steps, depth int
	backtracked  time.Duration
	exhausted    bool
	// guesses counts the matches that a stricter or fuller reading of the schema might not have given.
	guesses int
	// scope lists the resources that were entered, outermost first. It is kept only if the schema has dynamic anchors.
	scope []string
}

func (r *validation) addSteps(steps int) {
	r.steps += steps
	r.exhausted = r.exhausted || r.steps > maxSteps
}

// A failure says why a value does not match. Its message is formatted only when it is reported, because most failures
// belong to alternatives that do not matter.
type failure struct {
	// path leads to the value, innermost first.
	path   []string
	format string
	args   []any
	// alternative is set if matching another branch would also have been enough.
	alternative bool
}

func must(format string, args ...any) *failure { return &failure{format: "must " + format, args: args} }

func (f *failure) within(step string) *failure {
	f.path = append(f.path, step)
	return f
}

// evaluated holds the property names or indexes of one value that some subschema has checked. It is nil unless an
// unevaluatedItems or unevaluatedProperties keyword needs it.
type evaluated map[string]bool

func (e evaluated) mark(step string) {
	if e != nil {
		e[step] = true
	}
}

// check validates v against n. If v matches, check adds what it evaluated to outer.
func (r *validation) check(n *node, v any, outer evaluated) *failure {
	r.addSteps(1)
	if r.exhausted || r.depth >= maxDepth {
		r.exhausted = true
		return must("be simpler")
	}
	if v == nil && n.nullable {
		r.guesses++
		return nil
	}
	guesses := r.guesses
	var seen evaluated
	if outer != nil || n.unevaluatedItems != nil || n.unevaluatedProperties != nil {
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
	if object, ok := v.(map[string]any); ok && n.open && seen != nil {
		r.addSteps(len(object))
		for name := range object {
			seen.mark(name)
		}
	}
	if f == nil {
		f = r.descend(n, v, seen)
	}
	r.depth, r.scope = r.depth-1, scope
	if f != nil {
		r.guesses = guesses
	} else if n.partial {
		r.guesses++
	}
	if f == nil && outer != nil {
		for step := range seen {
			outer[step] = true
		}
	}
	return f
}

// try is check for the keywords under which a match can refuse a value. A match that is not sure must not do that.
func (r *validation) try(n *node, v any, seen evaluated) (f *failure, sure bool) {
	guesses := r.guesses
	f = r.check(n, v, seen)
	return f, r.guesses == guesses
}

func (r *validation) assert(n *node, v any) *failure {
	if n.rejectsAll {
		return must("be left out")
	}
	if t, ok := v.(*lazyString); ok && (n.choices != nil || n.pattern != nil) {
		v = t.String()
	}
	if t := typeOf(v); n.types != nil && !slices.Contains(n.types, t) &&
		(t != "integer" || !slices.Contains(n.types, "number")) {
		return must("be of type %s, not %s", strings.Join(n.types, " or "), t)
	}
	for _, c := range n.choices {
		if !c.values[r.canonical(v)] {
			return must("be one of %.300s", c.text)
		}
	}
	for _, b := range n.bounds {
		if size := r.measure(b, v); size != nil && !b.admits(size) {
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

func (r *validation) canonical(v any) string {
	text := canonical(v)
	r.addSteps(len(text) / 8)
	return text
}

// measure returns the number in v that a bound limits, or nil if the bound does not apply or is surely met.
func (r *validation) measure(b bound, v any) any {
	keyword, size, suffix := b.keyword, 0, ""
	switch v := v.(type) {
	case int64, float64:
		if strings.HasSuffix(keyword, "imum") {
			return v
		}
		return nil
	case *lazyString:
		if fewest, most := v.lengthRange(); b.admits(fewest) && b.admits(most) {
			return nil
		}
		return r.measure(b, v.String())
	case string:
		r.addSteps(len(v) / bytesPerStep)
		// A long text need not be counted if both the most and the fewest characters that it can have will do.
		if b.admits(int64(len(v))) && b.admits(int64(len(v)/utf8.UTFMax)) {
			return nil
		}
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

// combine applies the subschemas that describe v itself: $ref, if, allOf, anyOf, oneOf and not.
func (r *validation) combine(n *node, v any, seen evaluated) *failure {
	var branch *node
	if n.ifSchema != nil {
		if f, sure := r.try(n.ifSchema, v, seen); f != nil {
			branch = n.elseSchema
		} else if sure {
			branch = n.thenSchema
		}
	}
	for _, group := range [][]*node{{n.ref, r.dynamicTarget(n), branch}, n.allOf} {
		for _, sub := range group {
			if sub == nil {
				continue
			}
			if f := r.check(sub, v, seen); f != nil {
				return f
			}
		}
	}
	if n.anyOf != nil {
		if _, f := r.countMatches(n.anyOf, v, seen, seen == nil); f != nil {
			return f
		}
	}
	if n.oneOf != nil {
		if fits, f := r.countMatches(n.oneOf, v, seen, false); f != nil {
			return f
		} else if fits > 1 {
			return must("fit only one of the alternatives")
		}
	}
	if n.not != nil {
		if f, sure := r.try(n.not, v, nil); f == nil && sure {
			return must("not fit the schema at #%.200s", n.not.at)
		}
	}
	return nil
}

func (r *validation) dynamicTarget(n *node) *node {
	for i := 0; n.anchor != "" && i < len(r.scope); i++ {
		if target := r.dynamic[r.scope[i]+"#"+n.anchor]; target != nil {
			return target
		}
	}
	return n.dynamicRef
}

// countMatches returns how many alternatives v surely satisfies. If it satisfies none, not even by a guess, it
// returns the failure that lies deepest in v.
func (r *validation) countMatches(alternatives []*node, v any, seen evaluated, stopAtFirst bool) (int, *failure) {
	var best *failure
	fits, matched := 0, false
	for _, sub := range alternatives {
		f, sure := r.try(sub, v, seen)
		if f != nil {
			if best == nil || len(f.path) > len(best.path) {
				best = f
			}
			continue
		}
		matched = true
		if sure {
			fits++
		}
		if stopAtFirst {
			break
		}
	}
	if matched {
		return fits, nil
	}
	best.alternative = best.alternative || len(alternatives) > 1
	return 0, best
}

func (r *validation) descend(n *node, v any, seen evaluated) *failure {
	switch v := v.(type) {
	case []any:
		return r.array(n, v, seen)
	case map[string]any:
		return r.object(n, v, seen)
	}
	return nil
}

func (r *validation) array(n *node, array []any, seen evaluated) *failure {
	var contained int64
	distinct := map[string]bool{}
	for i, item := range array {
		r.addSteps(1)
		if r.exhausted {
			return nil
		}
		step, sub := strconv.Itoa(i), n.items
		if i < len(n.prefixItems) {
			sub = n.prefixItems[i]
		}
		if n.contains != nil && r.check(n.contains, item, nil) == nil {
			contained++
			seen.mark(step)
		}
		if sub == nil && !seen[step] {
			sub = n.unevaluatedItems
		}
		if f := r.member(sub, step, item, seen); f != nil {
			return f
		}
		if n.unique {
			distinct[r.canonical(item)] = true
			if len(distinct) <= i {
				return must("not contain the same item twice")
			}
		}
	}
	if n.contains == nil {
		return nil
	}
	enough := contained > 0
	for _, b := range n.bounds {
		if b.keyword == "minContains" || b.keyword == "maxContains" {
			enough = enough || b.keyword == "minContains"
			if !b.admits(contained) {
				return must("keep to %s %v", b.keyword, b.limit)
			}
		}
	}
	if !enough {
		return must("have an item that fits the schema at #%.200s", n.contains.at)
	}
	return nil
}

func (r *validation) member(sub *node, step string, v any, seen evaluated) *failure {
	if sub == nil {
		return nil
	}
	if f := r.check(sub, v, nil); f != nil {
		return f.within(step)
	}
	seen.mark(step)
	return nil
}

func (r *validation) object(n *node, object map[string]any, seen evaluated) *failure {
	if f := r.require(n.required, object); f != nil {
		return f
	}
	// If several properties fail, the first by name is reported, so that the same call always gets the same answer.
	var first *failure
	var firstName string
	each := func(check func(name string, v any) *failure) {
		for name, v := range object {
			r.addSteps(1)
			if !r.exhausted && (first == nil || name < firstName) {
				if f := check(name, v); f != nil {
					first, firstName = f, name
				}
			}
		}
	}
	each(func(name string, v any) *failure { return r.property(n, object, name, v, seen) })
	if first == nil && n.unevaluatedProperties != nil {
		each(func(name string, v any) *failure {
			if seen[name] {
				return nil
			}
			return r.member(n.unevaluatedProperties, name, v, seen)
		})
	}
	return first
}

func (r *validation) require(names []string, object map[string]any) *failure {
	r.addSteps(len(names))
	for _, name := range names {
		if _, ok := object[name]; !ok {
			return must("be given").within(name)
		}
	}
	return nil
}

func (r *validation) property(n *node, object map[string]any, name string, v any, seen evaluated) *failure {
	if n.propertyNames != nil && r.check(n.propertyNames, name, nil) != nil {
		return must("have a name that fits the schema at #%.200s", n.propertyNames.at).within(name)
	}
	if f := r.require(n.dependentRequired[name], object); f != nil {
		return f
	}
	if sub := n.dependentSchemas[name]; sub != nil {
		if f := r.check(sub, object, seen); f != nil {
			return f
		}
	}
	sub, patterned := n.properties[name], false
	for _, p := range n.patternProperties {
		if r.matches(p.pattern, name) {
			if f := r.member(p.node, name, v, seen); f != nil {
				return f
			}
			patterned = true
		}
	}
	if sub == nil && !patterned {
		sub = n.additional
	}
	return r.member(sub, name, v, seen)
}

// maxMatchTime limits the time of one match in the backtracking engine.
const maxMatchTime = time.Second

// A pattern uses Go's linear-time engine if that gives it the same meaning. Other patterns, such as the lookaheads that
// zod writes for mail addresses, need a backtracking engine.
type pattern struct {
	source       string
	linear       *regexp.Regexp
	backtracking *regexp2.Regexp
}

func compilePattern(source string) (*pattern, error) {
	p := &pattern{source: source}
	linear, err := regexp.Compile(source)
	// In ECMA-262, \s matches Unicode white space. In Go it matches only ASCII.
	if err != nil || strings.Contains(source, `\s`) || strings.Contains(source, `\S`) {
		if re, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode); err == nil {
			re.MatchTimeout, p.backtracking = maxMatchTime, re
			return p, nil
		}
	}
	p.linear = linear
	return p, err
}

func (r *validation) matches(p *pattern, s string) bool {
	r.addSteps(1 + len(s)/bytesPerStep)
	if r.exhausted {
		return false
	}
	if p.linear != nil {
		return p.linear.MatchString(s)
	}
	began := time.Now()
	ok, err := p.backtracking.MatchString(s)
	r.backtracked += time.Since(began)
	if err != nil || r.backtracked > 2*maxMatchTime {
		r.exhausted = true
	}
	return ok
}
