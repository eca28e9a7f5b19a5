package lock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/secret"
)

// secretWord is narrower than [secret.IsName], since a flag such as --key or --auth often takes an ordinary word.
const secretWord = `(?:api[-_]?key|access[-_]?key|secret[-_]?key|token|secret|password|passwd|passphrase|` +
	`[-_](?:pass|pwd?))`

var (
	secretFlag = lazy.Regexp(`(?i)^--?[a-z_-]*` + secretWord + `$`)
	// ordinaryHeader matches the headers that are known to carry no credential, so a server may repeat their values.
	ordinaryHeader = lazy.Regexp(`(?i)^(accept.*|content-.*|user-agent|origin|referer|host|` +
		`.*-(version|tools|toolsets|region|workspace|project|team|org|organization|tenant|url))$`)
	// settingName and settingValue match a variable that only configures a server. A URL has no user and no query.
	settingName = lazy.Regexp(`(?i)(^|_)(level|mode|env|format|lang|locale|tz|timezone|region|version|timeout|` +
		`limit|size|results|rows|bytes|ms|seconds|port|host|url|endpoint|path|dirs?|file|tools|toolsets)$`)
	settingValue = lazy.Regexp(`^(https?://[\w.-]+(:\d+)?)?[\w.,/ -]*$`)
	// credentialFile matches the variables that name a file or a socket with which a server can sign in.
	credentialFile = lazy.Regexp(`(?i)(^|_)(key|auth|cert|account|identity|kubeconfig|netrc|pgpassfile)(_|$)`)
	// commonID matches a UUID, a commit or a digest. As a rule these name something, and are no credential.
	commonID = lazy.Regexp(`(?i)\b([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{40}|[\da-f]{64})\b`)
	// literalSecret matches a secret that is not a placeholder: in an assignment, in JSON or in a header.
	literalSecret = lazy.Regexp(`(?i)(?:^|[?&;=])[\w.-]*` + secretWord + `=[^$&"']` +
		`|"[\w.-]*` + secretWord + `" *: *"[^$"{]` +
		`|(?:^(?-i:-H)?|=)(?:x-[a-z-]*` + secretWord + `|api-key): *[^$\s]` +
		`|authorization"?: *"?(?:bearer|basic|token) +[^$\s]`)
)

// isAssaySecret reports whether a variable holds one of Assay's own credentials. ASSAY_KEY only names a file.
func isAssaySecret(name string) bool {
	name = strings.ToUpper(name)
	if name == "ASSAY_DATABASE_URL" || name == "ASSAY_COLLECTOR_HEADERS" {
		return true
	}
	return strings.HasPrefix(name, "ASSAY_") && name != "ASSAY_KEY" && secret.IsName(name)
}

// RefuseSecrets fails if the launch seems to contain a credential, or has one from this process's environment. It
// catches mistakes, not every secret.
func (l Launch) RefuseSecrets() error {
	if err := l.RefuseEvidentSecrets(); err != nil {
		return err
	}
	text := strings.Join(l.Command, " ") + " " + l.URL
	if name := (Launch{}).leakedVariable(text, Environment{}); name != "" {
		return fmt.Errorf("the launch holds the value of %s, which would be committed with the lockfile; "+
			"write '${%[1]s}' in its place, in single quotes", name)
	}
	return nil
}

// RefuseEvidentSecrets is the part of [Launch.RefuseSecrets] that judges by the words alone, and so is quick.
func (l Launch) RefuseEvidentSecrets() error {
	words := append(slices.Clone(l.Command), l.URL)
	// One word may be a whole script, as after "sh -c".
	scriptWords := strings.Fields(quotes.Replace(strings.Join(words, " ")))
	if holdsSecret(words) || holdsSecret(scriptWords) {
		return errors.New("the launch seems to hold a secret, which would be committed with the lockfile; " +
			"put it in a variable and write '${VARIABLE}' in its place, in single quotes")
	}
	return nil
}

var quotes = strings.NewReplacer(`"`, "", `'`, "")

// holdsSecret reports whether a word is a credential, judged by its own form or by the flag before it.
func holdsSecret(words []string) bool {
	isLiteral := func(value string) bool { return value != "" && !strings.HasPrefix(value, "$") }
	isGenerated := func(value string) bool {
		return secret.LooksRandom(placeholder.ReplaceAllString(value, " ")) && !secret.IsFile(value)
	}
	previous := ""
	for _, word := range words {
		isFlagValue := strings.HasPrefix(previous, "-") && isLiteral(word) && word[0] != '-'
		switch {
		case isFlagValue && secretFlag().MatchString(previous),
			isFlagValue && secret.MayBeName(previous) && !strings.Contains(previous, "=") && isGenerated(word),
			isBareToken(previous, word),
			literalSecret().MatchString(word),
			slices.ContainsFunc(secret.URLPasswords(word), isLiteral),
			slices.ContainsFunc(secret.Within(word), isGenerated),
			secret.IsIssuedToken(word) && isGenerated(word):
			return true
		}
		previous = word
	}
	return false
}

// isBareToken reports whether a word is a credential that no flag announces. After a flag, such a word is more often
// the id of a project.
func isBareToken(previous, word string) bool {
	isPositional := previous != "" && (!strings.HasPrefix(previous, "-") || strings.Contains(previous, "="))
	return isPositional && secret.IsToken(commonID().ReplaceAllString(word, "id"))
}

