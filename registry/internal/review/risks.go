package review

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

// riskSigns has what suggests each risk, the most serious risk first. The lists are separated by spaces.
var riskSigns = []struct {
	risk       model.Risk
	annotation string
	// A word of the tool's name is among names, or follows "run" or "start" and is among started.
	names, started string
	// A parameter's whole name is among parameters, or its last word is among endings.
	parameters, endings string
	formats             string
}{
	{
		risk:       model.RunsCode,
		names:      "exec execute eval evaluate shell bash zsh powershell terminal repl spawn ssh",
		started:    "code command commands cmd script process program python js javascript sql query",
		parameters: "code source_code function expression argv",
		endings:    "command commands cmd script javascript python sql",
	},
	{
		risk: model.Deletes, annotation: "destructiveHint",
		names: "delete remove erase wipe destroy purge drop truncate overwrite rm rmdir unlink prune kill terminate " +
			"uninstall",
		endings: "delete overwrite purge permanent permanently",
	},
	{
		risk: model.ReachesOutside, annotation: "openWorldHint",
		names:      "fetch http curl download upload send navigate browse crawl scrape webhook publish",
		parameters: "cc bcc",
		endings:    "url urls endpoint host hostname webhook recipient recipients",
		formats:    "uri url iri email hostname",
	},
}

// maxSigns bounds the signs that are listed for one risk of one tool.
const maxSigns = 3

// Risks returns the tools that may run code, delete or reach outside, the most serious first. It goes by what the
// publisher says, so it informs a reviewer and decides nothing. previous may be nil.
func Risks(previous, m *manifest.Manifest) (risks []model.ToolRisk) {
	unchanged, traits := map[manifest.Digest]bool{}, map[string]*toolTraits{}
	if previous != nil {
		for _, d := range previous.Contents().Definitions {
			unchanged[d.Digest] = true
		}
	}
	for _, d := range m.Contents().Definitions {
		if d.Kind != manifest.KindTool {
			continue
		}
		if traits[d.Name] == nil {
			traits[d.Name] = &toolTraits{}
		}
		traits[d.Name].read(d.Raw)
		traits[d.Name].changed = traits[d.Name].changed || previous != nil && !unchanged[d.Digest]
	}
	for name, t := range traits {
		if risk := t.risk(name); len(risk.Risks) > 0 {
			risk.Rule = denyRule(m.Ref().Name, name)
			risks = append(risks, risk)
		}
	}
	order := []model.Risk{model.RunsCode, model.Deletes, model.ReachesOutside}
	slices.SortFunc(risks, func(a, b model.ToolRisk) int {
		return cmp.Or(slices.Index(order, a.Risks[0])-slices.Index(order, b.Risks[0]), cmp.Compare(a.Tool, b.Tool))
	})
	return risks
}

// toolTraits are the parts of a tool's variants that can suggest a risk.
type toolTraits struct {
	// hints has the annotations that are true.
	hints, parameters, formats []string
	changed                    bool
}

// read adds one variant's traits. Parameters and formats count at any depth of the input schema.
func (t *toolTraits) read(definition []byte) {
	decoder := jsontext.NewDecoder(bytes.NewReader(definition))
	// path has the name of the current member at each depth.
	var path []string
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		depth := decoder.StackDepth()
		container, read := decoder.StackIndex(depth)
		switch kind := token.Kind(); {
		case kind == '{' || kind == '[':
			path = append(path[:depth-1], "")
		case container != '{':
		case kind == '"' && read%2 == 1:
			path = append(path[:depth-1], token.String())
			if depth > 2 && path[0] == "inputSchema" && path[depth-2] == "properties" {
				t.parameters = append(t.parameters, path[depth-1])
			}
		case kind == '"' && path[0] == "inputSchema" && path[depth-1] == "format":
			t.formats = append(t.formats, token.String())
		case kind == 't' && depth == 2 && path[0] == "annotations":
			t.hints = append(t.hints, path[1])
		}
	}
}

func (t *toolTraits) risk(tool string) model.ToolRisk {
	out, name := model.ToolRisk{Tool: tool, Changed: t.changed}, wordsOfName(tool)
	for _, s := range riskSigns {
		var signs []string
		sign := func(when bool, format, value string) {
			if when && len(signs) < maxSigns {
				signs = Without(append(signs, fmt.Sprintf(format, value)), nil)
			}
		}
		for i, word := range name {
			isStarted := i > 0 && among("run start", name[i-1]) && among(s.started, word)
			sign(among(s.names, word) || isStarted, "%q in its name", word)
		}
		for _, parameter := range t.parameters {
			if words := wordsOfName(parameter); len(words) > 0 {
				matches := among(s.parameters, strings.Join(words, "_")) || among(s.endings, words[len(words)-1])
				sign(matches, "the parameter %.60q", parameter)
			}
		}
		for _, format := range t.formats {
			sign(among(s.formats, format), "a parameter with the format %q", format)
		}
		sign(s.annotation != "" && slices.Contains(t.hints, s.annotation), "the annotation %s", s.annotation)
		if len(signs) > 0 {
			out.Risks, out.Signs = append(out.Risks, s.risk), append(out.Signs, signs...)
		}
	}
	return out
}

func among(list, word string) bool {
	for item := range strings.FieldsSeq(list) {
		if item == word {
			return true
		}
	}
	return false
}

// wordsOfName splits "runCode" or "run_code" into "run" and "code".
func wordsOfName(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range name {
		if !unicode.IsLetter(r) || unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		if unicode.IsLetter(r) {
			spaced.WriteRune(unicode.ToLower(r))
		}
		previous = r
	}
	return strings.Fields(spaced.String())
}

// denyRule returns a policy rule that denies one tool. A string that Go has quoted as ASCII is also valid YAML.
func denyRule(server manifest.Name, tool string) string {
	const maxToolInRuleName = 48
	label := tool
	if len(label) > maxToolInRuleName {
		label = manifest.Sum([]byte(tool)).Hex()[:8]
	}
	return fmt.Sprintf("{name: %+q, servers: [%+q], tools: [%+q], action: deny}", "deny-"+label, server, tool)
}
