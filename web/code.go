package web

import (
	"html/template"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/sbom"
	"github.com/assay-mcp/assay/web/internal/paint"
)

// CodeOf says what a release runs, for the lists that show it beside the version.
func (f frame) CodeOf(release manifest.Digest) model.CodeLabel { return f.labeler(release) }

// sourceLine renders a line of code. It keeps deep indentation as it is, which in prose would be marked as padding.
func sourceLine(line string) template.HTML {
	const maxIndent = 80
	indent := min(len(line)-len(strings.TrimLeft(line, " \t")), maxIndent)
	return template.HTML(line[:indent]) + paint.Text(line[indent:])
}

func downloadSBOM(req *request) error {
	d, err := req.releaseDetails()
	if err != nil {
		return err
	}
	data, err := sbom.CycloneDX(d.Manifest)
	if err != nil {
		return model.Errorf(model.NotFound, "%v", err)
	}
	req.w.Header().Set("Content-Type", "application/vnd.cyclonedx+json")
	_, _ = req.w.Write(data)
	return nil
}
