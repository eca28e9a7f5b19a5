package lock

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/manifest"
)

// minSecretLength keeps short values, which turn up in ordinary text, from counting as a leak.
const minSecretLength = 12

const secretWord = `(?:api[-_]?key|access[-_]?key|secret[-_]?key|token|secret|password|passwd)`

var (
	secretVariable = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(?:^|_)(?:` + secretWord + `|key|pat|credentials?)$`)
	})
	secretFlag = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^--?[a-z_-]*` + secretWord + `$`) })
	// These match a value that is spelled out, which is one that does not start with a placeholder.
	secretAssigned = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(?:^|[?&;])[a-z_-]*` + secretWord + `=[^$&]`) })
	secretInURL    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/@:\s]*:[^$/@\s][^/@\s]*@`) })
	secretBearer   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)authorization: *(?:bearer|basic) +[^$\s]`) })
)

func ownSecret(name string) bool {
	name = strings.ToUpper(name)
	return strings.HasPrefix(name, "ASSAY_") && (name == "ASSAY_DATABASE_URL" || name == "ASSAY_COLLECTOR_HEADERS" || name != "ASSAY_KEY" && secretVariable().MatchString(name))
}

// RefuseSecrets fails if the launch seems to spell out a credential. It catches slips, not every secret.
func (l Launch) RefuseSecrets() error {
	words := append(slices.Clone(l.Command), l.URL)
	for i, word := range words {
		afterFlag := i > 0 && secretFlag().MatchString(words[i-1]) && word != "" && !strings.ContainsAny(word[:1], "$-")
		if afterFlag || secretAssigned().MatchString(word) || secretInURL().MatchString(word) || secretBearer().MatchString(word) {
			return errors.New("the launch seems to hold a secret, which would be committed with the lockfile; put it in a variable and write '${VARIABLE}' in its place, in single quotes")
		}
	}
	if name := leaked([]byte(strings.Join(words, " "))); name != "" {
		return fmt.Errorf("the launch holds the value of %s, which would be committed with the lockfile; write '${%[1]s}' in its place, in single quotes", name)
	}
	return nil
}

type serverInput struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Secret bool   `json:"isSecret"`
}

// RefuseSecrets fails if a manifest that was made on this machine holds a credential from the
// environment, or gives a value to a variable or header that it marks as secret.
func RefuseSecrets(m *manifest.Manifest) error {
	if name := leaked(m.Bytes()); name != "" {
		return fmt.Errorf("the manifest would hold the value of %s; keep the server from repeating it in its definitions", name)
	}
	var server struct {
		Packages []struct {
			Inputs []serverInput `json:"environmentVariables"`
		} `json:"packages"`
		Remotes []struct {
			Inputs []serverInput `json:"headers"`
		} `json:"remotes"`
	}
	if err := json.Unmarshal(m.Contents().Server, &server); err != nil {
		return errors.New("the server document's packages or remotes do not follow the server.json schema")
	}
	var inputs []serverInput
	for _, p := range server.Packages {
		inputs = append(inputs, p.Inputs...)
	}
	for _, r := range server.Remotes {
		inputs = append(inputs, r.Inputs...)
	}
	for _, input := range inputs {
		if input.Secret && input.Value != "" && !strings.Contains(input.Value, "{") {
			return fmt.Errorf(`the server document gives a value for the secret %.80q; remove it, or write a variable such as "{token}"`, input.Name)
		}
	}
	return nil
}

// isPath spares a variable such as ASSAY_KEY, which names a file.
func isPath(value string) bool {
	_, err := os.Stat(value)
	return err == nil || filepath.IsAbs(value)
}

// leaked returns the name of a secret variable whose value text holds, or "".
func leaked(text []byte) string {
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		if len(value) >= minSecretLength && secretVariable().MatchString(name) && !isPath(value) && bytes.Contains(text, []byte(value)) {
			return name
		}
	}
	return ""
}
