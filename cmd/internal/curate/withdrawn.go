package curate

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
)

const maxLedgerPages = 10_000

// A candidate is a server that is about to be captured or signed again.
type candidate struct {
	// Ref has the document's own version, which is never a dated one.
	manifest.Ref
	// packages is empty for a remote, and for a command that runs none of the document's packages. Such a server is
	// identified only by its version.
	packages []launch.PackageVersion
	remote   bool
}

func (c confirmation) candidate() candidate {
	// The document was checked when it was imported.
	d, _ := parseDocument(c.Document)
	server := candidate{Ref: d.Ref, remote: c.Launch.URL != ""}
	if p, ok := d.Find(c.Launch.Command); ok {
		server.packages = launch.Document{Packages: []launch.Package{p}}.Versions()
	}
	return server
}

func (c candidate) runsAnyOf(others []launch.PackageVersion) bool {
	return slices.ContainsFunc(c.packages, func(p launch.PackageVersion) bool {
		return slices.ContainsFunc(others, p.Same)
	})
}

// refuseWithdrawn fails if a reviewer has withdrawn the server that a confirmation would start, or if the registry
// cannot say. It reads the ledger's new entries each time, since a run over many servers can take hours.
func (c *Curator) refuseWithdrawn(ctx context.Context, confirmed confirmation) error {
	if c.AllowWithdrawn {
		return nil
	}
	var withdrawn *timeline
	err := c.readNewEntries(ctx)
	if err == nil {
		withdrawn, err = c.findWithdrawn(ctx, c.history, confirmed.candidate())
	}
	if err != nil {
		return fmt.Errorf("not started, because the registry could not say whether it is withdrawn: %w", err)
	}
	if withdrawn != nil {
		return fmt.Errorf("not started, because %s", withdrawn.describeWithdrawal())
	}
	return nil
}

func (l *timeline) describeWithdrawal() string {
	return fmt.Sprintf("%s is %s in the registry (%.200s)", l.Ref, l.state, l.reason)
}

// readNewEntries brings the history up to date. It checks no signature, because a curator may not have the registry's
// trust file. This is safe because an entry can only keep a server from starting.
func (c *Curator) readNewEntries(ctx context.Context) error {
	if c.history == nil {
		c.history = NewHistory()
	}
	for range maxLedgerPages {
		query := url.Values{"start": {strconv.FormatInt(c.history.size, 10)}}
		page, err := getFromRegistry[ledger.Page](ctx, c, "/ledger/entries", query)
		if err != nil {
			// Every later server would wait for the same failure.
			c.halted = err
			return err
		}
		if len(page.Entries) == 0 {
			return nil
		}
		for _, data := range page.Entries {
			e, err := ledger.ParseEntry(data, c.history.size)
			if err != nil {
				return err
			}
			c.history.Add(e)
		}
	}
	c.halted = fmt.Errorf("the registry's ledger goes on past the limit of %d pages", maxLedgerPages)
	return c.halted
}

// findWithdrawn returns a withdrawn release of the same server that no approval has overruled, or nil.
func (c *Curator) findWithdrawn(ctx context.Context, h *History, server candidate) (*timeline, error) {
	releases := h.byName[server.Name.Lower()]
	for _, withdrawn := range slices.Backward(releases) {
		if withdrawn.isPendingOrApproved() || h.lostToLeak(withdrawn) {
			continue
		}
		counts, err := c.isReleaseOf(ctx, withdrawn, server)
		for _, other := range releases {
			if counts && err == nil && h.overrules(other, withdrawn, server) {
				var same bool
				same, err = c.isReleaseOf(ctx, other, server)
				counts = !same
			}
		}
		if err != nil {
			return nil, err
		}
		if counts {
			return withdrawn, nil
		}
	}
	return nil, nil
}

// overrules reports whether the approval of one release of a server outweighs the withdrawal of another.
func (h *History) overrules(approved, withdrawn *timeline, server candidate) bool {
	switch {
	case approved.approval == 0 || approved.state != ledger.Approved && !h.lostToLeak(approved):
		return false
	case len(server.packages) > 0:
		// The code is the same in both, so the later decision holds.
		return approved.decision > withdrawn.decision
	case server.remote && withdrawn.state == ledger.Rejected:
		// A reviewer rejected a change of a remote server, and its owner may undo that change. Contacting the server
		// runs no code here.
		return true
	}
	return approved.entry > withdrawn.entry
}

// isReleaseOf reports whether a release runs the same server. It compares package versions if it can, and otherwise
// the versions of the server.
func (c *Curator) isReleaseOf(ctx context.Context, l *timeline, server candidate) (bool, error) {
	if last := c.Book.Servers[l.Name.Lower()]; last.Release == l.Release {
		captured := last.Confirmed.candidate()
		if len(captured.packages) > 0 && len(server.packages) > 0 {
			return server.runsAnyOf(captured.packages), nil
		}
		return captured.Version == server.Version, nil
	}
	// The registry gives out only the manifests that it has approved at some time.
	if l.approval != 0 && len(server.packages) > 0 {
		m, err := c.fetchManifest(ctx, l.Release)
		if err != nil {
			return false, err
		}
		if packages := packagesOf(m); len(packages) > 0 {
			return server.runsAnyOf(packages), nil
		}
	}
	prefix, _ := prefixAbove(server.Version)
	dated := datedForm.FindStringSubmatch(string(l.Version))
	return l.Version == server.Version || dated != nil && dated[1] == prefix, nil
}

// packagesOf returns none for a document that cannot be read, since no launch can be derived from that.
func packagesOf(m *manifest.Manifest) []launch.PackageVersion {
	d, _ := launch.Parse(m.Contents().Server)
	return d.Versions()
}
