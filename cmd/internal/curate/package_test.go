package curate

import "testing"

func TestAPackagesNameGivesItsServersName(t *testing.T) {
	for arg, want := range map[string]string{
		"npm:notes":                           "npm/notes",
		"npm:@acme_inc/notes@latest":          "npm.acme-inc/notes",
		"pypi:notes==1.0rc1":                  "pypi/notes",
		"oci:notes":                           "oci.docker.io.library/notes",
		"oci:registry.example:5000/a/notes:1": "oci.registry.example-5000.a/notes",
		"npm:notes@^1.0.0":                    "",
		"npm:--registry=x":                    "",
		"npm:./folder":                        "",
		"npm:":                                "",
		"pypi:notes>=1":                       "",
		"pypi:notes @ https://example.com/a":  "",
	} {
		spec, err := parsePackageName(arg)
		if got := serverName(spec.Ecosystem, spec.Name); (err != nil) != (want == "") ||
			err == nil && string(got) != want {
			t.Errorf("%s: got %q and %v, want %q", arg, got, err, want)
		}
	}
}
