package launch

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/mod/semver"
)

// CompareVersions orders two versions of a package: by PEP 440 for PyPI, and otherwise as semantic versions. It returns
// false if either is malformed.
func (r Registry) CompareVersions(a, b string) (order int, ok bool) {
	if r == PyPI {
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

func parsePythonVersion(text string) (v pythonVersion, ok bool) {
	m := pypiVersion().FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return v, false
	}
	ok = true
	// A part without digits has the number 0.
	number := func(part string) int64 {
		n, err := strconv.ParseInt("0"+strings.TrimFunc(part, func(r rune) bool { return !unicode.IsDigit(r) }), 10, 64)
		ok = ok && err == nil
		return n
	}
	epoch, release, pre, post, dev := m[1], m[2], strings.TrimLeft(m[3], "-_."), m[4], m[5]
	v.epoch = number(epoch)
	for part := range strings.SplitSeq(release, ".") {
		v.release = append(v.release, number(part))
	}
	for len(v.release) > 0 && v.release[len(v.release)-1] == 0 {
		v.release = v.release[:len(v.release)-1]
	}
	const development, alpha, beta, candidate, final = 0, 1, 2, 3, 4
	v.suffix = [4]int64{final, number(pre), -1, math.MaxInt64}
	switch {
	case strings.HasPrefix(pre, "a"):
		v.suffix[0] = alpha
	case strings.HasPrefix(pre, "b"):
		v.suffix[0] = beta
	case pre != "":
		v.suffix[0] = candidate
	case dev != "" && post == "":
		v.suffix[0] = development
	}
	if post != "" {
		v.suffix[2] = number(post)
	}
	if dev != "" {
		v.suffix[3] = number(dev)
	}
	return v, ok
}

func (v pythonVersion) compare(other pythonVersion) int {
	return cmp.Or(cmp.Compare(v.epoch, other.epoch), slices.Compare(v.release, other.release),
		slices.Compare(v.suffix[:], other.suffix[:]))
}
