package launch

import (
	"regexp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

var (
	// braced matches what may name a variable in a value or a URL.
	braced      = lazy.Regexp(`\{([^{}]+)\}`)
	placeholder = lazy.Regexp(`\$\{\w+\}`)
	number      = lazy.Regexp(`^-?\d+(\.\d+)?$`)
)

// A template is a value, split at the variables that the user fills in. It has one more text than variables.
type template struct {
	texts     []string
	variables []Input
}

// template fills in the variables that have a value of their own. Braces that name no variable are text.
func (in Input) template() template {
	var t template
	var text strings.Builder
	end := 0
	for _, at := range braced().FindAllStringSubmatchIndex(in.Value, -1) {
		variable, declared := in.Variables[in.Value[at[2]:at[3]]]
		if !declared {
			continue
		}
		text.WriteString(in.Value[end:at[0]])
		end = at[1]
		// The limit keeps a short document from expanding into a long value. The user fills in such a variable.
		if variable.Value != "" && text.Len()+len(variable.Value) <= maxValueBytes {
			text.WriteString(variable.Value)
			continue
		}
		t.texts, t.variables = append(t.texts, text.String()), append(t.variables, variable)
		text.Reset()
		if len(t.variables) == maxVariables {
			break
		}
	}
	t.texts = append(t.texts, text.String()+in.Value[end:])
	return t
}

const (
	// maxValueBytes bounds what filling in variables makes of one value.
	maxValueBytes = 16 << 10
	// maxVariables bounds the open variables in one value. Any after those are text.
	maxVariables = 32
)

// fixedValue returns the input's value, and whether the document leaves no part of it to the user.
func (in Input) fixedValue() (string, bool) {
	t := in.template()
	return t.texts[0], in.Value != "" && len(t.variables) == 0
}

// IsRequired reports whether the document says that the input, or a variable in its value, must be given.
func (in Input) IsRequired() bool {
	return in.Required || slices.ContainsFunc(in.template().variables, func(v Input) bool { return v.Required })
}

// IsSecret reports whether the document says that the input, or a variable in its value, is a secret.
func (in Input) IsSecret() bool {
	return in.Secret || slices.ContainsFunc(in.template().variables, func(v Input) bool { return v.Secret })
}

// accepts reports whether the document allows this value: it fits the input's choices, format and template.
func (in Input) accepts(value string) bool {
	if fixed, ok := in.fixedValue(); ok {
		return value == fixed
	}
	switch {
	case in.Value != "" && !in.template().matches(value):
		return false
	case len(in.Choices) > 0:
		return slices.Contains(in.Choices, value)
	case in.Value != "":
		return true
	case in.Format == "boolean":
		return value == "true" || value == "false"
	case in.Format == "number":
		return number().MatchString(value)
	}
	return true
}

func (t template) matches(value string) bool {
	expression := "(?s)^" + regexp.QuoteMeta(t.texts[0])
	for i := range t.variables {
		expression += "(" + t.expression(i) + ")" + regexp.QuoteMeta(t.texts[i+1])
	}
	compiled, err := regexp.Compile(expression + "$")
	if err != nil {
		return false
	}
	parts := compiled.FindStringSubmatch(value)
	if parts == nil {
		return false
	}
	for i, part := range parts[1:] {
		// In "/data/{name}", the name must not lead out of /data.
		segments := strings.FieldsFunc(part, func(c rune) bool { return c == '/' || c == '\\' })
		if !t.variables[i].accepts(part) || strings.HasSuffix(t.texts[i], "/") && slices.Contains(segments, "..") {
			return false
		}
	}
	return true
}

// expression matches the values that a variable may have. They must not contain the template's own punctuation, or they
// could add a member to a JSON object, an option to a mount, or another host to a URL.
func (t template) expression(i int) string {
	if choices := t.variables[i].Choices; len(choices) > 0 {
		quoted := make([]string, len(choices))
		for j, choice := range choices {
			quoted[j] = regexp.QuoteMeta(choice)
		}
		return strings.Join(quoted, "|")
	}
	all, before := strings.Join(t.texts, ""), strings.Join(t.texts[:i+1], "")
	excluded := `\x00`
	for _, c := range `,;&"'` {
		if strings.ContainsRune(all, c) {
			excluded += string(c)
		}
	}
	if _, rest, isURL := strings.Cut(before, "://"); isURL && !strings.Contains(rest, "/") {
		excluded += `/?#@\\`
	} else if isURL {
		excluded += `?#&`
	}
	if strings.HasPrefix(t.texts[i+1], ":") {
		// A Windows path has a colon of its own.
		return `(?:[A-Za-z]:[\\/])?[^:` + excluded + `]+`
	}
	return `[^` + excluded + `]+`
}
