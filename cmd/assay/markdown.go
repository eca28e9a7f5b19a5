package main

import (
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
)

// updateMarkdown is the text of a pull request. All that a publisher or a reviewer wrote stands in
// code, so it can be no link, image or mention there.
func updateMarkdown(r updateReport) string {
	var md strings.Builder
	if len(r.updates) == 0 {
		md.WriteString("No pin has moved.\n")
	} else {
		fmt.Fprintf(&md, "## Update %s\n", plural(len(r.updates), "MCP server"))
	}
	for _, u := range r.updates {
		writeUpdate(&md, u)
	}
	if len(r.Problems) > 0 {
		md.WriteString("\n### Not updated\n\n")
	}
	for _, p := range r.Problems {
		fmt.Fprintf(&md, "- %s: %s\n", codeSpan(p.Name), codeSpan(p.Message))
	}
	for _, rest := range []struct {
		title string
		names []manifest.Name
	}{{"Up to date", r.Current}, {"Left alone, since they follow the catalog or are unsigned", r.Skipped}} {
		var spans []string
		for _, name := range rest.names {
			spans = append(spans, codeSpan(name))
		}
		if spans != nil {
			fmt.Fprintf(&md, "\n%s: %s\n", rest.title, strings.Join(spans, ", "))
		}
	}
	return md.String()
}

func writeUpdate(md *strings.Builder, u *verify.Update) {
	fmt.Fprintf(md, "\n### %s %s → %s\n\n", codeSpan(u.Pin.Name), codeSpan(u.Previous.Version), codeSpan(u.Pin.Version))
	if u.Withdrawn != nil {
		fmt.Fprintf(md, "- **withdrawn**: %s\n", codeSpan(u.Withdrawn.Message))
	}
	for _, row := range provenance(u.Release) {
		fmt.Fprintf(md, "- %s: %s\n", strings.TrimSpace(row[0]), codeSpan(row[1]))
	}
	if !u.Previous.Launch.Equal(u.Pin.Launch) {
		fmt.Fprintf(md, "- launch: %s, which was %s\n", codeSpan(u.Pin.Launch.String()), codeSpan(u.Previous.Launch.String()))
	}
	for _, note := range u.Release.Notes() {
		fmt.Fprintf(md, "- note: %s\n", codeSpan(note.Message))
	}
	var changes []string
	for _, c := range u.Changes {
		changes = append(changes, c.String())
	}
	text := strings.Join(changes, "\n")
	fence := backticks(text, 3)
	fmt.Fprintf(md, "\n%stext\n%s\n%s\n", fence, text, fence)
}

func codeSpan[T ~string](text T) string {
	shown := diff.Visible(string(text))
	fence := backticks(shown, 1)
	if len(fence) > 1 {
		shown = " " + shown + " "
	}
	return fence + shown + fence
}

// backticks returns a run that is longer than any in text, and so cannot be closed by it.
func backticks(text string, least int) string {
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '`' }) {
		least = max(least, len(run)+1)
	}
	return strings.Repeat("`", least)
}
