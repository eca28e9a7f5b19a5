package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/manifest"
)

var distributionPath = lazy.Regexp(`^/v2/(.+)/(manifests|blobs|referrers|tags)/([^/]+)$`)

var contentTypes = map[string]string{
	"manifests": "application/vnd.oci.image.manifest.v1+json",
	"referrers": "application/vnd.oci.image.index.v1+json",
	"blobs":     "application/octet-stream",
}

func sendOCIError(c echo.Context, status int, code, message string) error {
	type ociError struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	}
	return send(c, status, map[string][]ociError{"errors": {{code, message}}})
}

// distribution serves the read-only part of the OCI distribution API, for approved releases.
func (s *server) distribution(c echo.Context) error {
	req := c.Request()
	c.Response().Header().Set("Docker-Distribution-Api-Version", "registry/2.0")
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		return sendOCIError(c, http.StatusMethodNotAllowed, "UNSUPPORTED",
			`this registry is read-only here; use "assay publish"`)
	}
	// OCI clients log in with a name and a password, and the password is the token.
	if _, token, ok := req.BasicAuth(); ok {
		req.Header.Set(echo.HeaderAuthorization, "Bearer "+token)
	}
	err := s.require(open)(s.pull)(c)
	switch refusal, ok := errors.AsType[*model.Error](err); {
	case !ok:
	case refusal.Code == model.NotFound:
		code := "MANIFEST_UNKNOWN"
		if m := distributionPath().FindStringSubmatch(req.URL.Path); m != nil && m[2] != "manifests" {
			code = map[string]string{"blobs": "BLOB_UNKNOWN", "tags": "NAME_UNKNOWN", "referrers": "NAME_UNKNOWN"}[m[2]]
		}
		return sendOCIError(c, http.StatusNotFound, code, refusal.Message)
	case refusal.Code == model.Unauthenticated || refusal.Code == forbidden:
		c.Response().Header().Set(echo.HeaderWWWAuthenticate, `Basic realm="assay"`)
		return sendOCIError(c, http.StatusUnauthorized, "UNAUTHORIZED", refusal.Message)
	}
	return err
}

func (s *server) pull(c echo.Context) error {
	req, header := c.Request(), c.Response().Header()
	m := distributionPath().FindStringSubmatch(req.URL.Path)
	switch {
	case strings.TrimSuffix(req.URL.Path, "/") == "/v2":
		return send(c, http.StatusOK, struct{}{})
	case m == nil || m[2] == "tags" && m[3] != "list":
		return model.Errorf(model.NotFound, "there is no such route")
	case m[2] == "tags":
		return s.tags(c, m[1])
	case m[2] == "referrers":
		if _, err := manifest.ParseDigest(m[3]); err != nil {
			return sendOCIError(c, http.StatusBadRequest, "DIGEST_INVALID",
				"referrers are listed by a digest: sha256: and 64 hexadecimal digits")
		}
	}
	q := registry.OCIRequest{Repository: m[1], Kind: m[2], Reference: m[3], ArtifactType: c.QueryParam("artifactType")}
	data, err := s.registry.Releases.OCIContent(req.Context(), q)
	if err != nil {
		return err
	}
	if q.Kind == "referrers" && q.ArtifactType != "" {
		header.Set("Oci-Filters-Applied", "artifactType")
	}
	digest, caching := manifest.Sum(data).String(), revalidated
	// Tags and referrers are never immutable, because a withdrawal removes them, and the approval with them.
	if q.Reference == digest && q.Kind != "referrers" {
		caching = immutable
	}
	header.Set("Docker-Content-Digest", digest)
	if notModified(c, `"`+digest+`"`, caching) {
		return c.NoContent(http.StatusNotModified)
	}
	// The body is not compressed, because OCI clients compare its length with the descriptor's.
	header.Set(echo.HeaderContentLength, strconv.Itoa(len(data)))
	return c.Blob(http.StatusOK, contentTypes[q.Kind], data)
}

func (s *server) tags(c echo.Context, repository string) error {
	type list struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	tags, err := s.registry.Releases.OCITags(c.Request().Context(), repository)
	most := int64(len(tags))
	if err := cmp.Or(err, query{c}.number("n", &most)); err != nil {
		return err
	}
	tags = slices.DeleteFunc(tags, func(tag string) bool { return tag <= c.QueryParam("last") })
	if int64(len(tags)) > most {
		tags = tags[:most]
		if most > 0 {
			c.Response().Header().Set("Link",
				fmt.Sprintf(`</v2/%s/tags/list?n=%d&last=%s>; rel="next"`, repository, most, tags[most-1]))
		}
	}
	return send(c, http.StatusOK, list{repository, tags})
}
