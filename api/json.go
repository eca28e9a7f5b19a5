package api

import (
	"context"
	"encoding"
	"errors"
	"fmt"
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

// The codes that only HTTP has.
const (
	forbidden   model.Code = "forbidden"
	tooLarge    model.Code = "too-large"
	rateLimited model.Code = "rate-limited"
	unavailable model.Code = "unavailable"
	// unsupported is only for the MCP Registry API.
	unsupported model.Code = "unsupported"
)

var statuses = map[model.Code]int{
	model.Invalid:             http.StatusBadRequest,
	model.BadManifest:         http.StatusBadRequest,
	model.Unauthenticated:     http.StatusUnauthorized,
	forbidden:                 http.StatusForbidden,
	model.BadSignature:        http.StatusForbidden,
	model.UnknownPublisher:    http.StatusForbidden,
	model.UnreviewedPublisher: http.StatusForbidden,
	model.BlockedPublisher:    http.StatusForbidden,
	model.WrongNamespace:      http.StatusForbidden,
	model.RetiredKey:          http.StatusForbidden,
	model.DeniedName:          http.StatusForbidden,
	model.SelfApproval:        http.StatusForbidden,
	model.QueueFull:           http.StatusConflict,
	model.NotFound:            http.StatusNotFound,
	model.Conflict:            http.StatusConflict,
	model.NeedsWaiver:         http.StatusConflict,
	tooLarge:                  http.StatusRequestEntityTooLarge,
	rateLimited:               http.StatusTooManyRequests,
	unsupported:               http.StatusNotImplemented,
	model.Corrupt:             http.StatusInternalServerError,
	model.DiskFull:            http.StatusInsufficientStorage,
	unavailable:               http.StatusServiceUnavailable,
}

// fail answers a refusal as it is. Any other error may name paths or hosts, so only the log gets it.
func (s *server) fail(err error, c echo.Context) {
	var refusal *model.Error
	var routing *echo.HTTPError
	answer := endpoint.Error{Status: http.StatusServiceUnavailable, Code: string(unavailable), Message: "the registry's database or storage has failed; its log has the cause"}
	switch {
	case errors.As(err, &refusal):
		answer = endpoint.Error{Status: statuses[refusal.Code], Code: string(refusal.Code), Message: refusal.Message}
	case errors.As(err, &routing):
		answer = endpoint.Error{Status: routing.Code, Code: string(model.NotFound), Message: "there is no such route; /api/v1/openapi.yaml lists them"}
	}
	if answer.Status >= http.StatusInternalServerError && answer.Status != http.StatusNotImplemented && c.Request().Context().Err() == nil {
		s.options.Log.Error("request failed", "id", c.Response().Header().Get(echo.HeaderXRequestID), "route", c.Path(), "error", err)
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
	if data = append(data, '\n'); status == http.StatusOK && c.Request().Method == http.MethodGet {
		return sendBytes(c, echo.MIMEApplicationJSON, data)
	}
	c.Response().Header().Set(echo.HeaderCacheControl, "no-store")
	c.Response().Header().Set(echo.HeaderContentLength, strconv.Itoa(len(data)))
	return c.JSONBlob(status, data)
}

// get makes a handler of a function that reads its parameters from the query.
func get[T any](f func(context.Context, query) (T, error)) echo.HandlerFunc {
	return func(c echo.Context) error {
		answer, err := f(c.Request().Context(), query{c})
		if err != nil {
			return err
		}
		return send(c, http.StatusOK, answer)
	}
}

// A bound limits a request's body, and says what is too large.
type bound struct {
	bytes   int64
	message string
}

var smallBody = bound{64 << 10, "the request is larger than the limit of 64 KiB"}

// post makes a handler of a function that takes a JSON body. The actor is empty on an open route.
func post[B, T any](limit bound, f func(context.Context, model.Actor, B) (T, error)) echo.HandlerFunc {
	return func(c echo.Context) error {
		req := c.Request()
		if req.ContentLength > limit.bytes {
			return &model.Error{Code: tooLarge, Message: limit.message}
		}
		data, err := io.ReadAll(io.LimitReader(req.Body, limit.bytes+1))
		if int64(len(data)) > limit.bytes {
			return &model.Error{Code: tooLarge, Message: limit.message}
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = errors.New("it did not arrive in time (read-timeout)")
		}
		var body B
		if err == nil {
			err = strictjson.Decode(data, &body)
		}
		if err != nil {
			return &model.Error{Code: model.Invalid, Message: "the request's body: " + err.Error()}
		}
		answer, err := f(req.Context(), callerOf(c).actor, body)
		if err != nil {
			return err
		}
		return send(c, http.StatusOK, answer)
	}
}

// A query reads parameters. One that is absent leaves its target as it is.
type query struct{ c echo.Context }

func (q query) text(name string, into encoding.TextUnmarshaler) error {
	if value := q.c.QueryParam(name); value != "" {
		if err := into.UnmarshalText([]byte(value)); err != nil {
			return &model.Error{Code: model.Invalid, Message: fmt.Sprintf("%s: %v", name, err)}
		}
	}
	return nil
}

func (q query) number(name string, into *int64) error {
	if value := q.c.QueryParam(name); value != "" {
		n, err := strconv.ParseUint(value, 10, 53)
		if err != nil {
			return &model.Error{Code: model.Invalid, Message: fmt.Sprintf("%s: %.40q is not a whole number", name, value)}
		}
		*into = int64(n)
	}
	return nil
}
