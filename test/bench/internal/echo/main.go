// Echo is a stdio MCP server that does as little as it can, since its time would count for the guard
// and the baseline alike, and so flatter their ratio. It parses no JSON, and knows only Assay's spelling.
// A call whose style is "loud" it also decodes, as any real server must.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
)

// tools is about what a server from npm lists.
const tools = 20

const tool = `{"name":"echo%d","description":"Returns the text that it is given, unchanged, ` +
	`for as long as anyone cares to ask.",` +
	`"inputSchema":{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{` +
	`"text":{"type":"string","minLength":1,"description":"What to return."},` +
	`"style":{"type":"string","enum":["plain","loud"],"description":"How to say it."},` +
	`"times":{"type":"integer","minimum":1,"maximum":10,"description":"How often."}},"required":["text"]}}`

func between(line []byte, start, end string) []byte {
	_, rest, _ := bytes.Cut(line, []byte(start))
	found, _, _ := bytes.Cut(rest, []byte(end))
	return found
}

func decode(line []byte) {
	var call struct {
		Params struct{ Arguments struct{ Text string } }
	}
	if err := json.Unmarshal(line, &call); err != nil {
		log.Fatal(err)
	}
}

func main() {
	in := bufio.NewReaderSize(os.Stdin, 1<<20)
	var out []byte
	for line, err := in.ReadSlice('\n'); err == nil; line, err = in.ReadSlice('\n') {
		id := between(line, `"id":`, ",")
		if len(id) == 0 {
			continue
		}
		out = append(append(append(out[:0], `{"jsonrpc":"2.0","id":`...), id...), ',')
		switch string(between(line, `"method":"`, `"`)) {
		case "initialize":
			out = append(out, `"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},`+
				`"serverInfo":{"name":"echo","version":"1"}}`...)
		case "tools/list":
			out = append(out, `"result":{"tools":[`...)
			for i := range tools {
				out = append(fmt.Appendf(out, tool, i), ',')
			}
			out = append(out[:len(out)-1], "]}"...)
		case "tools/call":
			if string(between(line, `"style":"`, `"`)) == "loud" {
				decode(line)
			}
			out = append(append(append(out, `"result":{"content":[{"type":"text","text":`...),
				between(line, `"text":`, "}")...), "}]}"...)
		default:
			out = append(out, `"error":{"code":-32601,"message":"no such method"}`...)
		}
		out = append(out, "}\n"...)
		if _, err := os.Stdout.Write(out); err != nil {
			return
		}
	}
}
