package web

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	maxFormBytes            = 64 << 10
	forbidden    model.Code = "forbidden"
)

// A request is one HTTP request with its session.
type request struct {
	console *Console
	w       http.ResponseWriter
	r       *http.Request
	ctx     context.Context
	// session is zero for an anonymous visitor.
	session model.Session
	// form is the query of a GET, and only the body of a POST.
	form url.Values
	// problems has what is wrong with the form, by field. If there is any, the page has problemStatus.
	problems      map[string]string
	problemStatus int
}

func (req *request) registry() *registry.Registry { return req.console.registry }

func (req *request) may(role model.Role) bool { return req.session.Role.Includes(role) }

// authorize reads the form and the session, and checks that the visitor has the needed role.
func (req *request) authorize(need model.Role) (err error) {
	posted := req.r.Method == http.MethodPost
	req.form = req.r.URL.Query()
	if posted {
		// This check also protects the sign-in form, which has no session to tie a CSRF token to.
		if new(http.CrossOriginProtection).Check(req.r) != nil {
			return model.Errorf(forbidden, "this form was sent from another site")
		}
		req.r.Body = http.MaxBytesReader(req.w, req.r.Body, maxFormBytes)
		if req.r.ParseForm() != nil {
			return model.Errorf(model.Invalid, "the form is malformed, or larger than the limit of 64 KiB")
		}
		req.form = req.r.PostForm
	}
	if secret := req.cookie(sessionCookie); secret != "" && !strings.HasPrefix(req.r.URL.Path, "/static/") {
		if req.session, err = req.console.registry.Sessions.Find(req.ctx, secret); err != nil &&
			model.CodeOf(err) != model.Unauthenticated {
			return err
		}
	}
	if need == open && req.console.options.API.Private {
		need = model.Reader
	}
	switch {
	case need == anyone || need == open:
		return nil
	case req.session.Actor == "":
		return errSignIn
	case !req.may(need):
		return model.Errorf(forbidden, "this needs the role %s, and yours is %s", need, req.session.Role)
	case posted && !hmac.Equal([]byte(req.form.Get("csrf")), []byte(req.csrf())):
		return model.Errorf(forbidden, "this form is from another sign-in; load its page again")
	}
	return nil
}

func (req *request) csrf() string {
	mac := hmac.New(sha256.New, req.console.registry.Sessions.Key("forms"))
	mac.Write([]byte(req.session.Secret))
	return hex.EncodeToString(mac.Sum(nil))
}

// text parses a field of the form. It leaves its target unchanged if the field is empty.
func (req *request) text(field string, into encoding.TextUnmarshaler) error {
	if value := strings.TrimSpace(req.form.Get(field)); value != "" {
		if err := into.UnmarshalText([]byte(value)); err != nil {
			return model.Errorf(model.Invalid, "%v", err)
		}
	}
	return nil
}

// number reads a position in a list. A malformed value means the start of the list.
func (req *request) number(field string) int64 {
	n, err := strconv.ParseUint(req.form.Get(field), 10, 31)
	if err != nil {
		return 0
	}
	return int64(n)
}

func (req *request) ref() (ref manifest.Ref, err error) {
	if err = errors.Join(req.text("name", &ref.Name), req.text("version", &ref.Version)); err == nil && ref.Name == "" {
		err = model.Errorf(model.Invalid, "a server's name is required")
	}
	return ref, err
}

// base returns the registry's URL, for use in commands that people copy.
func (req *request) base() string {
	own := url.URL{Scheme: "http", Host: req.r.Host}
	if req.r.TLS != nil {
		own.Scheme = "https"
	}
	return cmp.Or(req.console.options.URL, own.String())
}

// with returns this page's address, with one field replaced.
func (req *request) with(field, value string) string {
	query := req.r.URL.Query()
	query.Set(field, value)
	return req.r.URL.Path + "?" + query.Encode()
}

func (req *request) redirect(to string) error {
	http.Redirect(req.w, req.r, to, http.StatusSeeOther)
	return nil
}

func address(path string, ref manifest.Ref) string {
	return path + "?" + url.Values{"name": {string(ref.Name)}, "version": {string(ref.Version)}}.Encode()
}

var errSignIn = errors.New("this needs a sign-in")

// fail shows a refusal to the visitor. Any other error may contain paths or host names, so it is only logged.
func (req *request) fail(err error) {
	req.problemStatus = 0
	if errors.Is(err, errSignIn) {
		query := url.Values{"next": {req.frame("", "").Here}}
		if from, err := url.Parse(req.r.Referer()); err == nil && req.r.Method == http.MethodPost &&
			req.r.URL.Path != "/sign-out" {
			// Someone who has just submitted a revocation must be told that it was not recorded.
			query = url.Values{"next": {req.console.localURL(from.RequestURI())}, "unsent": {"1"}}
		}
		_ = req.redirect("/sign-in?" + query.Encode())
		return
	}
	status := http.StatusServiceUnavailable
	message := "the registry's database, storage or sign-in service has failed; its log has the cause"
	if refusal, ok := errors.AsType[*model.Error](err); ok {
		status, message = api.HTTPStatus(refusal.Code), refusal.Message
	}
	if status >= http.StatusInternalServerError && req.ctx.Err() == nil {
		req.console.options.API.Log.Error("request failed", "route", req.r.URL.Path, "error", err)
	}
	page := struct {
		frame
		Message string
		Refused bool
	}{req.frame("", http.StatusText(status)), message, req.r.Method == http.MethodPost &&
		status < http.StatusInternalServerError}
	if show(req, status, "error", page) != nil {
		http.Error(req.w, message, status)
	}
}
