// Package secret recognises credentials, so that they can be kept out of files and messages.
// It is not supported API.
//
// [InVariable] and [Within] say which values are credentials. A [Set] finds those values in a text,
// also where the text has escaped, encoded or wrapped them. A value that was hashed or encrypted is not found.
package secret

import (
	"encoding/base64"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/assay-mcp/assay/signing/lazy"
)

const (
	// MinLength keeps short values, which turn up in ordinary text, from counting as a leak.
	MinLength = 6
	// minWordLength is the same limit for a value that could be an ordinary word or number.
	minWordLength = 12
)

var (
	secretName = lazy.Regexp(`(?i)(token|secret|passw(or)?d|passphrase|credentials?|cookie|` +
		`(api|access|secret|private)key|(^|[-_.])(key|pat|pass|pw|auth|authorization|bearer|jwt)|[-_.]pwd)$`)
	possibleSecretName = lazy.Regexp(`(?i)token|secret|passw|passphrase|credential|bearer|cookie|` +
		`connection[-_]?string|key$|(^|[-_.])(auth|authorization|pass|pwd?|pat|pin|otp|jwt|dsn|sig|signature)$|` +
		`(api|access)[-_]?key|key[-_]?\d+$`)
	issuedToken = lazy.Regexp(`(^|[^A-Za-z0-9])((sk|rk|pk|gh[pousr]|github_pat|glpat|xox[a-z]|xapp|hf|ntn|sbp|` +
		`lin_api|pplx|tvly|figd|dapi)[-_][\w-]*[A-Za-z0-9]{12,}|(AKIA|ASIA|AIza|eyJ)[\w-]{12})`)
	uuid          = lazy.Regexp(`[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`)
	longRun       = lazy.Regexp(`[A-Za-z0-9]{16,}`)
	authScheme    = lazy.Regexp(`(?i)(?:^|[:="'] *)(bearer|basic|token) +([^\s"']+)(?:$|["'])`)
	urlPassword   = lazy.Regexp(`[a-z]*://[^/@:\s"\[]*:([^\s"]+)@`)
	urlUser       = lazy.Regexp(`://([^/@:\s"?#]+):?@`)
	plainFileName = lazy.Regexp(`^/?[a-z_.-]+\.\w+$`)
	// tokenCharacters matches hex and base64, but no flag and no absolute path.
	tokenCharacters = lazy.Regexp(`^[\w+][\w+/-]*=*$`)
	// portAndPath matches an ordinary URL that has an "@" in its path or query.
	portAndPath = lazy.Regexp(`^https?://(localhost|[^:]+\.[^:]+):\d{1,5}[/?#]`)
	assignment  = lazy.Regexp(`([\w.-]+)=([^\s"'&;]+)`)
	namedValue  = lazy.Regexp(`([\w.-]+)["']? *[=:] *(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'&;,{}?]+))`)
)

// IsName reports whether a variable, flag or header of that name holds a credential.
func IsName(name string) bool { return secretName().MatchString(name) }

// MayBeName is a wider [IsName], for callers that lose little by a wrong guess.
func MayBeName(name string) bool { return IsName(name) || possibleSecretName().MatchString(name) }

// IsIssuedToken reports whether text has a token with the prefix of a well-known service.
func IsIssuedToken(text string) bool {
	// A name such as hf-documentation has such a prefix too, but no digit or capital letter.
	token := issuedToken().FindString(text)
	return strings.ContainsFunc(token, unicode.IsDigit) || strings.ContainsFunc(token, unicode.IsUpper)
}

// LooksRandom reports whether text has a part that looks generated, as tokens do.
func LooksRandom(text string) bool {
	for _, run := range longRun().FindAllString(text, -1) {
		mixedCase := run != strings.ToLower(run) && run != strings.ToUpper(run)
		if strings.ContainsAny(run, "0123456789") || mixedCase && len(run) >= 24 {
			return true
		}
	}
	return IsIssuedToken(text) || uuid().MatchString(text)
}

// IsToken is a narrower [LooksRandom], for a word that nothing else marks as a credential. The whole word must look
// generated, so a path, a package or a name with a number in it does not count.
func IsToken(word string) bool {
	isMixed := func(run string) bool { return len(strings.FieldsFunc(run, unicode.IsLetter)) >= 3 }
	return tokenCharacters().MatchString(word) && !IsFile(word) &&
		slices.ContainsFunc(longRun().FindAllString(word, -1), isMixed)
}

