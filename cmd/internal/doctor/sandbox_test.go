package doctor

import (
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

func TestTheHintForAVariableKeepsOnlyThoseThatAreHeld(t *testing.T) {
	l := lock.Launch{Env: []string{"API_TOKEN", "DB_PASSWORD", "DSN", "REGION"}}
	p := &manifest.Permissions{Exposed: []string{"DB_PASSWORD"}}
	if got := heldVariableFlags(l, p, []telemetry.Event{{Name: "DSN"}}); got != " --env DB_PASSWORD --env REGION" {
		t.Errorf("got %q", got)
	}
}
