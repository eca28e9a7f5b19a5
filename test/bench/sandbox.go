package main

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const (
	// The targets, as multiples of the unconfined time.
	maxConfinedStart   = 1.1
	maxConfinedRequest = 2.0
	// requestsPerCall makes the tool call's own cost small.
	requestsPerCall = 100
)

// fetchingServer makes requests on one connection, and fails unless the host has accepted its token each time.
const fetchingServer = `
const results = {
  initialize: () => ({protocolVersion: '2025-11-25', capabilities: {tools: {}}, serverInfo: {name: 'fetch'}}),
  'tools/list': () => ({tools: [{name: 'fetch', inputSchema: {type: 'object'}}]}),
  'tools/call': async () => {
    for (let i = 0; i < %d; i++) {
      const response = await fetch(%q, {headers: {authorization: 'Bearer ' + process.env.API_TOKEN}});
      if (await response.text() !== 'accepted') process.exit(1);
    }
    return {content: [{type: 'text', text: 'done'}]};
  },
};
require('readline').createInterface({input: process.stdin}).on('line', async line => {
  const {id, method} = JSON.parse(line), f = results[method];
  const answer = f ? {result: await f()} : {error: {code: -32601, message: 'unknown'}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...answer}));
});
`

// sandboxRows compare a guarded server in the sandbox with the same guarded server outside it.
func sandboxRows(b *bench) error { return errors.Join(confinedStart(b), confinedRequests(b)) }

// pinBothWays pins a command as "plain", and as "confined" with the grants.
func pinBothWays(u *user, grants []string, rest ...string) error {
	pin := func(name string, flags []string) error {
		return u.assay(slices.Concat([]string{"pin", name, "--unsigned", "--yes"}, flags, rest)...)
	}
	return errors.Join(pin("plain", nil), pin("confined", grants))
}

func (u *user) guardOf(name string) func() *exec.Cmd {
	return func() *exec.Cmd { return u.command("guard", name) }
}

func confinedStart(b *bench) error {
	// Node reads these certificates at each start, but only outside the sandbox.
	u, err := b.newUser("NODE_EXTRA_CA_CERTS=")
	if err != nil {
		return err
	}
	entry := filepath.Join(rig.Root(), "test/npm/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js")
	if err := pinBothWays(u, []string{"--write", "@arguments"}, "--", "node", entry, "."); err != nil {
		return err
	}
	confined, plain, err := b.alternate(
		timeToList(u.guardOf("confined"), "read_file"), timeToList(u.guardOf("plain"), "read_file"))
	if err == nil {
		b.report(figure{
			Work: "a confined server-filesystem's start to the first tools/list, against an unconfined one", Unit: "ms",
			Value: confined.median(), Baseline: plain.median(), AtMost: maxConfinedStart,
		})
	}
	return err
}

func confinedRequests(b *bench) error {
	const token = "Zq8vN3kLw0RtY6uBx1Mc9HsJe4PaD7gF"
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token {
			fmt.Fprint(w, "accepted")
		}
	}))
	defer api.Close()
	authority := filepath.Join(b.work, "authority.pem")
	u, err := b.newUser("API_TOKEN="+token, "NODE_EXTRA_CA_CERTS="+authority)
	if err != nil {
		return err
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
	server := fmt.Appendf(nil, fetchingServer, requestsPerCall, api.URL)
	err = errors.Join(
		os.WriteFile(authority, certificate, 0o600), os.WriteFile(filepath.Join(u.dir, "fetch.js"), server, 0o600),
		pinBothWays(u, []string{"--secret", "API_TOKEN=" + api.Listener.Addr().String()},
			"--env", "API_TOKEN", "--", "node", "fetch.js"))
	if err != nil {
		return err
	}
	var sides []side
	for _, name := range []string{"confined", "plain"} {
		c, err := connectFor(u.guardOf(name)(), "fetch")
		if err != nil {
			return err
		}
		defer c.close()
		sides = append(sides, timed(func() error {
			_, err := c.ask(`"done"`, "tools/call", `{"name":%q}`, "fetch")
			return err
		}))
	}
	confined, plain, err := b.alternate(sides[0], sides[1])
	if err == nil {
		b.report(figure{
			Work: "a confined server's HTTPS request with a credential, against a direct one", Unit: "ms",
			Value: confined.median() / requestsPerCall, Baseline: plain.median() / requestsPerCall,
			AtMost: maxConfinedRequest,
		})
	}
	return err
}
