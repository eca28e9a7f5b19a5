package manifest

import (
	"strings"
	"testing"
)

func TestParseHost(t *testing.T) {
	for text, want := range map[string]string{
		"API.Example.com.": "api.example.com", "*.example.com:8443": "*.example.com:8443", "db:5432": "db:5432",
		"[::1]:80": "[::1]:80", "[::ffff:10.0.0.1]:80": "10.0.0.1:80", "2001:db8::": "[2001:db8::]",
		"": "", "*": "", "*.com": "", "a.*.com": "", "https://a.com": "", "a.com:0": "", "a.com:http": "",
		"localhost": "", "127.0.0.1": "", "0.0.0.0:80": "", "169.254.0.1": "", "2130706433:80": "", "0x7f.1:80": "",
		"bücher.example": "", "a b.com": "", "user@a.com": "",
	} {
		if h, err := ParseHost(text); h.String() != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", text, h, err)
		}
	}
}

func mustPermissions(t *testing.T, text string) *Permissions {
	if text == "" {
		return nil
	}
	p, err := parsePermissions([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWiderPermissions(t *testing.T) {
	secret := func(tools string) string {
		return `{"hosts": ["a.com"], "secrets": [{"variable": "T", "host": "a.com", "tools": [` + tools + `]}]}`
	}
	for _, c := range []struct{ before, after, want string }{
		{"", `{"hosts": ["a.com"]}`, ""},
		{`{}`, "", "runs unconfined"},
		{`{"hosts": ["*.a.com"]}`, `{"hosts": ["x.a.com:443", "*.x.a.com"]}`, ""},
		{`{"hosts": ["*.a.com"]}`, `{"hosts": ["a.com", "xa.com"]}`, "reaches a.com; reaches xa.com"},
		{`{"hosts": ["a.com:443"]}`, `{"hosts": ["a.com"]}`, "reaches a.com"},
		{`{"write": ["@project"]}`, `{"read": ["@project"]}`, ""},
		{`{"read": ["@project"]}`, `{"write": ["@project"]}`, "writes the project's folder"},
		{secret(``), secret(`"x"`), ""},
		{secret(`"x"`), secret(``), "uses T at a.com"},
		{secret(`"x"`), secret(`"x", "y"`), `uses T at a.com during calls to ["x" "y"]`},
		{secret(``), `{"exposed": ["T"]}`, "holds the real value of T"},
	} {
		if got := strings.Join(mustPermissions(t, c.after).Beyond(mustPermissions(t, c.before)), "; "); got != c.want {
			t.Errorf("%s to %s: got %q", c.before, c.after, got)
		}
	}
}

func TestALimitOnASecretSurvivesAUnion(t *testing.T) {
	always := mustPermissions(t, `{"hosts": ["a.com"], "secrets": [{"variable": "T", "host": "a.com"}]}`)
	limited := mustPermissions(t,
		`{"hosts": ["a.com"], "secrets": [{"variable": "T", "host": "a.com", "tools": ["x"]}]}`)
	if got := always.Union(limited); len(got.Secrets) != 1 || len(got.Secrets[0].Tools) != 1 {
		t.Errorf("got %s", got)
	}
}

func TestRefusedPermissions(t *testing.T) {
	for text, want := range map[string]string{
		`null`: "null", `{"host": []}`: "unknown key", `{"read": ["/etc"]}`: "not by a path",
		`{"hosts": [null]}`: "not a host", `{"exposed": ["A=b"]}`: "by its name",
		`{"secrets": [{"variable": "T", "host": "a.com"}]}`: "not among the hosts",
		`{"hosts": ["a.com"], "secrets": [{"variable": "T", "host": "a.com"},
			{"variable": "T", "host": "a.com", "tools": ["x"]}]}`: "with and without tools",
	} {
		if _, err := parsePermissions([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzPermissions(f *testing.F) {
	f.Add(
		`{"hosts": ["*.A.com:1", "[::1]:2"], "read": ["@project"], ` +
			`"secrets": [{"variable": "T", "host": "b.a.com:1"}]}`,
	)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parsePermissions([]byte(text))
		if err != nil {
			return
		}
		data, err := p.encode()
		if again := mustPermissions(t, string(data)); err != nil || !again.Equal(p) || len(again.Beyond(p)) > 0 {
			t.Errorf("%s became %s, %v", text, data, err)
		}
	})
}
