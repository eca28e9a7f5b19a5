package diff

import (
	"encoding/json"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Manifests returns all that differs between two releases. If old is nil, everything is added.
func Manifests(old, new *manifest.Manifest) []Change {
	var parts []manifest.Definition
	var dynamic []manifest.Kind
	if old != nil {
		parts, dynamic = old.Parts(), old.Contents().Dynamic
	}
	changes := Definitions(parts, new.Parts())
	// A list that turns dynamic is no longer checked, which no definition shows.
	if now := new.Contents().Dynamic; !slices.Equal(dynamic, now) {
		field := Field{Pointer: "/dynamic", Old: lists(dynamic), New: lists(now)}
		changes = append(changes, Change{Op: Changed, Kind: manifest.KindServer, Name: string(new.Ref().Name), Fields: []Field{field}})
	}
	return changes
}

func lists(kinds []manifest.Kind) json.RawMessage {
	names := []string{}
	for _, kind := range kinds {
		names = append(names, kind.List())
	}
	data, _ := json.Marshal(names)
	return data
}

// Listings returns what differs in what a model reads. Of the greetings it compares only the
// instructions, since serverInfo changes with every build.
func Listings(old, new manifest.Listing) []Change {
	return Definitions(append(old.Instructions(), old.Definitions...), append(new.Instructions(), new.Definitions...))
}
