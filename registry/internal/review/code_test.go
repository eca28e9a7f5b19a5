package review

import (
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func withLock(t *testing.T, version manifest.Version, change func(*manifest.Code) *manifest.Code) *manifest.Manifest {
	lock := &manifest.Code{
		Ecosystem: manifest.NPM, Name: "notes", Version: "1.0.0", Entry: "index.js",
		Packages: []manifest.CodePackage{{
			Name: "notes", Version: "1.0.0", Path: "node_modules/notes", HasScripts: true,
			Hashes: []manifest.Hash{manifest.Hash(manifest.Sum(nil).String())},
		}},
	}
	server, _ := manifest.ServerJSON(nil, manifest.Ref{Name: "com.acme/notes", Version: version})
	m, err := manifest.Build(manifest.Contents{Server: server, Code: change(lock)}, manifest.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func sameCode(c *manifest.Code) *manifest.Code { return c }

func TestChangedCodeWaits(t *testing.T) {
	type change = func(*manifest.Code) *manifest.Code
	swap := func(c *manifest.Code) *manifest.Code {
		c.Packages[0].Hashes[0] = manifest.Hash(manifest.Sum([]byte("other")).String())
		return c
	}
	script := func(c *manifest.Code) *manifest.Code { c.Scripts = []string{"notes"}; return c }
	entry := func(c *manifest.Code) *manifest.Code { c.Entry = "other.js"; return c }
	old := CodeAge{Waited: 2 * time.Hour, Minimum: time.Hour}
	for name, c := range map[string]struct {
		change             change
		updates, noArchive bool
		age                CodeAge
		want               string
	}{
		"the same code":           {change: sameCode},
		"by default":              {change: swap, want: "the code differs from 1.0.0"},
		"without a minimum age":   {change: swap, updates: true, want: "the code differs from 1.0.0"},
		"without package updates": {change: swap, age: old, want: "the code differs from 1.0.0"},
		"too new":                 {change: swap, updates: true, age: CodeAge{Minimum: time.Hour}, want: "waiting 1h"},
		"old enough":              {change: swap, updates: true, age: old},
		"without an archive":      {change: swap, updates: true, age: old, noArchive: true, want: "no archive"},
		"a new install script":    {change: script, updates: true, age: old, want: "new install scripts"},
		"another entry point":     {change: entry, updates: true, age: old, want: "entry point"},
		"the lock is dropped": {
			change: func(*manifest.Code) *manifest.Code { return nil }, updates: true, age: old, want: "no code lock",
		},
	} {
		candidate := Candidate{Manifest: withLock(t, "1.0.1", c.change)}
		if !c.noArchive {
			candidate.Submission = ledger.Submission{Archive: manifest.Sum(nil)}
		}
		baseline := &Baseline{Manifest: withLock(t, "1.0.0", sameCode)}
		a := Assess(candidate, Facts{Baseline: baseline, PackageUpdates: c.updates, CodeAge: c.age})
		if got := strings.Join(a.Holds, "; "); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: held because %q, want %q", name, got, c.want)
		}
	}
}

func TestAMinimumAgeAlsoHoldsAnUnlockedPackageUpdate(t *testing.T) {
	release := func(version, packageVersion string) *manifest.Manifest {
		server := `{"name": "com.acme/notes", "description": "Notes", "version": "` + version + `", "packages": [
			{"registryType": "npm", "identifier": "notes", "version": "` + packageVersion + `",
				"transport": {"type": "stdio"}}]}`
		m, err := manifest.Build(manifest.Contents{Server: []byte(server)}, manifest.Limits{})
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	for _, c := range []struct {
		packageVersion string
		age            CodeAge
		want           string
	}{
		{"1.0.1", CodeAge{}, ""},
		{"1.0.1", CodeAge{Minimum: time.Hour}, waitingReason + "1h0m0s"},
		{"1.0.1", CodeAge{Waited: time.Hour, Minimum: time.Hour}, ""},
		{"1.0.0", CodeAge{Minimum: time.Hour}, ""},
	} {
		facts := Facts{Baseline: &Baseline{Manifest: release("1.0.0", "1.0.0")}, PackageUpdates: true, CodeAge: c.age}
		a := Assess(Candidate{Manifest: release("1.0.1", c.packageVersion)}, facts)
		if got := strings.Join(a.Holds, "; "); got != c.want {
			t.Errorf("%+v: held because %q", c, got)
		}
	}
}

func TestProvenanceThatDisappearsOrMovesIsFlagged(t *testing.T) {
	from := func(repository string) model.Provenance {
		return model.Provenance{State: model.ProvenanceVerified, Build: &signing.Build{Repository: repository}}
	}
	none, invalid := model.Provenance{State: model.ProvenanceNone}, model.Provenance{State: model.ProvenanceInvalid}
	unchecked := model.Provenance{State: model.ProvenanceUnchecked, Claimed: &signing.Build{Repository: "a"}}
	for _, c := range []struct {
		before, now model.Provenance
		want        string
	}{
		{none, none, ""}, {none, from("a"), ""}, {from("a"), from("A"), ""},
		{from("a"), none, "provenance-gone"}, {unchecked, none, "provenance-gone"},
		{from("a"), from("b"), "provenance-moved"}, {none, invalid, "provenance-invalid"},
	} {
		var got string
		for _, f := range ProvenanceFindings(withLock(t, "1.0.0", sameCode), c.before, c.now) {
			if f.Flagged() {
				got += f.Rule
			}
		}
		if got != c.want {
			t.Errorf("from %s to %s: got %q, want %q", c.before, c.now, got, c.want)
		}
	}
	for _, p := range []model.Provenance{{}, none, invalid, unchecked} {
		if strings.Contains(p.String(), "verified") {
			t.Errorf("%+v is shown as %q", p, p)
		}
	}
}
