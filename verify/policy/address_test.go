package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestTheHostInsideAnAddress(t *testing.T) {
	for _, form := range []string{
		"git@HOST:repo", "git@HOST:org/repo.git", "HOST:repo", "HOST:/srv/repo", "HOST::module", "[git@HOST:22]:repo",
		"git@HOST:", "ssh://git@HOST:22/repo", "git+https://HOST/repo", "git::https://HOST/repo", "ann:pw@HOST:5432/db",
		"view-source:http://HOST/", "jar:https://HOST/a.jar!/b", "jdbc:postgresql://HOST:5432/db",
		"jdbc:sqlserver://HOST;user=ann@acme.example", "jdbc:oracle:thin:ann/pw@HOST:1521:db",
		"jdbc:oracle:thin:@//HOST:1521/db", "jdbc:oracle:thin:@(DESCRIPTION=(ADDRESS=(PROTOCOL=tcp)(HOST=HOST)))",
		`\\HOST\share`, `\\?\UNC\HOST\share`, `HOST\instance`, "//HOST/share", "file://HOST/share",
		"file:////HOST/share", "tcp:HOST:80", "sip:ann@HOST;transport=tcp", "dns:///HOST:50051",
		"ann:pw@tcp(HOST:3306)/db", "host=HOST port=5432", "dbname=app host='HOST'", "postgres:///db?host=HOST",
		"Server=tcp:HOST,1433;Database=app", `Data Source=HOST\main;`, "HOST,1433", "HOST:5000/image:1.2",
	} {
		for name, private := range map[string]bool{
			"10.0.0.1": true, "localhost": true, "db.internal": true, "93.184.216.34": false, "git.example": false,
		} {
			at := strings.LastIndex(form, "HOST")
			address := form[:at] + name + form[at+len("HOST"):]
			if got, err := host(address); got != name || err != nil {
				t.Errorf("host(%q) = %q, %v", address, got, err)
			}
			if got, err := isPrivate(address); got != private || err != nil {
				t.Errorf("isPrivate(%q) = %t, %v", address, got, err)
			}
		}
	}
}

func TestOnePrivateHostMakesAnAddressPrivate(t *testing.T) {
	for _, address := range []string{
		"git@[::1]:repo", "[fd00::1]:repo", "git@0x7f.1:repo", "git@2130706433:repo", "127.1:repo", "host=::1",
		"git@10.0.0.1:repo@git.example", "mongodb://ann:pw@db.example:27017,10.0.0.1:27017/db",
		"db.example:9092,10.0.0.1:9092", "postgres://db.example/app?host=10.0.0.1", `\\10.0.0.1@SSL\share`,
		"host=db.example,10.0.0.1", "0", "0:8080", "2130706433", "http://42/", "0.0.0.42:80",
	} {
		if private, err := isPrivate(address); !private || err != nil {
			t.Errorf("isPrivate(%q) = %t, %v", address, private, err)
		}
	}
	if name, err := host("mongodb://db.example,other.example/app"); err == nil {
		t.Errorf("an address with two hosts has the host %q", name)
	}
}

func TestTextThatOnlyMentionsAPrivateHostIsNotPrivate(t *testing.T) {
	for _, text := range []string{
		"https://search.example/?host=10.0.0.1", "search.example/?host=10.0.0.1", "https://localhost@git.example/",
		"git@git.example:localhost/app.local", "git@git.example:10.0.0.1", "s3://bucket/app.local", "app:local",
		"node:10.1", "12:30:45", "1: call the local team", "red,green", `C:\local\notes`, "/usr/local", "a=1",
		"203.0.113.7", "git@203.0.113.7:repo", "42", "2026", "0.5", "12:30", "1/2",
	} {
		if private, err := isPrivate(text); private || err != nil {
			t.Errorf("isPrivate(%q) = %t, %v", text, private, err)
		}
	}
}

func FuzzFindHosts(f *testing.F) {
	f.Add("[git@10.0.0.1:22]:repo")
	f.Add("jdbc:sqlserver://db.example;server=a,1")
	f.Fuzz(func(t *testing.T, text string) {
		if found, _ := findHosts(text); slices.Contains(found, "") {
			t.Errorf("%q has an empty host: %q", text, found)
		}
	})
}
