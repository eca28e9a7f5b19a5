package schema

import (
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// maxMatchTime bounds one match that backtracks.
const maxMatchTime = time.Second

// A pattern runs in linear time where Go's syntax can say the same. Others, such as those that
// zod writes for mail addresses, look ahead and need an engine that backtracks.
type pattern struct {
	source       string
	linear       *regexp.Regexp
	backtracking *regexp2.Regexp
}

func compilePattern(source string) (*pattern, error) {
	p := &pattern{source: source}
	linear, err := regexp.Compile(source)
	// ECMA-262's white space is Unicode's, and Go's is ASCII's.
	if err != nil || strings.Contains(source, `\s`) || strings.Contains(source, `\S`) {
		if re, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode); err == nil {
			re.MatchTimeout, p.backtracking = maxMatchTime, re
			return p, nil
		}
	}
	p.linear = linear
	return p, err
}

func (r *run) matches(p *pattern, s string) bool {
	if r.charge(1 + len(s)/bytesPerStep); r.exhausted {
		return false
	}
	if p.linear != nil {
		return p.linear.MatchString(s)
	}
	began := time.Now()
	ok, err := p.backtracking.MatchString(s)
	if r.backtracked += time.Since(began); err != nil || r.backtracked > 2*maxMatchTime {
		r.exhausted = true
	}
	return ok
}
