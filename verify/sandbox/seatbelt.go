//go:build linux || darwin

package sandbox

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

// seatbeltBase denies everything, and then allows what a program needs to start. It leaves out the services through
// which a program could get out, such as launchd, mDNSResponder, trustd and the keychain.
const seatbeltBase = `(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.usrstack64" "kern.version" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.logger"))
(allow ipc-posix-sem file-read-metadata)
(allow file-read* (literal "/") (subpath "/System/Library") (subpath "/System/Volumes/Preboot/Cryptexes")
  (subpath "/System/Cryptexes") (subpath "/Library/Apple") (subpath "/Library/Frameworks")
  (subpath "/Library/Developer/CommandLineTools") (subpath "/private/var/db/timezone") (subpath "/private/var/select"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (literal "/dev/random")
  (literal "/dev/urandom") (subpath "/dev/fd"))
`

// seatbeltProfile returns the profile for macOS, in which a later rule overrides an earlier one. own has the folders
// that belong to the command. Its only way to the network is the proxy's port.
func (l *layout) seatbeltProfile(jailProgram, dir string, own []string, proxyPort uint16) string {
	var profile strings.Builder
	profile.WriteString(seatbeltBase)
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	rule := func(action, filter string, values ...string) {
		for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
			fmt.Fprintf(&profile, "(%s (%s \"%s\"))\n", action, filter, quote(value))
		}
	}
	rule("allow file-read*", "literal", jailProgram, dir)
	rule("allow file-read*", "subpath", l.read...)
	rule("allow file-read* file-write*", "subpath", l.rules.Granted...)
	rule("deny file-read*", "subpath", l.hidden...)
	rule("allow file-read*", "subpath", l.code...)
	rule("deny file-write* file-link", "subpath", l.rules.Protected...)
	rule("deny file-write* file-link", "regex", protectedPatterns()...)
	var fixed []string
	for _, path := range slices.Concat(l.rules.Protected, l.rules.Fixed) {
		for ; jail.WithinAny(path, l.rules.Granted); path = filepath.Dir(path) {
			fixed = append(fixed, path)
		}
	}
	rule("deny file-write-create file-write-unlink", "literal", fixed...)
	rule("allow file-read* file-write* file-link", "subpath", own...)
	rule("allow network-outbound", "remote tcp", fmt.Sprint("localhost:", proxyPort))
	return profile.String()
}

// protectedPatterns says as regular expressions what [jail.WriteRules.Protects] says of names.
func protectedPatterns() []string {
	patterns := []string{"/" + anyCase(".git") + "$"}
	for _, name := range jail.ProtectedNames() {
		patterns = append(patterns, "/"+strings.Replace(anyCase(name), `\*`, "[^/]*", 1)+"(/|$)")
	}
	for _, name := range jail.ProtectedInGit() {
		patterns = append(patterns, "/"+anyCase(".git/"+name)+"(/|$)")
	}
	return patterns
}

func anyCase(text string) string {
	var pattern strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) {
			fmt.Fprintf(&pattern, "[%c%c]", r, unicode.ToUpper(r))
		} else {
			pattern.WriteString(regexp.QuoteMeta(string(r)))
		}
	}
	return pattern.String()
}
