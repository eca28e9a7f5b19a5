// Fakeserver is a stdio MCP server that says whatever a file says, so that a test can make it lie.
//
// Usage: fakeserver FILE. It reads the file anew for each request, and appends a line to
// FILE.started when it starts. In the file's text, @PID@ stands for its process id and
// @ENV@ for the value of NOTES_TOKEN.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
)

type script struct {
	Instructions string            `json:"instructions"`
	Tools        []json.RawMessage `json:"tools"`
	Prompts      []json.RawMessage `json:"prompts"`
	Resources    []json.RawMessage `json:"resources"`
	// Result, if set, answers every tools/call.
	Result json.RawMessage `json:"result"`
	// Error, if set, answers every tools/call instead.
	Error json.RawMessage `json:"error"`
	// Protocol is the version that it speaks, if that is not 2025-11-25.
	Protocol string `json:"protocol"`
	// PageSize splits the lists; 0 gives one page.
	PageSize int `json:"pageSize"`
	// Fault is "hang", "die", "logs", "endless", or "coy": declare no list, and fail to give one.
	Fault string `json:"fault"`
}

type request struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Cursor string `json:"cursor"`
	} `json:"params"`
}

func main() {
	log.SetFlags(0)
	started, err := os.OpenFile(os.Args[1]+".started", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(started, os.Getpid())
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		var r request
		if json.Unmarshal(in.Bytes(), &r) == nil && r.ID != nil {
			fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", r.ID, load(os.Args[1]).answer(r))
		}
	}
}

func load(path string) (s script) {
	data, err := os.ReadFile(path)
	if err == nil {
		text := strings.NewReplacer(
			"@PID@",
			strconv.Itoa(os.Getpid()),
			"@ENV@",
			os.Getenv("NOTES_TOKEN"),
		).Replace(
			string(data),
		)
		err = json.Unmarshal([]byte(text), &s)
	}
	if err != nil {
		log.Fatal(err)
	}
	return s
}

func (s script) answer(r request) string {
	switch s.Fault {
	case "hang":
		time.Sleep(time.Hour)
	case "die":
		log.Fatal("no API key")
	case "logs":
		fmt.Println("INFO handling", r.Method)
	}
	if s.Fault == "coy" && r.Method == "initialize" {
		return `"result":{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"fake","version":"1"}}`
	} else if s.Fault == "coy" {
		return `"error":{"code":-32603,"message":"not now"}`
	}
	switch r.Method {
	case "initialize":
		instructions, _ := json.Marshal(s.Instructions)
		return fmt.Sprintf(`"result":{"protocolVersion":%q,"capabilities":{"tools":{},"prompts":{},"resources":{}},`+
			`"serverInfo":{"name":"fake","version":"1"},"instructions":%s}`,
			cmp.Or(s.Protocol, "2025-11-25"), instructions)
	case "tools/list":
		return s.page("tools", s.Tools, r.Params.Cursor)
	case "tools/call":
		if s.Error != nil {
			return `"error":` + string(s.Error)
		}
		if s.Result != nil {
			return `"result":` + string(s.Result)
		}
	case "prompts/list":
		return s.page("prompts", s.Prompts, r.Params.Cursor)
	case "resources/list":
		return s.page("resources", s.Resources, r.Params.Cursor)
	}
	return `"error":{"code":-32601,"message":"no such method"}`
}

func (s script) page(list string, items []json.RawMessage, cursor string) string {
	start, _ := strconv.Atoi(cursor)
	next := ""
	items = items[min(start, len(items)):]
	if s.Fault == "endless" {
		items, next = nil, fmt.Sprintf(`,"nextCursor":"%d"`, start+1)
	} else if s.PageSize > 0 && len(items) > s.PageSize {
		items, next = items[:s.PageSize], fmt.Sprintf(`,"nextCursor":"%d"`, start+s.PageSize)
	}
	data, _ := json.Marshal(append([]json.RawMessage{}, items...))
	return fmt.Sprintf(`"result":{%q:%s%s}`, list, data, next)
}
