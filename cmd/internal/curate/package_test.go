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

func TestARefreshDoesNotGoBack(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"1.9.0", "1.10.0"}: true, {"2.0.0-beta.1", "2.0.0"}: true, {"0.9", "1.0rc1"}: true,
		{"1.2.3.4", "1.2.3.5"}: true,
		{"1.10.0", "1.9.0"}:    false, {"1.0", "1.0rc1"}: false, {"1.0.post1", "1.0"}: false, {"", "1.0.0"}: false,
	} {
		if isOlder(pair[0], pair[1]) != want {
			t.Errorf("isOlder%q is not %t", pair, want)
		}
	}
}
