package manifest

import (
	"bytes"
	"fmt"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Resaved returns an error that says so if data would have the signed digest but for its line ends
// or its encoding, and otherwise nil. It only explains a refusal: signed bytes are never repaired.
// What is the message's subject, such as "the manifest".
func Resaved(what string, data []byte, signed Digest) error {
	if Sum(data) == signed {
		return nil
	}
	text := strictjson.Text(data)
	lf := bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	switch {
	case Sum(text) != signed && Sum(lf) != signed && Sum(bytes.ReplaceAll(lf, []byte("\n"), []byte("\r\n"))) != signed:
		return nil
	case !bytes.Equal(text, data):
		return fmt.Errorf("%s was saved again with a byte-order mark or as UTF-16, probably by an editor or a PowerShell redirect", what)
	case Sum(lf) == signed:
		return fmt.Errorf("%s's line ends were changed to CRLF, probably by git", what)
	}
	return fmt.Errorf("%s's line ends were changed from CRLF to LF, probably by git", what)
}