// RefuseSecretsIn fails if a manifest that was made on this machine holds a credential from env, or gives a value to an
// input that it marks as secret. What the launch sends as a credential counts as one, whatever its name.
func (l Launch) RefuseSecretsIn(m *manifest.Manifest, env Environment) error {
	const advice = "keep the server from repeating it in its definitions"
	text := string(m.Bytes())
	if name := l.leakedVariable(text, env); name != "" {
		return fmt.Errorf("the manifest would hold the value of %s; %s", name, advice)
	}
	if secret.NewSet(l.credentials(env)...).FoundIn(text) {
		return errors.New("the manifest would hold a secret from the server's command or URL; " + advice)
	}
	document, err := launch.Parse(m.Contents().Server)
	if err != nil {
		return errors.New("the server document's packages or remotes do not follow the server.json schema")
	}
	var inputs []launch.Input
	for _, p := range document.Packages {
		inputs = slices.Concat(inputs, p.Variables, p.Transport.Headers, p.Arguments, p.RuntimeArguments)
	}
	for _, r := range document.Remotes {
		inputs = append(inputs, r.Headers...)
	}
	for _, input := range inputs {
		if input.Secret && input.Value != "" && !strings.Contains(input.Value, "{") {
			return fmt.Errorf(`the server document gives a value for the secret %.80q; `+
				`remove it, or write a variable such as "{token}"`, input.Name)
		}
	}
	return nil
}

// MayBeCredential reports whether a variable of the launch may give the server a credential. That holds for every
// variable, except one that is recognisably a path or a setting.
func (l Launch) MayBeCredential(name string, env Environment) bool {
	value := env.Get(name)
	switch {
	case secret.MayBeName(name), credentialFile().MatchString(name), slices.Contains(l.headerVariables(), name):
		return true
	case isLocalPath(value):
		return false
	case slices.Contains(Launch{URL: l.URL, Command: l.Command}.Variables(), name):
		return true
	}
	inOrdinaryHeader := slices.Contains(Launch{Headers: l.Headers}.Variables(), name)
	isSetting := inOrdinaryHeader || settingName().MatchString(name) || len(value) < secret.MinLength
	return !isSetting || !settingValue().MatchString(value) || secret.LooksRandom(value)
}

// isLocalPath reports whether a value is an absolute path in one of this machine's top folders. A leading slash alone
// does not show that, since base64 and the path of a webhook have one too.
func isLocalPath(value string) bool {
	if !filepath.IsAbs(value) {
		return false
	}
	for parent := filepath.Dir(value); parent != filepath.Dir(parent); parent = filepath.Dir(value) {
		value = parent
	}
	_, err := os.Stat(value)
	return err == nil
}

// leakedVariable returns the name of a variable whose credential is in text, or "".
func (l Launch) leakedVariable(text string, env Environment) string {
	marked := l.headerVariables()
	for _, pair := range env.filter(func(string) bool { return true }) {
		name, value, _ := strings.Cut(pair, "=")
		if secret.NewSet(credentialsIn(name, value, marked)...).FoundIn(text) {
			return name
		}
	}
	return ""
}

// headerVariables returns the variables that are sent in a header which may be a credential.
func (l Launch) headerVariables() []string {
	isOrdinary := func(h Header) bool { return ordinaryHeader().MatchString(h.Name) }
	return Launch{Headers: slices.DeleteFunc(slices.Clone(l.Headers), isOrdinary)}.Variables()
}

// credentialsIn returns the credentials in a variable. One that is among the marked ones holds a credential,
// whatever its name.
func credentialsIn(name, value string, marked []string) []string {
	if slices.Contains(marked, name) {
		return secret.Parts(value)
	}
	return secret.InVariable(name, value)
}

// Secrets returns the credentials that the server is given. marked names variables that are known to hold one.
func (l Launch) Secrets(env Environment, marked []string) secret.Set {
	var values []string
	if names := l.Variables(); len(names) > 0 {
		values, marked = l.credentials(env), slices.Concat(marked, l.headerVariables())
		for _, name := range names {
			values = append(values, credentialsIn(name, env.Get(name), marked)...)
		}
	}
	if target, err := l.TargetIn(env, ""); err == nil && len(l.Command) > 0 {
		// A command also gets the addresses of proxies and package indexes, which may have a login in them.
		for _, pair := range target.Env {
			if strings.Contains(pair, "://") && strings.Contains(pair, "@") {
				values = append(values, secret.Within(pair)...)
			}
		}
	}
	return secret.NewSet(values...)
}

// credentials returns the values that the command or the URL marks as credentials, once it is filled in.
func (l Launch) credentials(env Environment) (values []string) {
	fill := func(match string) string { return env.Get(match[2 : len(match)-1]) }
	previous := ""
	for _, written := range append(slices.Clone(l.Command), l.URL) {
		word := placeholder.ReplaceAllStringFunc(written, fill)
		if word != written && isBareToken(previous, word) {
			values = append(values, word)
		}
		if flag, value, _ := strings.Cut(word, "="); secretFlag().MatchString(flag) {
			values = append(values, secret.Parts(value)...)
		} else if secretFlag().MatchString(previous) && !strings.HasPrefix(word, "--") {
			values = append(values, secret.Parts(word)...)
		}
		values, previous = append(values, secret.Within(word)...), word
	}
	return values
}
