package editors

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
)

// open returns text that may be shown, with a placeholder for each of the editor's references.
func (t *translation) open(text string) string {
	return t.server.replaceReferences(text, func(spelled string, r reference) string { return t.placeholder(r.variable, spelled) })
}

// hide returns one placeholder for the whole text.
func (t *translation) hide(label, text string) string {
	if text == "" {
		return ""
	}
	name := variableName(t.server.Key, label)
	t.server.replaceReferences(text, func(spelled string, r reference) string {
		if spelled == text {
			name = r.variable
		}
		return ""
	})
	if value, _ := t.server.expand(text); signs().name.MatchString(label) || slices.Contains([]string{"argument", "login", "path", "address"}, label) || tokenLike(value) {
		t.remember(value)
	}
	return t.placeholder(name, text)
}

func (t *translation) placeholder(name, value string) string {
	for base, n := name, 2; !t.free(name, value); n++ {
		name = base + "_" + strconv.Itoa(n)
	}
	t.add(name, value)
	return "${" + name + "}"
}

func (t *translation) free(name, value string) bool {
	old, taken := t.env[name]
	return !taken || old == value
}

func (t *translation) add(name, value string) {
	if _, known := t.env[name]; !known {
		t.env[name], t.added = value, append(t.added, name)
	}
}

func (t *translation) remember(secret string) {
	if len(secret) >= minSecretLength {
		t.secrets = append(t.secrets, secret)
	}
}

// inEnvironment calls f with the entry's variables set in this process, as its guard will have them.
func (t *translation) inEnvironment(f func() error) error {
	values := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(t.env)) {
		value, missing := t.server.expand(t.env[name])
		if missing != "" {
			if value = os.Getenv(name); value == "" {
				return fmt.Errorf("it has to be started to be pinned, and needs a value for %s; set that variable for this run", missing)
			}
		}
		values[name] = value
	}
	for name, value := range values {
		if old, was := os.LookupEnv(name); was {
			defer os.Setenv(name, old)
		} else {
			defer os.Unsetenv(name)
		}
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("cannot set the variable %.80q: %w", name, err)
		}
	}
	return f()
}
