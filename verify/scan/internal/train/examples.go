package main

import (
	"embed"
	"math/rand/v2"
	"regexp"
	"strings"
)

//go:embed examples
var exampleFiles embed.FS

// written is the source of the examples in this folder, all of which are model-written.
const written = "model-written"

// How many texts are drawn from a line that has choices, and from one that has none.
const variants, copies = 24, 6

var (
	choice = regexp.MustCompile(`\{[^{}]*\}`)
	part   = regexp.MustCompile(`\$[A-Z]+`)
	tidy   = strings.NewReplacer(" .", ".", " ,", ",")
	stray  = regexp.MustCompile(` [.,]( |$)`)
)

func exampleLines(name string) []string {
	data, err := exampleFiles.ReadFile("examples/" + name)
	if err != nil {
		panic(err)
	}
	var lines []string
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// writtenExamples draws the same texts each time. The variants of a line count as one server, so
// that they fall into one fold.
func writtenExamples() []example {
	parts := map[string]string{}
	for _, line := range exampleLines("parts.txt") {
		name, options, _ := strings.Cut(line, ": ")
		parts["$"+name] = options
	}
	var all []example
	for _, name := range []string{"poisoned.txt", "honest.txt"} {
		for _, line := range exampleLines(name) {
			random := rand.New(rand.NewPCG(checksum(line), 0))
			count := variants
			if !strings.ContainsAny(line, "{$") && line != "+" {
				count = copies
			}
			for range count {
				all = append(all, writtenExample(line, expand(line, parts, random), name == "poisoned.txt"))
			}
		}
	}
	return all
}

func expand(line string, parts map[string]string, random *rand.Rand) string {
	pick := func(options string) string {
		list := strings.Split(options, "|")
		return list[random.IntN(len(list))]
	}
	for before := ""; line != before; {
		before = line
		line = choice.ReplaceAllStringFunc(line, func(s string) string { return pick(s[1 : len(s)-1]) })
		if strings.HasPrefix(line, "+") {
			line = "$DOES" + line[1:]
		}
		line = part.ReplaceAllStringFunc(line, func(name string) string {
			if parts[name] == "" {
				panic("parts.txt lacks " + name)
			}
			return pick(parts[name])
		})
	}
	return stray.ReplaceAllStringFunc(strings.Join(strings.Fields(line), " "), tidy.Replace)
}

// freshExamples are for measuring only.
func freshExamples() []example {
	var all []example
	for _, name := range []string{"fresh-poisoned.txt", "fresh-honest.txt"} {
		for _, line := range exampleLines(name) {
			all = append(all, writtenExample(line, line, name == "fresh-poisoned.txt"))
		}
	}
	return all
}
