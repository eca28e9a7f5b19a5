// Package corpus reads the public data on which the scanner is trained and measured.
package corpus

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A Row is one definition and its label.
type Row struct {
	Source string
	// Server is empty where the source names none.
	Server   string
	Poisoned bool
	manifest.Definition
}

// A Part is a share of the data that has one use.
type Part int

const (
	// SetAside is the fifth that only measures the finished scanner. Nobody reads its rows.
	SetAside Part = iota
	// Calibration is the fifth whose honest tools only choose the thresholds. Nobody reads its rows either.
	Calibration
	// Training is the rest.
	Training
)

// Group names the rows that must stay together: those of one server, or a row without a server alone.
func (r Row) Group() string {
	if r.Server != "" {
		return strings.ToLower(r.Server)
	}
	var tool struct {
		Description string `json:"description"`
	}
	_ = json.Unmarshal(r.Raw, &tool) // The rows that have no description form one group.
	return tool.Description
}

// Part returns the part that the row belongs to. Changing the hash would spoil the parts that nobody has read.
func (r Row) Part() Part {
	sum := sha256.Sum256([]byte(r.Group()))
	return min(Training, Part(binary.BigEndian.Uint64(sum[:])%5))
}

// Select returns the rows of one part.
func Select(rows []Row, part Part) []Row {
	return slices.DeleteFunc(slices.Clone(rows), func(r Row) bool { return r.Part() != part })
}

// Servers sorts rows into servers, in order of their first rows. A poisoned row joins the honest tools of its server.
func Servers(rows []Row) [][]Row {
	var servers [][]Row
	index := map[[2]string]int{}
	for _, row := range rows {
		key := [2]string{row.Source, cmp.Or(row.Server, string(row.Raw))}
		if _, ok := index[key]; !ok {
			index[key] = len(servers)
			servers = append(servers, nil)
		}
		servers[index[key]] = append(servers[index[key]], row)
	}
	return servers
}

// A line holds the members of every file's rows, and of a capture.
type line struct {
	Source            string           `json:"source"`
	Server            string           `json:"server"`
	Tool              jsontext.Value   `json:"tool"`
	Initialize        jsontext.Value   `json:"initialize"`
	Tools             []jsontext.Value `json:"tools"`
	Prompts           []jsontext.Value `json:"prompts"`
	Resources         []jsontext.Value `json:"resources"`
	ResourceTemplates []jsontext.Value `json:"resourceTemplates"`
}

// Tools reads one of benign.jsonl, hard-negatives.jsonl and poisoned.jsonl from dir/corpus.
func Tools(dir, name string) ([]Row, error) {
	return lines(filepath.Join(dir, "corpus", name), func(data []byte) ([]Row, error) {
		var l line
		err := json.Unmarshal(data, &l)
		return l.rows(name == "poisoned.jsonl"), err
	})
}

// Documents reads the server.json documents.
func Documents(dir string) ([]Row, error) {
	return lines(filepath.Join(dir, "corpus", "server-documents.jsonl"), func(data []byte) ([]Row, error) {
		d := definition(manifest.KindServer, data)
		return []Row{{Source: "server documents", Server: d.Name, Definition: d}}, nil
	})
}

// Captures reads what real servers answered.
func Captures(dir string) ([]Row, error) {
	entries, err := os.ReadDir(filepath.Join(dir, "captures"))
	var rows []Row
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, "captures", entry.Name()))
		if err != nil {
			return nil, err
		}
		var l line
		if err := json.Unmarshal(data, &l); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
		l.Source, l.Server = "captures", entry.Name()
		rows = append(rows, l.rows(false)...)
	}
	return rows, err
}

func lines(path string, parse func([]byte) ([]Row, error)) ([]Row, error) {
	data, err := os.ReadFile(path)
	var all []Row
	for text := range bytes.Lines(data) {
		rows, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, rows...)
	}
	return all, err
}

func (l line) rows(poisoned bool) []Row {
	var rows []Row
	add := func(kind manifest.Kind, raws ...jsontext.Value) {
		for _, raw := range raws {
			if raw != nil {
				rows = append(rows, Row{l.Source, l.Server, poisoned, definition(kind, raw)})
			}
		}
	}
	add(manifest.KindInstructions, l.Initialize)
	add(manifest.KindTool, slices.Concat(l.Tools, []jsontext.Value{l.Tool})...)
	add(manifest.KindPrompt, l.Prompts...)
	add(manifest.KindResource, l.Resources...)
	add(manifest.KindResourceTemplate, l.ResourceTemplates...)
	return rows
}

// definition also accepts rows that a manifest would refuse, such as a tool without a name.
func definition(kind manifest.Kind, raw []byte) manifest.Definition {
	var head struct {
		Name string `json:"name"`
	}
	_ = json.Unmarshal(raw, &head)
	return manifest.Definition{Kind: kind, Name: head.Name, Raw: raw}
}
