package test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// capped starts a shell command that dies if it allocates 512 MB. Its time-out is not what refuses.
const capped = "ulimit -d 500000; export ASSAY_TIMEOUT=5m; "

func requireRefusal(u *rig.User, command, want string) {
	u.T.Helper()
	out := u.Try("sh", "-c", capped+command)
	if said := out.Stdout + out.Stderr; out.Status == 0 || !strings.Contains(said, want) ||
		strings.Contains(said, "goroutine ") {
		u.T.Errorf("%s: want a refusal with %q, got %d: %.600s", command, want, out.Status, said)
	}
}

// pastLimits has the results of tools/list that are past a limit, by the words of their refusal.
var pastLimits = map[string]func() string{
	"limit of 8388608 bytes":    func() string { return toolWith(`"` + strings.Repeat("a", 10<<20) + `"`) },
	"limit of 5000 definitions": func() string { return `{"tools":[` + numbered(5001, `{"name":"t%d"}`) + `]}` },
	"limit of 128":              func() string { return toolWith(strings.Repeat("[", 126) + strings.Repeat("]", 126)) },
}

func asManifest(result string) string {
	return `{"mediaType":"application/vnd.assay.manifest.v1+json","server":{"name":"com.acme/a","version":"1"},` +
		result[1:]
}

func TestFilesPastLimits(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u := rig.NewUser(t)
	const capture = "assay capture --name a.b/c --version 1 -o out.json "
	for want, result := range pastLimits {
		u.Write("list.json", result())
		u.Write("manifest.json", asManifest(result()))
		for _, command := range []string{
			capture + "--from list.json", "assay scan list.json", "assay scan manifest.json",
			"assay diff list.json list.json", "assay publish manifest.json --key k",
		} {
			requireRefusal(u, command, want)
		}
	}
	aliases := "a0: &a0 [x, x]\n"
	for i := range 40 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	u.Write("aliases.yaml", aliases)
	u.Write("ok.json", `{"tools":[]}`)
	u.Write("ok.yaml", "rules: []")
	for _, command := range []string{
		"policy test", "policy test ok.yaml", "scan ok.json --scan-rules", "scan ok.json --config", "allowlist apply",
	} {
		requireRefusal(u, "assay "+command+" aliases.yaml", "the aliases repeat more than the limit")
		requireRefusal(u, "assay "+command+" /dev/zero", "larger than the limit")
	}
	u.Write("wide.yaml", "deny: ["+strings.Repeat("a,", 4<<20)+"]")
	u.Write("wide.json", toolWith("{"+numbered(100_001, `"%d":0`)+"}"))
	u.Write("wide.lock", `{"servers":[`+strings.Repeat("{},", 2<<20)+"{}]}")
	for command, want := range map[string]string{
		"assay allowlist apply wide.yaml":                           "limit of 400000 keys and list items",
		"assay scan wide.json":                                      "limit of 100000 keys",
		"assay verify --lock wide.lock":                             "more values than fit the limit",
		"assay verify --lock /dev/zero":                             "not a regular file",
		"yes | assay scan -":                                        "limit of 67108864 bytes",
		"yes | head -n 2000000 | assay names check -":               "limit of 1000000 names",
		"yes | " + capture + "--from /dev/stdin":                    "limit of 8388608 bytes",
		"gzip <ok.json | assay scan -":                              "compressed with gzip",
		capture + "-- sh -c 'exec cat /dev/zero'":                   "max-message-bytes",
		capture + "-- sh -c 'exec yes \"\"'":                        "no message among them",
		capture + "--timeout 1s -- sh -c 'printf {; exec sleep 60'": "timed out after 1s",
	} {
		requireRefusal(u, command, want)
	}
}

func TestServersPastLimits(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	var list atomic.Pointer[oversizedAnswer]
	list.Store(new(answers(func() string { return toolWith("{}") })))
	u, url := rig.NewUser(t), listingServer(t, &list)
	u.Assay("pin", "notes", "--unsigned", "--yes", "--lock", "mcp-tools.lock", "--url", url)
	type refusal struct {
		answer oversizedAnswer
		want   string
	}
	cases := []refusal{
		{gzipBomb, "max-message-bytes"},
		{endless("application/json", " "), "max-message-bytes"},
		{endless("text/event-stream", "data: aaaaaaaaaaaaaaaaaaaaaaaa\n"), "max-message-bytes"},
		{endless("text/event-stream", ": keep-alive\n"), "no message among them"},
		{endless("text/event-stream", "\n"), "no message among them"},
		{func(w http.ResponseWriter, id string) {
			answers(func() string { return fmt.Sprintf(`{"tools":[],"nextCursor":%q}`, id) })(w, id)
		}, "limit of 1000 pages"},
	}
	for want, result := range pastLimits {
		cases = append(cases, refusal{answers(result), want})
	}
	for _, c := range cases {
		list.Store(&c.answer)
		requireRefusal(u, "assay verify", c.want)
		guard := u.Command("sh", "-c", capped+"exec assay guard notes")
		in, inErr := guard.StdinPipe()
		out, outErr := guard.StdoutPipe()
		if err := cmp.Or(inErr, outErr, guard.Start()); err != nil {
			t.Fatal(err)
		}
		if got := listThrough(in, out); !strings.Contains(got, c.want) {
			t.Errorf("the guard answers %.300q, want %q", got, c.want)
		}
		_ = guard.Wait()
	}
}

func TestRegistriesPastLimits(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u := rig.NewUser(t)
	items := func(n int) oversizedAnswer {
		return func(w http.ResponseWriter, _ string) {
			fmt.Fprintf(w, `{"next":"more","items":[%s{}]}`, strings.Repeat("{},", n))
		}
	}
	for want, answer := range map[string]oversizedAnswer{
		"limit of 134217728 bytes": gzipBomb, "more values than fit the limit": items(4 << 20),
		"limit of 250000 items": items(10_000),
	} {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { answer(w, "") }))
		requireRefusal(u, "assay review list --registry "+s.URL, want)
		s.Close()
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestPushesPastLimits(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	r := rig.NewRegistry(t)
	u := rig.NewAdmin(t, r)
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	_, _ = io.CopyN(z, zeros{}, 32<<20)
	_ = z.Close()
	bodies := map[string]io.Reader{"compressed with gzip": &zipped}
	for want, result := range pastLimits {
		text, encode := asManifest(result()), base64.StdEncoding.EncodeToString
		bodies[want] = strings.NewReader(
			fmt.Sprintf(`{"manifest":%q,"bundle":%q}`, encode([]byte(text)), encode([]byte(signText(t, u, text)))),
		)
	}
	for want, body := range bodies {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, r.URL+"/api/v1/releases", body)
		if body == &zipped {
			req.Header.Set("Content-Encoding", "gzip")
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if said, _ := io.ReadAll(resp.Body); resp.StatusCode/100 != 4 || !strings.Contains(string(said), want) {
			t.Errorf("want a refusal with %q, got %d: %s", want, resp.StatusCode, said)
		}
		resp.Body.Close()
	}
}
