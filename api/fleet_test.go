package api

import (
	"testing"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/registry/model"
)

// callFleetRoutes calls each route of the fleet once, with an admin's client.
func callFleetRoutes(t *testing.T, c client.Client) {
	ctx := t.Context()
	must(c.Devices(ctx, model.DeviceFilter{}))
	must(c.FleetPolicies(ctx))
	must(c.SeenChanges(ctx, ""))
	must(c.OldClients(ctx))
	id := must(c.AddRequest(ctx, model.NewRequest{Name: "memory", Reason: "notes"})).ID
	must(c.AnswerRequest(ctx, model.RequestAnswer{ID: id, State: model.RequestDeclined, Reason: "use notes"}))
	must(c.Request(ctx, id))
	must(c.Requests(ctx))
}
