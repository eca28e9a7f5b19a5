package verify

import (
	"slices"
	"testing"

	"github.com/assay-mcp/assay/verify/lock"
)

func TestCredentialsOfAPodBeginWithItsSecrets(t *testing.T) {
	v, err := New(Options{Home: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	v = v.WithVariables(map[string]string{"STORE": "postgres://app:n0t-a-real-0ne@db/app"})
	pin := lock.Pin{Launch: lock.Launch{Command: []string{"/server"}, Env: []string{
		"API_PORT_80_TCP_ADDR", "API_SERVICE_HOST", "API_SERVICE_PORT_HTTP", "COLOUR", "STORE", "ZOO_TOKEN",
	}}}
	if got, want := Credentials(v, pin), []string{"STORE", "ZOO_TOKEN", "COLOUR"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
