package fleet

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// devicePresent and serverPresent are conditions on a row of devices, and on a row of device_servers.
	// The second is a subquery, so that its cost depends on the matches and not on the size of the fleet.
	devicePresent = `present_until > now()`
	serverPresent = `present AND (SELECT ` + devicePresent + ` FROM devices WHERE id = device)`
	// otherPolicy is true for a device whose policy is not the one with the digest @policy.
	otherPolicy = `machine->>'policy' IS DISTINCT FROM @policy`

	maxCounts = 500
)

// serverCondition returns the condition on device_servers that selects a name or a release, and its arguments.
func serverCondition(ref manifest.Ref) (string, pgx.NamedArgs) {
	args := pgx.NamedArgs{"name": ref.Name.Lower(), "version": ref.Version}
	switch {
	case ref.Name == "":
		return `true`, args
	case ref.Version == "":
		return `lower(name) = @name`, args
	}
	return `lower(name) = @name AND version = @version`, args
}

// Devices returns up to [model.PageSize] devices, in the order of their ids.
func (in *Inventory) Devices(ctx context.Context, f model.DeviceFilter) ([]model.Device, error) {
	if strings.Trim(f.After, "0123456789abcdef") != "" {
		return nil, model.Errorf(model.Invalid, "%.80q is not a device's id", f.After)
	}
	servers, args := serverCondition(f.Server)
	args["after"], args["limit"], args["ever"] = f.After, model.PageSize, f.Ever
	devices := `(@ever OR ` + devicePresent + `)`
	if f.Outdated {
		policy, _, err := in.Policy(ctx)
		if err != nil {
			return nil, err
		}
		devices, args["policy"] = devices+` AND `+otherPolicy, policy.String()
	}
	servers += ` AND (@ever OR present)`
	page := `SELECT id FROM devices WHERE id > @after AND ` + devices + ` ORDER BY id LIMIT @limit`
	if f.Server.Name != "" {
		page = `SELECT DISTINCT device FROM device_servers WHERE device > @after AND ` + servers + `
			AND (SELECT ` + devices + ` FROM devices WHERE id = device) ORDER BY device LIMIT @limit`
	}
	rows, _ := in.DB.Query(ctx, `
		SELECT id, machine, signed_in_as, verified, last_seen, `+devicePresent+`, (
			SELECT coalesce(jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
				'name', name, 'version', version, 'digest', digest, 'state', state,
				'present', present AND `+devicePresent+`, 'calls', calls, 'firstUsed', first_used,
				'lastUsed', last_used, 'credentials', credentials, 'callers', callers, 'changes', changes
			)) ORDER BY name, first_used), '[]') FROM device_servers WHERE device = id AND `+servers+`)
		FROM devices WHERE id = ANY (ARRAY(`+page+`)) ORDER BY id`, args)
	found, err := pgx.CollectRows(rows, scanDevice)
	if err != nil {
		return nil, err
	}
	labels := LabelTargets{}
	for _, d := range found {
		for i, s := range d.Servers {
			labels.add(s.Release, &d.Servers[i].ReleaseLabel)
		}
	}
	return found, in.Label(ctx, labels)
}

func scanDevice(row pgx.CollectableRow) (d model.Device, err error) {
	err = row.Scan(&d.ID, &d.Machine, &d.SignedInAs, &d.Verified, &d.LastSeen, &d.Present, &d.Servers)
	d.LastSeen = d.LastSeen.UTC()
	for i, s := range d.Servers {
		d.Servers[i].FirstUsed, d.Servers[i].LastUsed = s.FirstUsed.UTC(), s.LastUsed.UTC()
	}
	if d.Verified {
		d.User = checkin.NewText(d.SignedInAs)
	}
	return d, err
}

