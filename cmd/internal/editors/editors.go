// Package editors reads and changes the files in which MCP clients keep their servers.
//
// [InProject] and [OfUser] find the files, and [Read] lists the servers in one. A [Plan] puts guards in front of
// servers, and a [Check] reports entries that lack one. A change touches only its own entries, and [Backups.Revert]
// undoes it. docs/editors.md lists the files and the rules.
//
// The files hold secrets, so no exported field and no error contains a value from one, apart from names. An editor is
// not asked how it reads a file: its rules are written down here, and an entry that cannot be understood is refused.
package editors

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

const program = "assay"

// Argv returns the command that starts a server's guard. It is the same in every file and allowlist.
func Argv(name manifest.Name) ([]string, error) {
	if strings.HasPrefix(string(name), "-") {
		return nil, fmt.Errorf("%s cannot be guarded in an editor: a command line would read its name as a flag", name)
	}
	return []string{program, "guard", string(name)}, nil
}

// List returns the servers in the files of dir's repository and of this user,
// and an error for each file that cannot be read. home is ASSAY_HOME.
func List(dir, home string) (servers []*Server, errs []error) {
	places, err := InProject(dir, home)
	if err != nil {
		errs = append(errs, err)
	}
	ofUser, err := OfUser()
	if err != nil {
		errs = append(errs, err)
	}
	for _, place := range append(places, ofUser...) {
		f, err := Read(place)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		servers = append(servers, f.Servers...)
	}
	return servers, errs
}

// WithoutGuard returns the servers that an editor starts without a guard, from this user's files and from those at
// the top of each project. It searches no deeper, so that it is quick, and it skips a file that cannot be read.
func WithoutGuard(projects []string) (servers []*Server) {
	places, _ := OfUser()
	for _, root := range projects {
		found, _ := existing(root)
		places = append(places, found...)
	}
	read := map[string]bool{}
	for _, place := range places {
		if read[place.Path] {
			continue
		}
		read[place.Path] = true
		if f, err := Read(place); err == nil {
			isHarmless := func(s *Server) bool { return s.Guards.Name != "" || s.Disabled }
			servers = append(servers, slices.DeleteFunc(f.Servers, isHarmless)...)
		}
	}
	return servers
}
