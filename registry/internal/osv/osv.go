// Package osv finds the advisories about a package version, in a folder of OSV archives.
//
// An archive is a zip file of records in the OSV schema, such as the all.zip that osv.dev exports for each ecosystem.
// [Folder.Load] reads them, and [Database.Affecting] looks a package up. The package uses no network. If it cannot
// tell whether a version is in an advisory's range, the version counts as affected.
package osv

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/assay-mcp/assay/verify/launch"
)

// An Ecosystem is a package registry, as OSV names it.
type Ecosystem string

// The ecosystems whose advisories are read.
const (
	NPM  Ecosystem = "npm"
	PyPI Ecosystem = "PyPI"
)

// compare orders two versions of the ecosystem. It returns false if either is malformed.
func (e Ecosystem) compare(a, b string) (order int, ok bool) {
	if e == PyPI {
		return launch.PyPI.CompareVersions(a, b)
	}
	return launch.NPM.CompareVersions(a, b)
}

// An Advisory is one record's statement about one package.
type Advisory struct {
	ID, Summary string

	versions []string
	ranges   [][]event
}

// An event starts or ends an interval of affected versions.
type event struct {
	kind    eventKind
	version string
}

type eventKind uint8

// Events at one version are applied in this order, so an interval may start where another one was fixed.
const (
	fixed eventKind = iota
	introduced
	lastAffected
)

// A Database holds advisories in memory. It is safe for concurrent use.
type Database struct {
	packages map[packageKey][]Advisory
	// newest has the time of each ecosystem's last modified record.
	newest map[Ecosystem]time.Time
}

type packageKey struct {
	ecosystem Ecosystem
	name      string
}

// keyOf gives one key to the spellings of a name that its registry treats as equal.
func keyOf(e Ecosystem, name string) packageKey {
	if e == PyPI {
		name = launch.Package{Registry: launch.PyPI, Identifier: name}.PackageVersion().Name
	}
	return packageKey{e, name}
}

// Newest returns when an ecosystem's newest advisory was modified. It returns false if there is none.
func (d *Database) Newest(e Ecosystem) (time.Time, bool) {
	t, ok := d.newest[e]
	return t, ok
}

// Affecting returns the advisories about one version of a package, each once, sorted by id.
func (d *Database) Affecting(e Ecosystem, name, version string) (found []Advisory) {
	for _, a := range d.packages[keyOf(e, name)] {
		if a.affects(e, version) {
			found = append(found, a)
		}
	}
	slices.SortFunc(found, func(a, b Advisory) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(found, func(a, b Advisory) bool { return a.ID == b.ID })
}

func (a Advisory) affects(e Ecosystem, version string) bool {
	for _, listed := range a.versions {
		if order, ok := e.compare(listed, version); listed == version || ok && order == 0 {
			return true
		}
	}
	return slices.ContainsFunc(a.ranges, func(events []event) bool { return inRange(e, events, version) })
}

// inRange finds the last event that applies to the version. A record need not list its events in order.
func inRange(e Ecosystem, events []event, version string) bool {
	var last *event
	fromStart := false
	for _, ev := range events {
		if ev.kind == introduced && ev.version == "0" {
			fromStart = true
			continue
		}
		order, ok := e.compare(ev.version, version)
		if !ok {
			return true
		}
		if order > 0 || order == 0 && ev.kind == lastAffected {
			continue
		}
		if last != nil {
			order, _ = e.compare(ev.version, last.version)
		}
		if last == nil || order > 0 || order == 0 && ev.kind > last.kind {
			last = &ev
		}
	}
	if last == nil {
		return fromStart
	}
	return last.kind == introduced
}

// A record is the part of an OSV record that is read.
type record struct {
	ID        string    `json:"id"`
	Summary   string    `json:"summary"`
	Modified  time.Time `json:"modified"`
	Withdrawn string    `json:"withdrawn"`
	Affected  []struct {
		Package struct {
			Ecosystem Ecosystem `json:"ecosystem"`
			Name      string    `json:"name"`
		} `json:"package"`
		Versions []string `json:"versions"`
		Ranges   []struct {
			Type   string        `json:"type"`
			Events []recordEvent `json:"events"`
		} `json:"ranges"`
	} `json:"affected"`
}

type recordEvent struct {
	Introduced   string `json:"introduced"`
	Fixed        string `json:"fixed"`
	LastAffected string `json:"last_affected"`
}

func (d *Database) add(r record) {
	for _, affected := range r.Affected {
		e := affected.Package.Ecosystem
		if e != NPM && e != PyPI {
			continue
		}
		if newest, ok := d.newest[e]; !ok || r.Modified.After(newest) {
			d.newest[e] = r.Modified
		}
		if r.Withdrawn != "" {
			continue
		}
		a := Advisory{ID: r.ID, Summary: fmt.Sprintf("%.200s", r.Summary), versions: affected.Versions}
		for _, span := range affected.Ranges {
			// A range of commits says nothing about versions.
			if span.Type != "GIT" {
				a.ranges = append(a.ranges, eventsOf(span.Events))
			}
		}
		key := keyOf(e, affected.Package.Name)
		d.packages[key] = append(d.packages[key], a)
	}
}

// eventsOf leaves out "limit" events, which can only make a range smaller.
func eventsOf(listed []recordEvent) (events []event) {
	for _, ev := range listed {
		switch {
		case ev.Introduced != "":
			events = append(events, event{introduced, ev.Introduced})
		case ev.Fixed != "":
			events = append(events, event{fixed, ev.Fixed})
		case ev.LastAffected != "":
			events = append(events, event{lastAffected, ev.LastAffected})
		}
	}
	return events
}