// IsDistinctive reports whether a value is unlikely to stand in a text by chance.
func IsDistinctive(value string) bool {
	if len(value) >= minWordLength {
		return true
	}
	isPartOfWord := func(r rune) bool { return r <= unicode.MaxASCII && unicode.IsLetter(r) || r == '-' || r == '_' }
	isWord, isNumber := strings.TrimFunc(value, isPartOfWord) == "", strings.Trim(value, "v0123456789.") == ""
	return len(value) >= MinLength && !isWord && !isNumber
}

// IsFile reports whether a value names a file that holds a credential, and so is none itself.
// A leading slash alone does not show that, since base64 can start with one. Nor does an ending alone.
func IsFile(value string) bool {
	if _, err := os.Stat(value); err == nil {
		return true
	}
	hasEnding := slices.Contains([]string{".json", ".pem", ".key", ".p12"}, filepath.Ext(value))
	hasFolder := strings.LastIndexAny(value, `/\`) > 0
	return hasEnding && (hasFolder || plainFileName().MatchString(value))
}

// InVariable returns the credentials that an environment variable holds.
func InVariable(name, value string) []string {
	if IsName(name) || IsIssuedToken(value) || MayBeName(name) && LooksRandom(value) {
		return Parts(value)
	}
	// A sentence, such as a commit's message in CI, may speak of tokens without holding one.
	if strings.Count(value, " ") > 2 && !strings.HasPrefix(value, "{") && !strings.Contains(value, "=") {
		return nil
	}
	return Within(value)
}

// Parts returns a value that is known to be a credential, and the credentials within it.
func Parts(value string) []string {
	value = strings.TrimSpace(value)
	if IsFile(value) {
		return nil
	}
	parts := []string{value}
	if _, password, found := strings.Cut(value, ":"); found && !strings.HasPrefix(password, "//") {
		parts = append(parts, password)
	}
	// A private key has many lines, and each line reveals a part of it.
	for line := range strings.Lines(value) {
		if LooksRandom(line) {
			parts = append(parts, strings.TrimSpace(line))
		}
	}
	return append(onlyDistinctive(parts), Within(value)...)
}

// Within returns the credentials in a URL, a header, a connection string or a JSON document.
func Within(text string) []string {
	found := URLPasswords(text)
	// Package indexes and git hosts also take a token in place of the user's name.
	for _, match := range urlUser().FindAllStringSubmatch(text, -1) {
		if LooksRandom(match[1]) {
			found = append(found, match[1])
		}
	}
	for _, match := range authScheme().FindAllStringSubmatch(text, -1) {
		if !strings.EqualFold(match[1], "basic") {
			found = append(found, match[2])
		} else if login, err := base64.StdEncoding.DecodeString(match[2]); err == nil {
			_, password, _ := strings.Cut(string(login), ":")
			found = append(found, match[2], password)
		}
	}
	for _, match := range namedValue().FindAllStringSubmatch(text, -1) {
		if value := match[2] + match[3] + match[4]; IsName(match[1]) || MayBeName(match[1]) && LooksRandom(value) {
			found = append(found, value)
		}
	}
	// A member of a document may hold a query or a connection string of its own.
	for _, match := range assignment().FindAllStringSubmatch(text, -1) {
		if IsName(match[1]) {
			found = append(found, match[2])
		}
	}
	for _, value := range found {
		if decoded, err := url.PathUnescape(value); err == nil && decoded != value {
			found = append(found, decoded)
		}
	}
	return onlyDistinctive(found)
}

// URLPasswords returns the password of each URL in text, also one that has "/" or "#" without an escape.
func URLPasswords(text string) (passwords []string) {
	for _, match := range urlPassword().FindAllStringSubmatch(text, -1) {
		if !portAndPath().MatchString(match[0]) {
			untilFirstAt, _, _ := strings.Cut(match[1], "@")
			passwords = append(passwords, match[1], untilFirstAt)
		}
	}
	return passwords
}

func onlyDistinctive(values []string) []string {
	return slices.DeleteFunc(values, func(value string) bool { return !IsDistinctive(value) || IsFile(value) })
}
