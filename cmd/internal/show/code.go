package show

import (
	"strings"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/verify/codediff"
)

// CodeChanges prints how the code of two releases differs. If there was no older archive, it only counts the files.
func CodeChanges(out *cli.Output, r codediff.Report) {
	for _, c := range r.Settings {
		out.Line("%s %s: %s", c.Op, c.Name, c.Values())
	}
	for _, c := range r.Packages {
		out.Line("%s package %s: %s", c.Op, c.Name, c.Values())
	}
	if r.Compared {
		for _, file := range r.Files {
			fileChange(out, file)
		}
	} else if len(r.Files) > 0 {
		var size int64
		for _, file := range r.Files {
			size += file.NewSize
		}
		out.Line("The server's own package has %s with %d bytes, and no older archive to compare with.",
			cli.Plural(len(r.Files), "file"), size)
	}
	// These come last, so that a long diff cannot push them off the screen.
	for _, script := range r.Scripts {
		out.Line("new: %s", script)
	}
	for _, note := range r.Notes {
		out.Line("note: %s", note)
	}
}

func fileChange(out *cli.Output, file codediff.FileChange) {
	out.Line("%s file %s (%s)", file.Op, file.Path, file.Details())
	for _, hunk := range file.Hunks {
		out.Line("  @@ -%d +%d @@", hunk.OldStart, hunk.NewStart)
		for _, line := range hunk.Lines {
			out.Line("  %s%s", line.Sign(), strings.ReplaceAll(line.Text, "\t", "    "))
		}
	}
}
