package web

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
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

// pages is parsed on first use, so that client commands do not pay for it at startup.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text":    paint.Text,
		"address": address,
		"sum":     manifest.Sum,
		"when":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") },
		"ops":     func() []diff.Op { return []diff.Op{diff.Added, diff.Changed, diff.Removed} },
		"product": func(n manifest.Name) string { return string(n[len(n.Namespace())+1:]) },
		"space":   func(n manifest.Name) string { return string(n[:len(n.Namespace())+1]) },
		"anchor":  paint.Anchor,
		"source":  sourceLine,
		"lines":   splitLines,
		"risks":   groupRisks,
		"count": func(n int, noun string) string {
			if n != 1 {
				noun += "s"
			}
			return strconv.Itoa(n) + " " + noun
		},
	}).ParseFS(files, "pages/*.html"))
})

func asset(req *request) error {
	http.ServeFileFS(req.w, req.r, files, req.r.URL.Path)
	return nil
}

// A frame holds the data that every page needs.
type frame struct {
	Title, Section          string
	Origin                  ledger.Origin
	Actor, CSRF, Here       string
	Role                    model.Role
	Reader, Reviewer, Admin bool
	// Closed means that the visitor must sign in before seeing anything.
	Closed bool
	// form and problems are the request's. See [frame.Field].
	form     url.Values
	problems map[string]string
	labeler  func(manifest.Digest) model.CodeLabel
}

func (req *request) frame(section, title string) frame {
	f := frame{
		Title: title, Section: section, Origin: req.console.registry.Anchor().Origin, Actor: string(req.session.Actor),
		Role: req.session.Role, Here: "/", form: req.form, problems: req.problems,
		Reader: req.may(model.Reader), Reviewer: req.may(model.Reviewer), Admin: req.may(model.Admin),
	}
	f.labeler = req.registry().Code.Labeler(req.ctx)
	f.Closed = req.console.options.API.Private && !f.Reader
	if f.Reader {
		f.CSRF = req.csrf()
	}
	if req.r.Method != http.MethodPost {
		f.Here = req.console.localURL(req.r.URL.RequestURI())
	}
	return f
}

// show renders the whole page before sending any of it, because a partial review page could hide a change.
func show[T any](req *request, status int, name string, page T) error {
	var out bytes.Buffer
	if err := pages().ExecuteTemplate(&out, name+".html", page); err != nil {
		return err
	}
	req.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	req.w.Header().Set("Content-Length", strconv.Itoa(out.Len()))
	req.w.WriteHeader(cmp.Or(req.problemStatus, status))
	_, _ = out.WriteTo(req.w)
	return nil
}
