package api

import (
	"cmp"
	"context"
	"encoding"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// These error codes are used only by the HTTP layer.
const (
	forbidden   model.Code = "forbidden"
	tooLarge    model.Code = "too-large"
	rateLimited model.Code = "rate-limited"
	// unsupported is only for the MCP Registry API.
	unsupported model.Code = "unsupported"
)

// statuses lists the codes whose status is not 403.
var statuses = map[model.Code]int{
	model.Invalid:         http.StatusBadRequest,
	model.BadManifest:     http.StatusBadRequest,
	model.Unauthenticated: http.StatusUnauthorized,
	model.QueueFull:       http.StatusConflict,
	model.NotFound:        http.StatusNotFound,
	model.Conflict:        http.StatusConflict,
	model.NeedsWaiver:     http.StatusConflict,
	tooLarge:              http.StatusRequestEntityTooLarge,
	rateLimited:           http.StatusTooManyRequests,
	unsupported:           http.StatusNotImplemented,
	model.Corrupt:         http.StatusInternalServerError,
	model.DiskFull:        http.StatusInsufficientStorage,
	model.Unavailable:     http.StatusServiceUnavailable,
}

// HTTPStatus returns the HTTP status for a refusal's code.
func HTTPStatus(code model.Code) int { return cmp.Or(statuses[code], http.StatusForbidden) }

// fail sends a refusal to the client. Any other error may contain paths or host names, so it is only logged.
func (s *server) fail(err error, c echo.Context) {
	refusal := &model.Error{
		Code: model.Unavailable, Message: "the registry's database or storage has failed; its log has the cause",
	}
	isRefusal := errors.As(err, &refusal)
	answer := endpoint.Error{Status: HTTPStatus(refusal.Code), Code: string(refusal.Code), Message: refusal.Message}
	if routing, ok := errors.AsType[*echo.HTTPError](err); ok && !isRefusal {
		answer.Status, answer.Code = routing.Code, string(model.NotFound)
		answer.Message = "there is no such route; /api/v1/openapi.yaml lists them"
	}
	if answer.Status >= http.StatusInternalServerError && answer.Status != http.StatusNotImplemented &&
		c.Request().Context().Err() == nil {
		s.options.Log.Error("request failed", "id", c.Response().Header().Get(echo.HeaderXRequestID), "route", c.Path(),
			"error", err)
	}
	c.Response().Header().Set(codeHeader, answer.Code)
	if answer.Status == http.StatusUnauthorized {
		c.Response().Header().Set(echo.HeaderWWWAuthenticate, "Bearer")
	}
	if !c.Response().Committed {
		_ = send(c, answer.Status, answer)
	}
}

func send[T any](c echo.Context, status int, value T) error {
	data, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if status == http.StatusOK && c.Request().Method == http.MethodGet {
		return sendBytes(c, echo.MIMEApplicationJSON, data)
	}
	c.Response().Header().Set(echo.HeaderCacheControl, "no-store")
	c.Response().Header().Set(echo.HeaderContentLength, strconv.Itoa(len(data)))
	return c.JSONBlob(status, data)
}

// get turns a function that reads query parameters into a handler.
func get[T any](f func(context.Context, query) (T, error)) echo.HandlerFunc {
	return func(c echo.Context) error {
		answer, err := f(c.Request().Context(), query{c})
		if err != nil {
			return err
		}
		return send(c, http.StatusOK, answer)
	}
}

// A bodyLimit is the largest size of a request body, with the message for a larger one.
type bodyLimit struct {
	bytes   int64
	message string
}

var smallBody = bodyLimit{64 << 10, "the request is larger than the limit of 64 KiB"}

// post turns a function that takes a JSON body into a handler. The actor is empty on a route that needs no token.
func post[B, T any](limit bodyLimit, f func(context.Context, model.Actor, B) (T, error)) echo.HandlerFunc {
	return func(c echo.Context) error {
		req := c.Request()
		if req.ContentLength > limit.bytes {
			return &model.Error{Code: tooLarge, Message: limit.message}
		}
		body, err := readBody[B](req.Body, limit)
		if err != nil {
			return err
		}
		answer, err := f(req.Context(), callerOf(c).actor, body)
		if err != nil {
			return err
		}
		return send(c, http.StatusOK, answer)
	}
}

func readBody[B any](from io.Reader, limit bodyLimit) (body B, _ error) {
	data, err := io.ReadAll(io.LimitReader(from, limit.bytes+1))
	if int64(len(data)) > limit.bytes {
		return body, &model.Error{Code: tooLarge, Message: limit.message}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errors.New("it did not arrive in time (read-timeout)")
	}
	if err == nil {
		err = strictjson.Decode(data, &body)
	}
	if err != nil {
		return body, model.Errorf(model.Invalid, "the request's body: %v", err)
	}
	return body, nil
}

// A query reads a request's parameters. An absent parameter leaves its target unchanged.
type query struct{ c echo.Context }

func (q query) text(name string, into encoding.TextUnmarshaler) error {
	if value := q.c.QueryParam(name); value != "" {
		if err := into.UnmarshalText([]byte(value)); err != nil {
			return model.Errorf(model.Invalid, "%s: %v", name, err)
		}
	}
	return nil
}

func (q query) number(name string, into *int64) error {
	if value := q.c.QueryParam(name); value != "" {
		n, err := strconv.ParseUint(value, 10, 53)
		if err != nil {
			return model.Errorf(model.Invalid, "%s: %.40q is not a whole number", name, value)
		}
		*into = int64(n)
	}
	return nil
}
