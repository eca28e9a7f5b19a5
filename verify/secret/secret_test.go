package secret

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestAValueIsFoundHoweverItIsEncoded(t *testing.T) {
	inJSON := func(s string) string {
		data, err := json.Marshal(s)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	encodings := map[string]func(string) string{
		"plain":           func(s string) string { return s },
		"JSON":            inJSON,
		"JSON in JSON":    func(s string) string { return inJSON(inJSON(s)) },
		"escaped slashes": func(s string) string { return strings.ReplaceAll(inJSON(s), "/", `\/`) },
		"ASCII":           strconv.QuoteToASCII,
		"query":           url.QueryEscape,
		"query twice":     func(s string) string { return url.QueryEscape(url.QueryEscape(s)) },
		"path in JSON":    func(s string) string { return inJSON(url.PathEscape(s)) },
		"HTML in JSON":    func(s string) string { return inJSON(html.EscapeString(s)) },
		"base64":          func(s string) string { return base64.StdEncoding.EncodeToString([]byte("u:" + s + "!")) },
		"base64url":       func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte("me:" + s)) },
		"HTML in a query": func(s string) string { return url.QueryEscape(html.EscapeString(s)) },
		"hex":             func(s string) string { return hex.EncodeToString([]byte(s)) },
	}
	alphabet := []rune("abcXYZ019 \"\\/+=&<>'#%?\n\t$é密😀")
	random := rand.New(rand.NewPCG(13, 1))
	for range 1000 {
		runes := make([]rune, 8+random.IntN(20))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		set := NewSet(string(runes))
		for name, encode := range encodings {
			text := "before " + encode(string(runes)) + " after"
			if redacted := set.Redact(text); !set.FoundIn(text) || !strings.Contains(redacted, "[hidden]") {
				t.Errorf("%q in %s: not found in %q", string(runes), name, text)
			}
		}
		if set.FoundIn("an ordinary description of a tool") {
			t.Errorf("%q is found in a text that lacks it", string(runes))
		}
	}
}

func TestOnlyTheValueIsHidden(t *testing.T) {
	const key = "k9Qw2Zr7xLm0Tb4Hs8"
	long := strings.Repeat(key, 500) + "/end"
	wrapped := base64.StdEncoding.EncodeToString([]byte(key))
	set := NewSet(key, long, "Tb4Hs8-and-more", "secretpassword", "pass12")
	for written, want := range map[string]string{
		long:                                    Hidden,
		url.QueryEscape(long):                   Hidden,
		key + "-and-more":                       Hidden,
		key + key:                               Hidden + Hidden,
		`%6b\u0039&#81;\x77` + key[4:]:          Hidden,
		key[:5] + "\r\n  " + key[5:]:            Hidden,
		key[:5] + `\n` + key[5:]:                Hidden,
		key[:5] + "\u200b" + key[5:]:            Hidden,
		wrapped[:10] + "\n" + wrapped[10:]:      Hidden,
		fmt.Sprintf("% x", key):                 Hidden,
		`C:\temp\` + key:                        `C:\temp\` + Hidden,
		"a secret password, or pass 12 of them": "a secret password, or pass 12 of them",
	} {
		const around = "é%20a\\n &amp; "
		if got := set.Redact(around + written + " " + around); got != around+want+" "+around {
			t.Errorf("%.80q: got %.80q", written, got)
		}
	}
}

func TestALongKeyIsHiddenWhereItIsCutShort(t *testing.T) {
	key := hex.EncodeToString([]byte(fmt.Sprint(rand.New(rand.NewPCG(1, 2)).Perm(100))))
	if got, want := NewSet(key).Redact(key[:2*pieceBytes]+"…"), Hidden+Hidden+"…"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAValueIsFoundAcrossTheBorderOfAPart(t *testing.T) {
	before := strings.Repeat(".", partBytes-5)
	if got := NewSet("hunter2/hunter2").Redact(before + "hunter2%2Fhunter2."); got != before+Hidden+"." {
		t.Errorf("got %q", strings.TrimPrefix(got, before))
	}
}

func TestTheCredentialInAVariable(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"AWS_SECRET_ACCESS_KEY", "/k9+Qw2/Zr7xLm0", "/k9+Qw2/Zr7xLm0"},
		{"PGPASSWORD", " pässwörd-1\n", "pässwörd-1"},
		{"API_TOKEN", "Bearer k9Qw2Zr7", "k9Qw2Zr7"},
		{"HEADER", "Authorization: Basic bWU6azlRdzJacjc=", "k9Qw2Zr7"},
		{"DATABASE_URL", "postgres://me:k9%2FQw2Zr7@db/app", "k9/Qw2Zr7"},
		{"DATABASE_URL", "Server=db;Password=k9Qw2Zr7;", "k9Qw2Zr7"},
		{"SETTINGS", `{"url": "https://a.example/?token=k9Qw2Zr7", "n": 1}`, "k9Qw2Zr7"},
		{"API_KEY_2", "k9Qw2Zr7k9Qw2Zr7", "k9Qw2Zr7k9Qw2Zr7"},
		{"ANY", "ghp_k9Qw2Zr7k9Qw2Zr7", "ghp_k9Qw2Zr7k9Qw2Zr7"},
		{"API_KEY", "Zr7xLm0Qw2.key", "Zr7xLm0Qw2.key"},
		{"API_KEY", "/k9Qw2Zr7xLm0Tb4Hs8.pem", "/k9Qw2Zr7xLm0Tb4Hs8.pem"},
		{"GOOGLE_APPLICATION_CREDENTIALS", "service-account.json", ""},
		{"ASSAY_KEY", t.TempDir(), ""},
		{"GOOGLE_APPLICATION_CREDENTIALS", "/app/credentials.json", ""},
		{"POSTGRES_PASSWORD", "postgres", ""},
		{"DATABASE_URL", "postgres://postgres:postgres@localhost/app", ""},
		{"TOKEN_ENCODING", "cl100k_base", ""},
		{"MESSAGE", "Mend auth: token-refreshing was broken", ""},
	} {
		got := InVariable(c.name, c.value)
		if c.want == "" && len(got) > 0 || c.want != "" && !slices.Contains(got, c.want) {
			t.Errorf("%s=%s: got %q, want %q", c.name, c.value, got, c.want)
		}
	}
}

func FuzzSet(f *testing.F) {
	f.Add("pä\"ss/wörd\xff", "text")
	f.Fuzz(func(t *testing.T, value, text string) {
		InVariable(text, value)
		NewSet(value).Redact(text)
		if len(value) >= MinLength && !NewSet(value).FoundIn(text+" "+value) {
			t.Errorf("%q is not found", value)
		}
	})
}
