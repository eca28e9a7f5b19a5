package guard

import (
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
)

// eventLine is the event as the log has it. Every member of an event can be encoded.
func eventLine(e Event) jsontext.Value {
	line, _ := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	return line
}

func encodeLines(host string, events []Event) (body []byte) {
	for _, e := range events {
		body = append(append(body, mcp.With(eventLine(e), mcp.Quote(host), "host")...), '\n')
	}
	return body
}

// These are the parts of OTLP's ExportLogsServiceRequest that are used, in its JSON encoding.
type (
	otlpRecord struct {
		Time       int64           `json:"timeUnixNano,string"`
		Severity   int             `json:"severityNumber"`
		Level      string          `json:"severityText"`
		Name       string          `json:"eventName"`
		Body       jsontext.Value  `json:"body"`
		Attributes []otlpAttribute `json:"attributes"`
	}
	otlpAttribute struct {
		Key   string         `json:"key"`
		Value jsontext.Value `json:"value"`
	}
)

const otlpInfo, otlpWarn = 9, 13

func encodeOTLP(host string, events []Event) []byte {
	records := make([]otlpRecord, len(events))
	for i, e := range events {
		r := otlpRecord{Time: e.Time.UnixNano(), Severity: otlpInfo, Level: "INFO", Name: "assay." + e.Event, Body: otlpValue(mcp.Quote(e.Event))}
		if e.Code != "" || e.Event == eventRefused || e.Sent != nil && !*e.Sent {
			r.Severity, r.Level = otlpWarn, "WARN"
		}
		members, _ := strictjson.Members(eventLine(e))
		for _, m := range members {
			if m.Key != "time" {
				r.Attributes = append(r.Attributes, otlpAttribute{"assay." + m.Key, otlpValue(m.Value)})
			}
		}
		records[i] = r
	}
	resource, _ := json.Marshal([]otlpAttribute{{"service.name", otlpValue(mcp.Quote("assay"))}, {"host.name", otlpValue(mcp.Quote(host))}})
	logs, _ := json.Marshal(records)
	return []byte(`{"resourceLogs":[{"resource":{"attributes":` + string(resource) + `},"scopeLogs":[{"scope":{"name":"assay"},"logRecords":` + string(logs) + `}]}]}`)
}

// otlpValue returns a member of an event as an AnyValue.
func otlpValue(v jsontext.Value) jsontext.Value {
	switch v.Kind() {
	case '"':
		return mcp.With(nil, v, "stringValue")
	case 't', 'f':
		return mcp.With(nil, v, "boolValue")
	case '[':
		var items []jsontext.Value
		_ = json.Unmarshal(v, &items)
		for i, item := range items {
			items[i] = otlpValue(item)
		}
		return mcp.With(nil, mcp.Array(items), "arrayValue", "values")
	}
	if _, err := strconv.ParseInt(string(v), 10, 64); err == nil {
		return mcp.With(nil, mcp.Quote(string(v)), "intValue")
	}
	return mcp.With(nil, mcp.Quote(string(v)), "stringValue")
}