// Count returns how many present machines have any of these versions of a server.
func (in *Inventory) Count(ctx context.Context, name manifest.Name, versions ...manifest.Version) (n int, _ error) {
	err := in.DB.QueryRow(ctx, `SELECT count(DISTINCT device) FROM device_servers
		WHERE lower(name) = $1 AND version = ANY ($2) AND `+serverPresent, name.Lower(), versions).Scan(&n)
	return n, err
}

// Policies counts the present machines by their version of the organisation's policy, the most common first.
func (in *Inventory) Policies(ctx context.Context) ([]model.PolicyCount, error) {
	rows, _ := in.DB.Query(ctx, `SELECT coalesce(machine->>'policy', ''), count(*) FROM devices
		WHERE `+devicePresent+` GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT $1`, maxCounts)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (c model.PolicyCount, _ error) {
		var digest string
		err := row.Scan(&digest, &c.Machines)
		// The digest stays zero for machines that have reported none.
		c.Policy, _ = manifest.ParseDigest(digest)
		return c, err
	})
}

// Versions counts the present machines by release, the most common first. The name may be empty.
func (in *Inventory) Versions(ctx context.Context, name manifest.Name) ([]model.VersionCount, error) {
	servers, args := serverCondition(manifest.Ref{Name: name})
	args["limit"] = maxCounts
	rows, _ := in.DB.Query(ctx, `
		SELECT name, version, digest, count(*), count(*) FILTER (WHERE state <> 'ok')
		FROM device_servers JOIN devices ON id = device WHERE present AND `+devicePresent+` AND `+servers+`
		GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT @limit`, args)
	counts, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (c model.VersionCount, _ error) {
		err := row.Scan(&c.Name, &c.Version, digestColumn{&c.Digest}, &c.Machines, &c.Refusing)
		return c, err
	})
	if err != nil {
		return nil, err
	}
	labels := LabelTargets{}
	for i, c := range counts {
		labels.add(c.Release, &counts[i].ReleaseLabel)
	}
	return counts, in.Label(ctx, labels)
}

// A digestColumn reads a digest from a column of text.
type digestColumn struct{ into *manifest.Digest }

func (c digestColumn) ScanText(text pgtype.Text) error {
	return c.into.UnmarshalText([]byte(text.String))
}

// Summary counts the present machines.
func (in *Inventory) Summary(ctx context.Context) (s model.FleetSummary, _ error) {
	policy, _, err := in.Policy(ctx)
	if err != nil {
		return s, err
	}
	err = in.DB.QueryRow(ctx, `
		SELECT count(*), count(*) FILTER (WHERE NOT verified), count(*) FILTER (WHERE machine->'unguarded' <> '[]'),
			count(*) FILTER (WHERE `+otherPolicy+`)
		FROM devices WHERE `+devicePresent, pgx.NamedArgs{"policy": policy.String()},
	).Scan(&s.Machines, &s.Unverified, &s.Unguarded, &s.Outdated)
	return s, err
}

// Changes returns the changes that present machines have seen in approved releases, the most widely seen first.
// The name may be empty.
func (in *Inventory) Changes(ctx context.Context, name manifest.Name) ([]model.SeenChange, error) {
	rows, _ := in.DB.Query(ctx, `
		SELECT r.name, r.version, digest, change, count(DISTINCT device)
		FROM device_servers JOIN releases r USING (digest), jsonb_array_elements(changes) change
		WHERE changed AND r.state = $1 AND $2 IN ('', lower(r.name COLLATE "C")) AND `+serverPresent+`
		GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1, 2, 4 LIMIT $3`, ledger.Approved, name.Lower(), model.PageSize)
	changes, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (c model.SeenChange, _ error) {
		err := row.Scan(&c.Release.Name, &c.Release.Version, digestColumn{&c.Release.Digest}, &c.Change, &c.Machines)
		return c, err
	})
	if err != nil {
		return nil, err
	}
	labels := LabelTargets{}
	for i, c := range changes {
		labels.add(c.Release, &changes[i].ReleaseLabel)
	}
	return changes, in.Label(ctx, labels)
}
