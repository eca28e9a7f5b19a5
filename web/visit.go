package web

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	maxFormBytes            = 64 << 10
	forbidden    model.Code = "forbidden"
)

func refuse(code model.Code, format string, args ...any) error {
	return &model.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func refused(err error, code model.Code) bool {
	var refusal *model.Error
	return errors.As(err, &refusal) && refusal.Code == code
}

// A visit is one request, and who made it.
type visit struct {
	console *Console
	w       http.ResponseWriter
	r       *http.Request
	ctx     context.Context
	// session is zero for a stranger.
	session model.Session
	// form is the query of a GET, and only the body of a POST.
	form url.Values
}

func (v *visit) may(role model.Role) bool { return v.session.Role.Includes(role) }

func (v *visit) admit(need model.Role) (err error) {
	posted := v.r.Method == http.MethodPost
	if v.form = v.r.URL.Query(); posted {
		// This also guards signing in, where there is no session to tie a form to.
		if new(http.CrossOriginProtection).Check(v.r) != nil {
			return refuse(forbidden, "this form was sent from another site")
		}
		v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxFormBytes)
		if v.r.ParseForm() != nil {
			return refuse(model.Invalid, "the form is malformed, or larger than the limit of 64 KiB")
		}
		v.form = v.r.PostForm
	}
	if secret := v.cookie(sessionCookie); secret != "" && !strings.HasPrefix(v.r.URL.Path, "/static/") {
		if v.session, err = v.console.store.Session(v.ctx, secret); err != nil && !refused(err, model.Unauthenticated) {
			return err
		}
	}
	if need == open && v.console.options.API.Private {
		need = model.Reader
	}
	switch {
	case need == anyone || need == open:
		return nil
	case v.session.Actor == "":
		return errSignIn
	case !v.may(need):
		return refuse(forbidden, "this needs the role %s, and yours is %s", need, v.session.Role)
	case posted && !hmac.Equal([]byte(v.form.Get("csrf")), []byte(v.csrf())):
		return refuse(forbidden, "this form is from another sign-in; load its page again")
	}
	return nil
}

func (v *visit) csrf() string {
	mac := hmac.New(sha256.New, v.console.store.Key("forms"))
	mac.Write([]byte(v.session.Secret))
	return hex.EncodeToString(mac.Sum(nil))
}

// text leaves its target as it is if the field is empty.
func (v *visit) text(field string, into encoding.TextUnmarshaler) error {
	if value := strings.TrimSpace(v.form.Get(field)); value != "" {
		if err := into.UnmarshalText([]byte(value)); err != nil {
			return refuse(model.Invalid, "%v", err)
		}
	}
	return nil
}

// number is a place in a list, for which anything malformed means the start.
func (v *visit) number(field string) int64 {
	n, err := strconv.ParseUint(v.form.Get(field), 10, 31)
	if err != nil {
		return 0
	}
	return int64(n)
}

func (v *visit) ref() (ref manifest.Ref, err error) {
	if err = errors.Join(v.text("name", &ref.Name), v.text("version", &ref.Version)); err == nil && ref.Name == "" {
		err = refuse(model.Invalid, "a server's name is required")
	}
	return ref, err
}

// with returns this page's address, with one field replaced.
func (v *visit) with(field, value string) string {
	query := v.r.URL.Query()
	query.Set(field, value)
	return v.r.URL.Path + "?" + query.Encode()
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.r, to, http.StatusSeeOther)
	return nil
}

func address(path string, ref manifest.Ref) string {
	return path + "?" + url.Values{"name": {string(ref.Name)}, "version": {string(ref.Version)}}.Encode()
}
