package web

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/web/internal/paint"
)

//go:embed pages static
var files embed.FS

// Parsing waits for the first page, so that the client's commands do not pay for it.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text":    paint.Text,
		"address": address,
		"sum":     manifest.Sum,
		"when":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") },
		"ops":     func() []diff.Op { return []diff.Op{diff.Added, diff.Changed, diff.Removed} },
		"product": func(n manifest.Name) string { return string(n[len(n.Namespace())+1:]) },
		"space":   func(n manifest.Name) string { return string(n[:len(n.Namespace())+1]) },
		"reasons": func(s string) []string { return strings.Split(s, "; ") },
		"count": func(n int, noun string) string {
			if n != 1 {
				noun += "s"
			}
			return strconv.Itoa(n) + " " + noun
		},
	}).ParseFS(files, "pages/*.html"))
})

func asset(v *visit) error {
	http.ServeFileFS(v.w, v.r, files, v.r.URL.Path)
	return nil
}

// A frame is what every page has.
type frame struct {
	Title, Section          string
	Origin                  ledger.Origin
	Actor, CSRF, Here       string
	Role                    model.Role
	Reader, Reviewer, Admin bool
	// Closed means that the visitor may see nothing before signing in.
	Closed bool
}

func (v *visit) frame(section, title string) frame {
	f := frame{
		Title: title, Section: section, Origin: v.console.registry.Anchor().Origin, Actor: string(v.session.Actor), Role: v.session.Role, Here: "/",
		Reader: v.may(model.Reader), Reviewer: v.may(model.Reviewer), Admin: v.may(model.Admin),
	}
	if f.Closed = v.console.options.API.Private && !f.Reader; f.Reader {
		f.CSRF = v.csrf()
	}
	if v.r.Method != http.MethodPost {
		f.Here = v.console.local(v.r.URL.RequestURI())
	}
	return f
}

// show sends a page whole or not at all: half a review could hide a change.
func show[T any](v *visit, status int, name string, page T) error {
	var out bytes.Buffer
	if err := pages().ExecuteTemplate(&out, name+".html", page); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.Header().Set("Content-Length", strconv.Itoa(out.Len()))
	v.w.WriteHeader(status)
	_, _ = out.WriteTo(v.w)
	return nil
}

var errSignIn = errors.New("this needs a sign-in")

var statuses = map[model.Code]int{
	model.Invalid:         http.StatusBadRequest,
	model.Unauthenticated: http.StatusUnauthorized,
	model.NotFound:        http.StatusNotFound,
	model.Conflict:        http.StatusConflict,
	model.NeedsWaiver:     http.StatusConflict,
	model.DiskFull:        http.StatusInsufficientStorage,
	model.Corrupt:         http.StatusInternalServerError,
}

// fail shows a refusal as it is. Any other error may name paths or hosts, so only the log gets it.
func (v *visit) fail(err error) {
	if errors.Is(err, errSignIn) {
		query := url.Values{"next": {v.frame("", "").Here}}
		if from, err := url.Parse(v.r.Referer()); err == nil && v.r.Method == http.MethodPost && v.r.URL.Path != "/sign-out" {
			// Someone who has just sent a revocation must not think that it was recorded.
			query = url.Values{"next": {v.console.local(from.RequestURI())}, "unsent": {"1"}}
		}
		_ = v.redirect("/sign-in?" + query.Encode())
		return
	}
	status, message := http.StatusServiceUnavailable, "the registry's database, storage or sign-in service has failed; its log has the cause"
	var refusal *model.Error
	if errors.As(err, &refusal) {
		status, message = cmp.Or(statuses[refusal.Code], http.StatusForbidden), refusal.Message
	}
	if status >= http.StatusInternalServerError && v.ctx.Err() == nil {
		v.console.options.API.Log.Error("request failed", "route", v.r.URL.Path, "error", err)
	}
	page := struct {
		frame
		Message string
		Refused bool
	}{v.frame("", http.StatusText(status)), message, v.r.Method == http.MethodPost && status < http.StatusInternalServerError}
	if show(v, status, "error", page) != nil {
		http.Error(v.w, message, status)
	}
}
