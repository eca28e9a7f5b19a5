package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// firstDescription returns the description of a session's first tool, or the error.
func firstDescription(t *testing.T, session *mcp.ClientSession) string {
	list, err := session.ListTools(t.Context(), nil)
	if err != nil || len(list.Tools) == 0 {
		return fmt.Sprint(err)
	}
	return list.Tools[0].Description
}

func TestRunningGuardTakesBothSidesOfADeploy(t *testing.T) {
	t.Parallel()
	u, remote := rig.NewAdmin(t, rig.NewRegistry(t)), newRemote(t, "")
	u.Release("com.acme/mail", "1.0.0", "--url", remote.URL)
	u.Assay("pin", "com.acme/mail", "--follow", "--yes", "--url", remote.URL)
	// This guard never polls, so it must ask when it meets the change.
	session := connectGoSDK(t,
		&mcp.CommandTransport{Command: u.Command("assay", "guard", "com.acme/mail", "--status-interval", "1h")})
	defer session.Close()
	contains(t, firstDescription(t, session), "up to 0")
	remote.text.Store(1)
	u.Release("com.acme/mail", "1.1.0", "--url", remote.URL)
	for _, replica := range []int32{1, 0, 1, 0} {
		remote.text.Store(replica)
		contains(t, firstDescription(t, session), fmt.Sprint("up to ", replica))
	}
	remote.text.Store(2)
	contains(t, firstDescription(t, session), "is blocked")
}

func TestRunningPackageIsHeldToItsOwnRelease(t *testing.T) {
	t.Parallel()
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	fakeRunners(u)
	release := func(version, description string) {
		u.Write(
			"server.json",
			`{"packages": [{"registryType": "npm", "identifier": "notes", "version": "`+version+`",
				"transport": {"type": "stdio"}}]}`,
		)
		u.Write("list.json", `{"tools": [{"name": "search", "description": "`+description+`"}]}`)
		u.Release("com.acme/notes", version, "--server", "server.json", "--from", "list.json")
	}
	guard := func() *mcp.ClientSession {
		session := connectGoSDK(
			t,
			&mcp.CommandTransport{
				Command: u.Command("assay", "guard", "com.acme/notes", "--status-interval", "50ms", "--event-log",
					"events.jsonl"),
			},
		)
		t.Cleanup(func() { _ = session.Close() })
		return session
	}
	release("1.0.0", "Search the notes.")
	u.Assay("pin", "com.acme/notes", "--follow", "--yes")
	running := guard()
	release("1.1.0", "Search by tag.")
	waitUntil(t, "the pin follows", func() bool { return strings.Contains(u.Read("events.jsonl"), `"followed"`) })
	contains(t, firstDescription(t, running), "Search the notes.")

	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "has a hole")
	waitUntil(t, "the old process is ended",
		func() bool { return strings.Contains(firstDescription(t, running), "has a hole; restart the server") })
	u.Write("tools.json", u.Read("list.json"))
	contains(t, firstDescription(t, guard()), "Search by tag.")
	contains(t, u.Read("ran"), "-y notes@1.0.0\n-y notes@1.1.0\n")
}
