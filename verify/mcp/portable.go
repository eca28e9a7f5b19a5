package mcp

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"
)

// PortableSeparator stands between the prefix and the server's own name in a portable name that needed no change.
const PortableSeparator = "__"

const (
	maxPortableLength = 64
	hashLength        = 12
	// minPrefixLength is how much of a prefix is kept, however long the name is.
	minPrefixLength = 10
)

// PortableName joins a gateway's prefix and a server's own name into a name that every client accepts: at most 64
// letters, digits, hyphens and underscores. The result depends on nothing else, so it stays the same as servers and
// tools come and go.
//
// A name that has to be changed or shortened ends in a hash, and never has the separator. So it cannot equal an
// unchanged name.
func PortableName(prefix, name string) string {
	plain := prefix + PortableSeparator + name
	unambiguous := strings.Index(plain, PortableSeparator) == len(prefix)
	if unambiguous && len(plain) <= maxPortableLength && !strings.ContainsFunc(plain, isUnportable) {
		return plain
	}
	sum := sha256.Sum256([]byte(prefix + "/" + name))
	hash := strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:hashLength])
	prefix, name = portableWords(prefix), portableWords(name)
	room := maxPortableLength - hashLength - len("__")
	name = name[:min(len(name), room-min(len(prefix), minPrefixLength))]
	prefix = prefix[:min(len(prefix), room-len(name))]
	return portableWords(prefix + "_" + name + "_" + hash)
}

// EndsInHash reports whether a name looks like one that [PortableName] has changed.
func EndsInHash(name string) bool { return len(name)-strings.LastIndex(name, "_")-1 == hashLength }

func isUnportable(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// portableWords replaces each run of underscores and other characters with one underscore.
func portableWords(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '_' || isUnportable(r) }), "_")
}
