package verify_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	loginToken = "a-token-from-a-login"
	notFound   = `"error":{"code":-32601,"message":"not found"}`
	notNow     = `"error":{"code":-32603,"message":"not now"}`
)

// answers maps a method to the member of its response. Other methods are not found.
type answers map[string]string

func greeting(capabilities string) string {
	return `"result":{"protocolVersion":"2025-11-25","serverInfo":{"name":"n","version":"1"},` +
		`"capabilities":` + capabilities + `}`
}

var pinnedAnswers = answers{
	"initialize":     greeting(`{"tools":{},"prompts":{},"resources":{}}`),
	"tools/list":     `"result":{"tools":[{"name":"search"}]}`,
	"prompts/list":   `"result":{"prompts":[{"name":"sum"}]}`,
	"resources/list": `"result":{"resources":[]}`,
}

// serveWithLogin starts a server that needs a login, and stores one. The server gives the pinned
// answers, except for those in changes.
func serveWithLogin(t *testing.T, home string, changes *atomic.Pointer[answers]) (url string) {
	var hasRoots atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID     json.RawMessage
			Method string
			Params json.RawMessage
		}
		if r.Header.Get("Authorization") != "Bearer "+loginToken {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.ID == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		if request.Method == "initialize" {
			hasRoots.Store(strings.Contains(string(request.Params), "roots"))
		}
		answer := notFound
		for _, known := range []answers{pinnedAnswers, *changes.Load()} {
			if text, ok := known[request.Method]; ok {
				answer = text
			}
		}
		if text, ok := (*changes.Load())[request.Method+" with roots"]; ok && hasRoots.Load() {
			answer = text
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, request.ID, answer)
	}))
	t.Cleanup(server.Close)
	url = server.URL + "/mcp"
	login := fmt.Sprintf(`{"mediaType":"application/vnd.assay.login.v1+json","tokens":{"access":%q}}`, loginToken)
	path := filepath.Join(home, "logins", manifest.Sum([]byte(url)).Hex()+".json")
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(login), 0o600))
	return url
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestExampleDecidesAsTheCommandDoes(t *testing.T) {
	home := t.TempDir()
	t.Setenv("ASSAY_HOME", home)
	t.Chdir(t.TempDir())
	var changes atomic.Pointer[answers]
	changes.Store(&answers{})
	v, err := verify.New(verify.Options{})
	check(t, err)
	o := verify.PinOptions{File: lock.FileName, Ref: manifest.Ref{Name: "local/notes"}, Unsigned: true}
	o.Launch.URL, o.Capture.Dynamic = serveWithLogin(t, home, &changes), []manifest.Kind{manifest.KindResource}
	proposal, err := v.Pinner().ProposePin(t.Context(), o)
	check(t, err)
	check(t, proposal.Accept())
	Example()

	for name, c := range map[string]struct {
		changes answers
		// refusal is part of the reason, or empty if the server passes.
		refusal string
	}{
		"as pinned":               {answers{}, ""},
		"the dynamic list fails":  {answers{"resources/list": notNow}, ""},
		"an empty list":           {answers{"tools/list": `"result":{"tools":[]}`}, ""},
		"a capability is dropped": {answers{"initialize": greeting(`{"tools":{}}`), "prompts/list": notFound}, ""},
		"a changed tool": {
			answers{"tools/list": `"result":{"tools":[{"name":"search","title":"S"}]}`}, "changed since",
		},
		"a tool that only some clients get has changed": {
			answers{
				"tools/list":            `"result":{"tools":[]}`,
				"tools/list with roots": `"result":{"tools":[{"name":"search","title":"S"}]}`,
			},
			"changed since",
		},
		"an undeclared list fails": {answers{"initialize": greeting(`{}`), "tools/list": notNow}, "not now"},
		"a declared list is gone":  {answers{"prompts/list": notFound}, `prompts/list with "method not found"`},
		"every list is gone": {
			answers{"initialize": greeting(`{}`), "tools/list": notFound, "prompts/list": notFound}, "method not found",
		},
	} {
		changes.Store(&c.changes)
		report, err := v.Run(t.Context(), []lock.Pin{proposal.Pin}, verify.RunOptions{})
		check(t, err)
		err = verifyLockfile(t.Context())
		if passes := c.refusal == ""; report.OK != passes || (err == nil) != passes {
			t.Errorf("%s: the command gave %+v, and the example %v", name, report, err)
		} else if !passes && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: the example gave %v", name, err)
		} else if !passes && !strings.Contains(report.Servers[0].Problems[0].Message, c.refusal) {
			t.Errorf("%s: the command gave %+v", name, report)
		}
	}

	release, err := v.Check(t.Context(), proposal.Pin)
	check(t, err)
	if problems, _ := release.Compare(); len(problems) != 1 || problems[0].Code != verify.Unreachable {
		t.Errorf("comparing no listing gave %v", problems)
	}
}
