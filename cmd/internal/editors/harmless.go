package editors

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/secret"
)

// This file says which texts are known to be harmless, and so may be written into a pin. A text that is missing here
// costs only a placeholder, so each rule should be narrow.
//
// A value is harmless by its own form. The name of a server's flag never makes a word harmless, because only the server
// knows what its --profile or --name takes.

// commonWords are harmless in any position: they are subcommands and the usual choices of a setting.
var commonWords = strings.Fields(`
	mcp server serve start run exec launch connect proxy gateway client local remote tool tools app api cli main
	stdio sse http https streamable tcp json yaml text true false yes no on off none all auto default latest
	debug info warn warning error trace verbose quiet silent read write only readonly ro rw headless
	dev development prod production staging test stable beta localhost host bridge always never missing
	chrome chromium firefox webkit msedge vision pdf utc
	bind volume type src source dst target cd echo cat set export`)

// settingWords are the last words of flags that usually take a name, a number or a choice.
var settingWords = strings.Fields(`
	transport mode level format protocol type scheme encoding locale lang language timezone tz browser channel caps
	host hostname domain port region zone profile project workspace org organization team owner repo repository
	branch name namespace context cluster db database schema table bucket index collection model provider version
	dir directory folder path root file config output cache workdir volume mount network platform pull publish
	tools toolset toolsets features services scope scopes include exclude enable disable environment
	timeout limit size memory cpus interval retries python drop opt`)

var (
	// namePart matches one word in lower, upper or camel case, a small number, or a term such as v2, s3 or k8s.
	namePart = lazy.Regexp(`^([A-Z]?[a-z]{1,14}([A-Z][a-z]{2,13}){0,3}|[A-Z]{1,12}|\d{1,5}|` +
		`[a-z]{1,3}\d{1,2}[a-z]?|\d[a-z]|(python|sqlite|oauth)\d)$`)
	number         = lazy.Regexp(`^(\d{1,5}(ms|[smhdkg]|[KMG]i?B?)?|v?\d{1,3}(\.\d{1,4}){1,3})$`)
	pathStart      = lazy.Regexp(`^(\.{0,2}|~|[A-Za-z]:)([/\\]|$)`)
	referenceStart = lazy.Regexp(`^` + markClass + `([/\\]|` + markClass + `)`)
	fileEnding     = lazy.Regexp(`\.([cm]?[jt]s|py|rb|php|sh|jar|dll|exe|` +
		`jsonc?|ya?ml|toml|ini|conf|env|txt|md|csv|db|sqlite3?|log)$`)
	hostFlag = lazy.Regexp(`(?i)(^|[-_.])(host|hostname|domain)$`)
	hostName = lazy.Regexp(`^([a-z\d-]+\.)+[a-z]{2,}$`)
	// zoneName matches a time zone, or a region of a cloud.
	zoneName = lazy.Regexp(`^((Africa|America|Asia|Australia|Europe|Pacific)/[A-Z][A-Za-z_]+|` +
		`[a-z]{2}-(central|(north|south)?(east|west)?)-?\d)$`)
	packageSpec = lazy.Regexp(
		`^(@[a-z][\w.-]*/[a-z][\w.-]*(@latest|@[\d.]+)?|[a-z][\w.-]*(@latest|(@|==)\d+\.[\d.]+))$`)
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

// isSetting reports whether a flag or a name ends in one of the [settingWords].
func isSetting(name string) bool {
	words := splitAt(strings.ToLower(name), "-_.")
	return len(words) > 0 && slices.Contains(settingWords, words[len(words)-1])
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
		if len(items) > 1 && mayBeLogin(items[0], items[1]) {
			return false
		}
		isHarmlessAlone := func(item string) bool { return isHarmlessItem("", item) }
		return isHarmlessItem(owner, items[0]) && all(items[1:], isHarmlessAlone)
	})
}

// mayBeLogin reports whether the parts around a colon could be a user and a password, as in admin:12345.
// Ports, hosts with a dot, mounts and switches could not.
func mayBeLogin(before, after string) bool {
	isUser := before != "localhost" && strings.Trim(before, "0123456789") != "" &&
		!strings.ContainsAny(before, `./\`) && !strings.ContainsFunc(before, isMark)
	return isUser && !isPath(after) && after != "true" && after != "false" && len(splitAt(after, "")) > 0
}

func isHarmlessItem(name, text string) bool {
	switch {
	case isPath(text):
		return isPlainPath(text) && !strings.Contains(text, " -")
	case packageSpec().MatchString(text):
		return all(splitAt(text, "@/="), isPlainName)
	case fileEnding().MatchString(text), zoneName().MatchString(text),
		hostFlag().MatchString(name) && hostName().MatchString(text):
		return isPlainPath(text) && !strings.Contains(text, " ")
	// After a flag that is not known, such as --code, a longer number may be a PIN.
	case strings.HasPrefix(name, "--") && !isSetting(name) && len(text) > 3 && strings.Trim(text, "0123456789") == "":
		return false
	}
	isCommon := func(word string) bool { return slices.Contains(commonWords, strings.ToLower(word)) }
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
		return slices.Contains(commonWords, part) || slices.Contains(settingWords, part) ||
			slices.Contains(shortFlagWords, part)
	})
}

// shortFlagWords are the other words that programs take after a single dash.
var shortFlagWords = strings.Fields(`
	it ti lc jar cp classpath log token key secret password user url Command File NoProfile`)
