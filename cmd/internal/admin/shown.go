package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

// shownReviews remembers in ASSAY_HOME what "review show" last printed of each waiting release. "review approve" sends
// that along, so that the registry refuses an approval which rests on an outdated review.
type shownReviews struct{ app *cli.App }

func (s shownReviews) path(c client.Client, ref manifest.Ref) (string, error) {
	v, err := s.app.Verifier()
	if err != nil {
		return "", err
	}
	key := manifest.Sum(fmt.Appendf(nil, "%s %s@%s", c.URL, ref.Name.Lower(), ref.Version))
	return filepath.Join(v.Home(), "reviews", key.Hex()), nil
}

func (s shownReviews) review(c client.Client, ctx context.Context, ref manifest.Ref) (model.Review, error) {
	r, err := c.Review(ctx, ref)
	if err != nil || !r.IsQueued() || r.Shown.IsZero() {
		return r, err
	}
	path, err := s.path(c, ref)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err == nil {
		err = cli.WriteFile(path, []byte(r.Shown.String()), 0o600)
	}
	if err != nil {
		cli.Warn(fmt.Sprintf("an approval will not notice if this review changes, since it cannot be noted: %v", err))
	}
	return r, nil
}

func (s shownReviews) approve(c client.Client, ctx context.Context, req model.ApprovalRequest) (model.Tally, error) {
	path, err := s.path(c, req.Ref)
	if err != nil {
		// Without a home folder, no review can have been noted.
		return c.Approve(ctx, req)
	}
	noted, err := os.ReadFile(path)
	if err == nil {
		err = req.Shown.UnmarshalText(noted)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return model.Tally{}, fmt.Errorf(`cannot read %s; run "assay review show" again: %w`, path, err)
	}
	t, err := c.Approve(ctx, req)
	if err == nil && !t.IsQueued() {
		_ = os.Remove(path)
	}
	return t, err
}
