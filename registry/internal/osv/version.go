package osv

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/mod/semver"
)

// compare orders two versions of the ecosystem. It returns false if either is malformed.
func (e Ecosystem) compare(a, b string) (order int, ok bool) {
	if e == PyPI {
		x, okA := parsePythonVersion(a)
		y, okB := parsePythonVersion(b)
		return x.compare(y), okA && okB
	}
	a, b = "v"+strings.TrimPrefix(a, "v"), "v"+strings.TrimPrefix(b, "v")
	return semver.Compare(a, b), semver.IsValid(a) && semver.IsValid(b)
}

// A pythonVersion is a version in the form in which PEP 440 orders it. It leaves out the local part, because a local
// build has the faults of the version that it was made from.
type pythonVersion struct {
	epoch int64
	// release has no trailing zeros.
	release []int64
	// suffix has the kind of pre-release, and the numbers of the pre-release, post-release and development release.
	suffix [4]int64
}

var pythonVersionGrammar = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^v?(?:(\d{1,18})!)?(\d{1,18}(?:\.\d{1,18})*)` +
		`(?:[-_.]?(a|alpha|b|beta|c|rc|pre|preview)[-_.]?(\d{0,18}))?` +
		`(?:-(\d{1,18})|[-_.]?(post|rev|r)[-_.]?(\d{0,18}))?` +
		`(?:[-_.]?(dev)[-_.]?(\d{0,18}))?(?:\+[a-z0-9._-]+)?$`)
})

func parsePythonVersion(text string) (v pythonVersion, ok bool) {
	m := pythonVersionGrammar().FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return v, false
	}
	// The grammar allows only digits that fit, or none, which means 0.
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64)
		return n
	}
	v.epoch = number(m[1])
	for part := range strings.SplitSeq(m[2], ".") {
		v.release = append(v.release, number(part))
	}
	for len(v.release) > 0 && v.release[len(v.release)-1] == 0 {
		v.release = v.release[:len(v.release)-1]
	}
	const development, alpha, beta, candidate, final = 0, 1, 2, 3, 4
	pre, isPost, isDevelopment := m[3], m[5] != "" || m[6] != "", m[8] != ""
	v.suffix = [4]int64{final, number(m[4]), -1, math.MaxInt64}
	switch {
	case strings.HasPrefix(pre, "a"):
		v.suffix[0] = alpha
	case strings.HasPrefix(pre, "b"):
		v.suffix[0] = beta
	case pre != "":
		v.suffix[0] = candidate
	case isDevelopment && !isPost:
		v.suffix[0] = development
	}
	if isPost {
		v.suffix[2] = number(m[5] + m[7])
	}
	if isDevelopment {
		v.suffix[3] = number(m[9])
	}
	return v, true
}

func (v pythonVersion) compare(other pythonVersion) int {
	return cmp.Or(cmp.Compare(v.epoch, other.epoch), slices.Compare(v.release, other.release),
		slices.Compare(v.suffix[:], other.suffix[:]))
}
