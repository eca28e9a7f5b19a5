package client

import (
	"bytes"
	"cmp"
	"context"
	"mime/multipart"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// minUploadTimeout leaves time to send a large archive, and for the registry to read it.
const minUploadTimeout = 2 * time.Minute

// publishWithArchive sends a push as a form of two parts.
func publishWithArchive(ctx context.Context, c Client, push model.Push) (none model.Receipt, _ error) {
	var data bytes.Buffer
	form := multipart.NewWriter(&data)
	part, err := form.CreateFormField(body.PushPart)
	if err != nil {
		return none, err
	}
	if err := json.MarshalWrite(part, push); err != nil {
		return none, err
	}
	if part, err = form.CreateFormFile(body.ArchivePart, body.ArchivePart); err != nil {
		return none, err
	}
	_, err = part.Write(push.Archive)
	if err := cmp.Or(err, form.Close()); err != nil {
		return none, err
	}
	c.Timeout = max(c.Timeout, minUploadTimeout)
	return endpoint.PostBytes[model.Receipt](ctx, c.Endpoint, "/releases", form.FormDataContentType(), data.Bytes())
}

// Archive returns the archive that came with a release. The caller must check it against the release's lock.
func (c Client) Archive(ctx context.Context, ref manifest.Ref) ([]byte, error) {
	archive, err := endpoint.Get[model.Archive](ctx, c.Endpoint, "/releases/archive", byRef(ref))
	return archive.Data, err
}

// Uses lists the releases whose lock has a package. Without a token it lists only those that were ever approved.
func (c Client) Uses(ctx context.Context, q model.PackageQuery) ([]model.Use, error) {
	return list[model.Use](ctx, c, "/uses", url.Values{"package": {q.String()}})
}
