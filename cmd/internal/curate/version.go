package curate

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/assay-mcp/assay/signing/manifest"
)

var datedForm = regexp.MustCompile(`^(.*[-.])(\d{14})$`)

// datedVersion returns a semantic version above base, the version in the document, and below the author's next
// version: 1.4.1-20260302091500 for 1.4.0. If last was dated from the same base, the result is above that too,
// whatever the clock says.
func datedVersion(base, last manifest.Version, now time.Time) manifest.Version {
	stamp, _ := strconv.ParseInt(now.UTC().Format("20060102150405"), 10, 64)
	prefix, ordered := prefixAbove(base)
	match := datedForm.FindStringSubmatch(string(last))
	if match != nil && canonical(last) != "" && (!ordered || match[1] == prefix) {
		earlier, _ := strconv.ParseInt(match[2], 10, 64)
		prefix, stamp = match[1], max(stamp, earlier+1)
	} else if !ordered {
		prefix, _ = prefixAbove(last)
	}
	return manifest.Version(prefix + strconv.FormatInt(stamp, 10))
}

// prefixAbove returns the part of a dated version before the date. It returns false if v is not a semantic version.
func prefixAbove(v manifest.Version) (string, bool) {
	text := canonical(v)
	switch {
	case text == "":
		return "0.0.0-", false
	case strings.Contains(text, "-"):
		return text + ".", true
	}
	dot := strings.LastIndex(text, ".")
	patch, _ := new(big.Int).SetString(text[dot+1:], 10)
	return fmt.Sprintf("%s.%s-", text[:dot], patch.Add(patch, big.NewInt(1))), true
}

func canonical(v manifest.Version) string {
	return strings.TrimPrefix(semver.Canonical("v"+strings.TrimPrefix(string(v), "v")), "v")
}
