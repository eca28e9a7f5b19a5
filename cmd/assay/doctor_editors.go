package main

import (
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/cmd/assay/internal/editors"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// examineEditors looks at the entries that guard one of the names, or without names at all entries.
func (a *app) examineEditors(home string, names []string) (found []symptom) {
	servers, unreadable := editors.List(".", home)
	for _, err := range unreadable {
		found = append(found, symptom{Subject: "editor", Status: warning, Message: err.Error()})
	}
	// A lockfile that cannot be read is reported with the pins.
	pins, unknown := a.pinsInReach()
	for _, s := range servers {
		asked := len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return manifest.Name(localName(name)).Lower() == s.Guards.Name.Lower() })
		entry := symptom{Subject: fmt.Sprintf("%s:%d", s.Place, s.Line), Status: broken, Run: "assay config wrap"}
		if s.Root == "" {
			entry.Run += " --global"
		}
		switch _, pinned := lock.Lookup(pins, s.Guards.Name); {
		case !asked || s.Disabled:
			continue
		case s.Guards.Name == "":
			entry.Status, entry.Message = warning, fmt.Sprintf("%q has no guard", s.Key)
		case s.LostProgram():
			entry.Message = fmt.Sprintf("the PATH or command of %q does not lead to assay", s.Key)
		case !pinned && unknown == nil && len(names) == 0 && !s.NamesLockfile(home):
			entry.Message, entry.Run = fmt.Sprintf("%q guards %s, which is not pinned", s.Key, s.Guards.Name), "assay install "+string(s.Guards.Name)
		default:
			continue
		}
		found = append(found, entry)
	}
	return found
}
