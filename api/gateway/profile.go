package gateway

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/guard"
)

const (
	modernVersion, legacyVersion = "2026-07-28", "2025-11-25"

	metaPrefix       = "io.modelcontextprotocol/"
	metaVersion      = metaPrefix + "protocolVersion"
	metaCapabilities = metaPrefix + "clientCapabilities"
	metaClientInfo   = metaPrefix + "clientInfo"
	metaServerInfo   = metaPrefix + "serverInfo"
	metaLogLevel     = metaPrefix + "logLevel"
	metaSubscription = metaPrefix + "subscriptionId"
	keyProgress      = "progressToken"

	methodElicit = "elicitation/create"
	selfInfo     = `{"name":"assay-gateway","version":"1"}`
)

func versions() []string {
	return []string{modernVersion, legacyVersion, "2025-06-18", "2025-03-26", "2024-11-05"}
}

// A profile is all that a server learns of a client. It is made of the gateway's own words, so
// there are only so many, and one client's text never reaches a connection that others use.
type profile struct {
	version, capabilities string
}

func newProfile(version string, declared object) profile {
	var kept object
	for _, known := range [][]string{{"elicitation", "form", "url"}, {"roots"}, {"sampling", "context", "tools"}} {
		if declared.get(known[0]).Kind() != '{' {
			continue
		}
		var parts object
		for _, part := range known[1:] {
			if declared.at(known[0]).has(part) {
				parts = parts.with(part, jsontext.Value("{}"))
			}
		}
		if known[0] == "roots" && version != modernVersion && declared.at("roots").is("listChanged") {
			parts = parts.with("listChanged", jsontext.Value("true"))
		}
		kept = kept.with(known[0], parts.json())
	}
	return profile{version, string(kept.json())}
}

func (p profile) modern() bool { return p.version == modernVersion }

// takes reports whether the client has declared that it can be asked this.
func (p profile) takes(question guard.Message) bool {
	declared := parse(jsontext.Value(p.capabilities))
	switch question.Method {
	case "roots/list":
		return declared.has("roots")
	case "sampling/createMessage":
		return declared.has("sampling")
	case methodElicit:
		modes := declared.at("elicitation")
		if parse(question.Params).text("mode") == "url" {
			return modes.has("url")
		}
		return declared.has("elicitation") && (len(modes) == 0 || modes.has("form"))
	}
	return false
}

// severity returns -1 for what is no level of logging.
func severity(level string) int {
	return slices.Index([]string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}, level)
}
