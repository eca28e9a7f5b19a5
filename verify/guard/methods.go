package guard

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	methodInitialize  = "initialize"
	methodDiscover    = "server/discover"
	methodListen      = "subscriptions/listen"
	methodSubscribe   = "resources/subscribe"
	methodUnsubscribe = "resources/unsubscribe"
	methodComplete    = "completion/complete"
	methodSampling    = "sampling/createMessage"
	methodInitialized = "notifications/initialized"
	methodCancelled   = "notifications/cancelled"
	methodProgress    = "notifications/progress"
)

// The methods that the guard knows, beside the two greetings.
var (
	lists = map[string]manifest.Kind{
		"tools/list": manifest.KindTool, "prompts/list": manifest.KindPrompt,
		"resources/list": manifest.KindResource, "resources/templates/list": manifest.KindResourceTemplate,
	}
	uses = map[string]manifest.Kind{
		"tools/call": manifest.KindTool, "prompts/get": manifest.KindPrompt, "resources/read": manifest.KindResource,
	}
	// These have an empty result, so whatever a server puts there is dropped.
	acknowledged = set("ping logging/setLevel resources/subscribe resources/unsubscribe subscriptions/listen")
	// These return content, as a call does.
	relayed             = set("completion/complete tasks/get tasks/result tasks/list tasks/update tasks/cancel")
	clientNotifications = set(`notifications/initialized notifications/progress notifications/roots/list_changed
		notifications/tasks/status`)

	serverRequests = set(`ping roots/list sampling/createMessage elicitation/create
		tasks/get tasks/result tasks/list tasks/cancel`)
	serverNotifications = set(`notifications/message notifications/resources/updated
		notifications/subscriptions/acknowledged notifications/elicitation/complete notifications/tasks notifications/tasks/status`)
	listChanges = map[string][]manifest.Kind{
		"notifications/tools/list_changed":     {manifest.KindTool},
		"notifications/prompts/list_changed":   {manifest.KindPrompt},
		"notifications/resources/list_changed": {manifest.KindResource, manifest.KindResourceTemplate},
	}
)

func set(names string) map[string]bool {
	all := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		all[name] = true
	}
	return all
}

// allows reports whether the pin lets a method pass. It cannot open a way round a check, such as
// a tools/call without an id.
func (g *Guard) allows(method string) bool {
	return slices.Contains(g.pin.Guard.Methods, method) && uses[method] == "" && lists[method] == "" &&
		!serverRequests[method] && !acknowledged[method] && !relayed[method]
}

// isDiscovery reports whether a method asks for a greeting or a list.
func isDiscovery(method string) bool {
	return lists[method] != "" || method == methodInitialize || method == methodDiscover
}
