package gateway

import (
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

// adapt gives a server's answer the shape of the client's era, and the gateway's names.
func (c *call) adapt(answer guard.Message) guard.Message {
	if e := answer.Error; e != nil {
		switch {
		case !c.Stateless:
		case e.Code == codeResourceNotFound:
			e.Code = codeInvalidParams
		case e.Code == codeURLRequired:
			e.Code = codeServerFailed
		}
		return guard.Message{Error: e}
	}
	result := parse(answer.Result).withMeta(metaServerInfo, nil)
	if c.link.modern && result.text("resultType") == inputRequired {
		return c.interim(result)
	}
	if kind := result.text("resultType"); c.link.modern && kind != "" && kind != "complete" {
		return failure(codeServerFailed, "%s gave a kind of result that the gateway does not know", c.server.name)
	}
	result = result.without("resultType", "inputRequests", "requestState")
	switch c.kind {
	case manifest.KindTool:
		if result = each(result, "content", c.server.relink); c.link.modern && !c.Stateless && result.get("structuredContent").Kind() != '{' {
			result = result.without("structuredContent")
		}
	case manifest.KindPrompt:
		result = each(result, "messages", func(m object) object { return m.with("content", c.server.relink(m.at("content")).json()) })
	default:
		result = uncached(c.request, each(result, "contents", func(o object) object { return c.server.rename(c.kind, o) }))
	}
	return success(result)
}

// interim passes on a server's wish for another round.
func (c *call) interim(result object) guard.Message {
	requests := result.at("inputRequests")
	for i, member := range requests {
		asked := parse(member.Value)
		requests[i].Value = asked.with("params", c.link.attribute(guard.Message{Method: asked.text("method"), Params: asked.get("params")}).Params).json()
	}
	if len(requests) > 0 {
		result = result.with("inputRequests", requests.json())
	}
	return success(result)
}

func each(o object, key string, change func(object) object) object {
	items := o.items(key)
	for i, item := range items {
		if item.Kind() == '{' {
			items[i] = change(parse(item)).json()
		}
	}
	if len(items) == 0 {
		return o
	}
	return o.with(key, array(items))
}

// relink makes a resource in a result one that can be read through the gateway, and keeps one
// server from pointing at another's. A client fetches an address on the web by itself.
func (s *server) relink(block object) object {
	switch kind, uri := block.text("type"), block.text("uri"); {
	case kind == "resource_link" && !strings.HasPrefix(uri, "https://") && !strings.HasPrefix(uri, "http://"):
		return s.rename(manifest.KindResource, block)
	case kind == "resource":
		return block.with("resource", s.rename(manifest.KindResource, block.at("resource")).json())
	}
	return block
}
