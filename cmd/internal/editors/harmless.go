package editors

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/secret"
)

// This file says which texts are known to be harmless, and so may be written into a pin.
// A text that is missing here costs only a placeholder, so each rule should be narrow.

func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func wordSet(text string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(text) {
		set[word] = true
	}
	return set
}

// commonWords are harmless in any position: they are subcommands and the usual choices of a setting.
var commonWords = wordSet(`
	mcp server serve start run exec launch connect proxy gateway client local remote tool tools app api cli main
	stdio sse http https streamable tcp json yaml text true false yes no on off none all auto default latest
	debug info warn warning error trace verbose quiet silent read write only readonly ro rw headless
	dev development prod production staging test stable beta localhost host bridge always never missing
	bind volume type src source dst target cd echo cat set export`)

// settingWords are the last words of flags and names whose value is a name or a choice, and no credential.
var settingWords = wordSet(`
	transport mode level format protocol type scheme encoding locale lang language timezone tz browser channel caps
	host hostname domain port region zone profile project workspace org organization team owner repo repository
	branch name namespace context cluster db database schema table bucket index collection model provider version
	dir directory folder path root file config output cache workdir volume mount network platform pull publish
	tools toolset toolsets features services scope scopes include exclude enable disable environment
	timeout limit size memory cpus interval retries python drop opt`)

var (
	// namePart matches one word in lower, upper or camel case, a small number, or a term such as v2, s3 or k8s.
	namePart = lazy(`^([A-Z]?[a-z]{1,14}([A-Z][a-z]{2,13}){0,3}|[A-Z]{1,12}|\d{1,5}|[a-z]{1,3}\d{1,2}[a-z]?|\d[a-z]|` +
		`(python|sqlite|oauth)\d)$`)
	number         = lazy(`^(\d{1,5}(ms|[smhdkg]|[KMG]i?B?)?|v?\d{1,3}(\.\d{1,4}){1,3})$`)
	pathStart      = lazy(`^(\.{0,2}|~|[A-Za-z]:)([/\\]|$)`)
	referenceStart = lazy(`^` + markClass + `([/\\]|` + markClass + `)`)
	fileEnding     = lazy(`\.([cm]?[jt]s|py|rb|php|sh|jar|dll|exe|` +
		`jsonc?|ya?ml|toml|ini|conf|env|txt|md|csv|db|sqlite3?|log)$`)
	packageSpec = lazy(`^(@[a-z][\w.-]*/[a-z][\w.-]*(@latest|@[\d.]+)?|[a-z][\w.-]*(@latest|(@|==)\d+\.[\d.]+))$`)
)

func splitAt(text, separators string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return isMark(r) || strings.ContainsRune(separators, r) })
}

func all(texts []string, test func(string) bool) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !test(text) })
}

// isPlainName reports whether text is made of ordinary words, as the name of a flag, a folder or a project is.
func isPlainName(text string) bool {
	return all(splitAt(text, "-_. "), namePart().MatchString) && !secret.LooksRandom(text)
}

// isPlainPath is [isPlainName] for each segment of a path.
func isPlainPath(text string) bool {
	if start := pathStart().FindString(text); start != "" {
		text = text[len(start):]
	}
	return all(splitAt(text, `/\@`), isPlainName) && !strings.Contains(strings.ReplaceAll(text, "/@", ""), "@")
}

// isSetting reports whether a flag or a name is known to take a value that is no credential.
func isSetting(name string) bool {
	words := splitAt(strings.ToLower(name), "-_.")
	return len(words) > 0 && settingWords[words[len(words)-1]]
}

// isHarmless reports whether a value may be written into a pin. name is the flag that it belongs to, or "".
func isHarmless(name, value string) bool {
	if len(value) <= 2 || isHarmlessItem(name, value) {
		return true
	}
	// A list such as 8080:80, /a:/b:ro or type=bind,src=/a is as harmless as its members.
	return all(strings.Split(value, ","), func(member string) bool {
		owner := name
		if key, rest, assigned := strings.Cut(member, "="); assigned {
			if !isHarmlessItem(name, key) || takesSecret(key) {
				return false
			}
			owner, member = key, rest
		}
		// What follows a colon may be a password, whatever the flag is called.
		items := strings.Split(member, ":")
		if len(items) > 1 && !isPath(items[0]) && takesSecret(items[0]) {
			return false
		}
		isHarmlessAlone := func(item string) bool { return isHarmlessItem("", item) }
		return isHarmlessItem(owner, items[0]) && all(items[1:], isHarmlessAlone)
	})
}

func isHarmlessItem(name, text string) bool {
	switch {
	case isPath(text):
		return isPlainPath(text) && !strings.Contains(text, " -")
	case packageSpec().MatchString(text):
		return all(splitAt(text, "@/="), isPlainName)
	case fileEnding().MatchString(text) || isSetting(name):
		return isPlainPath(text) && !strings.Contains(text, " ")
	}
	isCommon := func(word string) bool { return commonWords[strings.ToLower(word)] }
	return number().MatchString(text) || all(splitAt(text, "-_"), isCommon)
}

func isPath(text string) bool {
	return pathStart().MatchString(text) || referenceStart().MatchString(text)
}

// isFlag reports whether a word is only the name of a flag. One dash may also start a value, as in -pPASSWORD.
func isFlag(word string) bool {
	name, isLong := strings.CutPrefix(word, "--")
	switch {
	case isLong:
		return isPlainName(name) && !strings.Contains(name, " ")
	case !strings.HasPrefix(word, "-"):
		return false
	}
	return len(word) <= 2 || all(splitAt(word, "-_"), func(part string) bool {
		return commonWords[part] || settingWords[part] || shortFlagWords[part]
	})
}

// shortFlagWords are the other words that programs take after a single dash.
var shortFlagWords = wordSet(`it ti lc jar cp classpath log token key secret password user url Command File NoProfile`)
