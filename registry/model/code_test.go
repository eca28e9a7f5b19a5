package model

import "testing"

var packageQueries = map[string]PackageQuery{
	"npm:left-pad":            {"npm", "left-pad", ""},
	" NPM:@acme/notes@1.0.0 ": {"npm", "@acme/notes", "1.0.0"},
	"npm:@acme/notes":         {"npm", "@acme/notes", ""},
	"pypi:Requests==2.0":      {"pypi", "Requests", "2.0"},
	"pypi:requests@2.0":       {"pypi", "requests", "2.0"},
	"oci:acme/notes:1.0":      {"oci", "acme/notes", "1.0"},
	"oci:acme/notes@sha256:0": {"oci", "acme/notes", "sha256:0"},
}

func TestPackageQueries(t *testing.T) {
	var got PackageQuery
	for text, want := range packageQueries {
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q: got %+v and %v", text, got, err)
		}
	}
	// Each of these would match nothing, which would read as "no release is affected".
	for _, text := range []string{
		"left-pad", "npm:", "gem:a", "npm:a@", "npm:a@^1.0.0", "npm:a@latest", "npm:a@1", "npm:a@1.2.x", "pypi:a>=1",
	} {
		if err := got.UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q is accepted as %+v", text, got)
		}
	}
}

func FuzzPackageQuery(f *testing.F) {
	for text := range packageQueries {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second PackageQuery
		if first.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := second.UnmarshalText([]byte(first.String())); err != nil || first != second {
			t.Errorf("%+v is read back as %+v: %v", first, second, err)
		}
	})
}
