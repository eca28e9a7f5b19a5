package auditlog

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/diff"
)

// WriteJSONLines writes one JSON object on each line.
func WriteJSONLines(to io.Writer, lines []Line) error {
	for _, line := range lines {
		data, err := json.Marshal(line)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(to, cli.EscapeInvisible(data)); err != nil {
			return err
		}
	}
	return nil
}

// WriteCSV writes a header and the records, so that a spreadsheet runs none of their text as a formula.
func WriteCSV(to io.Writer, lines []Line) error {
	// The version stands only in the subject, because a spreadsheet would turn 1.10 into the number 1.1.
	rows := [][]string{{"index", "time", "action", "actor", "subject", "digest", "reason", "details"}}
	for _, l := range lines {
		row := []string{
			strconv.FormatInt(l.Index, 10), l.Time.Format(time.RFC3339), string(l.Action),
			l.Actor, l.Subject, l.Digest, l.Reason, l.Details,
		}
		for i, cell := range row {
			row[i] = asText(cell)
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(to).WriteAll(rows)
}

// formulaStart finds where a spreadsheet would begin a formula. In many countries, a semicolon starts a new cell.
var formulaStart = lazy.Regexp(`(^|;)([\s\pZ"]*[-=+@－＝＋＠])`)

// asText spells out invisible characters, including tabs and line breaks, and puts an apostrophe before a formula.
func asText(cell string) string { return formulaStart().ReplaceAllString(diff.Visible(cell), "$1'$2") }
