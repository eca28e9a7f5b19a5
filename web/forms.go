package web

import (
	"errors"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry/model"
)

// A form with a mistake is shown again, with what was typed, and with the explanation beside the field.

// explain notes a refusal of a field's value for the page to show. It reports whether err is such a refusal.
func (req *request) explain(field string, err error) bool {
	code := model.CodeOf(err)
	return (code == model.Invalid || code == model.NeedsWaiver) && req.noteRefusal(field, err)
}

// explainConflict notes, for the top of the page, that things have changed since the form was shown.
func (req *request) explainConflict(err error) bool {
	return model.CodeOf(err) == model.Conflict && req.noteRefusal(wholeForm, err)
}

// wholeForm stands for the field of a problem that belongs to none.
const wholeForm = "form"

// noteRefusal notes any refusal for the page to show. It reports whether err is one.
func (req *request) noteRefusal(field string, err error) bool {
	refusal, ok := errors.AsType[*model.Error](err)
	if !ok {
		return false
	}
	if req.problems == nil {
		req.problems = map[string]string{}
	}
	req.problems[field], req.problemStatus = refusal.Message, api.HTTPStatus(refusal.Code)
	return true
}

// A field is one input of a form. The templates "input" and "problem" show it.
type field struct{ Name, Value, Problem string }

// Field returns an input as the request has sent it.
func (f frame) Field(name string) field { return field{name, f.form.Get(name), f.problems[name]} }
