package web

import (
	"net/http"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

func namesPage(req *request) error {
	var answers []model.NameAnswer
	name := strings.TrimSpace(req.form.Get("name"))
	if key, err := parseFingerprint(req.form.Get("key")); !req.explain("key", err) && name != "" {
		query := model.NameQuery{Names: []string{name}, Key: key}
		if answers, err = req.registry().Allowlist.CheckNames(req.ctx, query); err != nil {
			return err
		}
	}
	return show(req, http.StatusOK, "names", struct {
		frame
		Answers []model.NameAnswer
	}{req.frame("names", "Check a name"), answers})
}

// parseFingerprint takes a fingerprint with the words that commands print around it, as in "key sha256:… (retired)".
// It returns nil for an empty text.
func parseFingerprint(text string) (*manifest.Digest, error) {
	var found []manifest.Digest
	words := strings.Fields(strings.ToLower(text))
	for _, word := range words {
		digits := strings.TrimPrefix(strings.Trim(word, `,"`), "sha256:")
		if d, err := manifest.ParseDigest("sha256:" + digits); err == nil {
			found = append(found, d)
		}
	}
	switch {
	case len(words) == 0:
		return nil, nil
	case len(found) != 1:
		return nil, model.Errorf(model.Invalid,
			`give one fingerprint, which is "sha256:" and 64 hex digits; a publisher's page shows it`)
	}
	return &found[0], nil
}
