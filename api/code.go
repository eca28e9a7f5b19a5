package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/codediff"
)

// multipartOverhead is the room for the boundaries and headers of a push in two parts.
const multipartOverhead = 64 << 10

// push takes a push as JSON, or as a form with that JSON and then the archive. The archive is a part of its own so
// that the registry loads it only after it has checked the signature.
func (s *server) push(limit bodyLimit) echo.HandlerFunc {
	formBytes := limit.bytes + codediff.MaxArchiveBytes + multipartOverhead
	asJSON := s.uploads.admit(limit.bytes, post(limit, signed(s.registry.Reviews.Submit)))
	asForm := s.uploads.admit(formBytes, s.pushForm(limit, formBytes))
	return func(c echo.Context) error {
		kind, _, _ := mime.ParseMediaType(c.Request().Header.Get(echo.HeaderContentType))
		if kind == echo.MIMEMultipartForm {
			return asForm(c)
		}
		return asJSON(c)
	}
}

func (s *server) pushForm(limit bodyLimit, formBytes int64) echo.HandlerFunc {
	return func(c echo.Context) error {
		req := c.Request()
		if req.ContentLength > formBytes {
			return model.Errorf(tooLarge, "%s, or the archive than %d", limit.message, codediff.MaxArchiveBytes)
		}
		req.Body = http.MaxBytesReader(c.Response(), req.Body, formBytes)
		push, archive, err := readPushForm(req, limit)
		var receipt model.Receipt
		if err == nil {
			receipt, err = s.registry.Reviews.SubmitStream(req.Context(), push, archive)
		}
		if err != nil {
			return err
		}
		return send(c, http.StatusOK, receipt)
	}
}

func readPushForm(req *http.Request, limit bodyLimit) (push model.Push, archive io.Reader, _ error) {
	malformed := model.Errorf(model.Invalid, "a push as a form has the part %q and then the part %q",
		body.PushPart, body.ArchivePart)
	form, err := req.MultipartReader()
	if err != nil {
		return push, nil, malformed
	}
	first, err := form.NextPart()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return push, nil, model.Errorf(model.Invalid, "the push did not arrive in time (read-timeout)")
	}
	if err != nil || first.FormName() != body.PushPart {
		return push, nil, malformed
	}
	if push, err = readBody[model.Push](first, limit); err != nil {
		return push, nil, err
	}
	second, err := form.NextPart()
	if err != nil || second.FormName() != body.ArchivePart {
		return push, nil, malformed
	}
	return push, second, nil
}

// uses also lists the releases that were never approved, if the caller has a reader's token.
func (s *server) uses(ctx context.Context, q query) (list body.List[model.Use], err error) {
	var wanted model.PackageQuery
	var after int64
	if err := cmp.Or(q.text("package", &wanted), q.number("after", &after)); err != nil {
		return list, err
	}
	if wanted.Name == "" {
		return list, model.Errorf(model.Invalid, "package is required")
	}
	var who caller
	if secret, given := bearerToken(q.c); given {
		if who, err = s.authenticate(ctx, secret); err != nil {
			return list, err
		}
	}
	if list.Items, after, err = s.registry.Code.Uses(ctx, wanted, after, who.role.Includes(model.Reader)); after != 0 {
		list.Next = strconv.FormatInt(after, 10)
	}
	return list, err
}
