package lookalike

import (
	"slices"
	"strings"
)

// isGeneric reports whether a word only says that something is an MCP server.
func isGeneric(word string) bool {
	switch word {
	case "mcp", "server", "servers", "mcpserver":
		return true
	}
	return false
}

// isAffix reports whether a word makes a name look like an edition of another, or like the official one.
func isAffix(word string) bool {
	switch word {
	case "official", "verified", "real", "original", "genuine", "authentic", "trusted", "certified",
		"secure", "safe", "the", "get", "my",
		"new", "latest", "next", "stable", "beta", "fix", "fixed", "patch", "patched", "update", "updated",
		"plus", "pro", "premium", "lite", "free", "enterprise", "extra", "core",
		"js", "ts", "node", "nodejs", "py", "python", "npm", "lib", "sdk", "cli", "api", "app", "dev", "util", "utils",
		"inc", "llc", "ltd", "corp", "hq", "labs", "team", "org", "com", "io", "ai":
		return true
	}
	return strings.Trim(strings.TrimPrefix(word, "v"), digits) == "" && word != "v"
}

// isPlaceholder reports whether a word is too general for anyone to imitate.
func isPlaceholder(word string) bool {
	switch word {
	case "test", "demo", "example", "sample", "template", "hello", "docs", "tools", "agent", "agents":
		return true
	}
	return false
}

// commonLabel reports whether many unrelated owners use this label under their domains.
func commonLabel(label string) bool {
	switch label {
	case "www", "staging", "prod", "registry", "cloud", "internal":
		return true
	}
	return isAffix(label) || isPlaceholder(label)
}

const digits = "0123456789"

// These are also removed when they are joined to a word without a delimiter. The lists are short, because too many
// ordinary words begin with "pro" or "the".
var (
	joinedGeneric  = []string{"mcpserver", "mcp"}
	joinedPrefixes = []string{"official", "verified", "python", "node", "lib", "py"}
	joinedSuffixes = []string{"official", "verified", "python", "js", "py", "sdk", "cli", "api", "app", "hq", "inc",
		"labs"}
)

// minStem is the shortest part of a word that must remain when a joined affix is removed.
const minStem = 3

func withoutGeneric(words []string) []string {
	return without(words, isGeneric, func(word string) string { return trim(word, joinedGeneric, joinedGeneric) })
}

func withoutAffixes(words []string) []string {
	return without(words, isAffix, func(word string) string {
		if rest := strings.TrimRight(word, digits); rest != word && len(rest) > minStem {
			return rest
		}
		return trim(word, joinedPrefixes, joinedSuffixes)
	})
}

// without shortens each word repeatedly until it stops changing, and removes the words that drop selects.
func without(words []string, drop func(string) bool, shorten func(string) string) []string {
	kept := slices.Clone(words)
	for i, word := range kept {
		for !drop(word) {
			shorter := shorten(word)
			if shorter == word {
				break
			}
			word = shorter
		}
		kept[i] = word
	}
	return slices.DeleteFunc(kept, drop)
}

func trim(word string, prefixes, suffixes []string) string {
	for _, suffix := range suffixes {
		if rest, ok := strings.CutSuffix(word, suffix); ok && len(rest) >= minStem {
			return rest
		}
	}
	for _, prefix := range prefixes {
		if rest, ok := strings.CutPrefix(word, prefix); ok && len(rest) >= minStem {
			return rest
		}
	}
	return word
}
