package editors

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/lock"
)

// A reference is a piece of text that the editor replaces before it starts a server.
type reference struct {
	// variable carries the value to the guard.
	variable string
	// value is what it would be here and now. It is empty if only the editor knows.
	value string
}

var (
	bracedReference = lazy.Regexp(`\$\{[^{}]+\}`)
	envReference    = lazy.Regexp(`\$\{env:[^{}]+\}`)
	shellReference  = lazy.Regexp(`\$\{[^{}]+\}|\$[A-Za-z_]\w*`)
	noReference     = lazy.Regexp(`[^\s\S]`)
	reservedPrefix  = lazy.Regexp(`^(ASSAY|LD|DYLD|XDG|NPM_CONFIG)_`)
	validVariable   = lazy.Regexp(`^[A-Za-z_]\w*$`)
	notAlphanumeric = lazy.Regexp(`[^A-Za-z0-9]+`)
)

// A syntax is how an editor spells a reference to a variable.
type syntax struct {
	// pattern matches all that the editor fills in.
	pattern func() *regexp.Regexp
	// before and after stand around a variable's name.
	before, after string
}

// An editor with listSyntax fills in nothing, and passes on the variables that an entry lists. Such a variable is
// spelled between two null characters here, which no process can be given. That spelling is never written to a file.
const listedPattern = `\x00[^\x00]+\x00`

const openCodePattern = `\{(?:env|file):[^{}]+\}`

var (
	noSyntax        = syntax{pattern: noReference}
	bracedSyntax    = syntax{bracedReference, "${", "}"}
	shellSyntax     = syntax{shellReference, "${", "}"}
	envSyntax       = syntax{envReference, "${env:", "}"}
	workspaceSyntax = syntax{bracedReference, "${env:", "}"}
	openCodeSyntax  = syntax{lazy.Regexp(openCodePattern), "{env:", "}"}
	listSyntax      = syntax{lazy.Regexp(listedPattern), "\x00", "\x00"}
)

// references returns the pattern of the references that this editor fills in.
func (e Editor) references() *regexp.Regexp { return e.profile().variables.pattern() }

// mayBeEmpty reports whether a reference asks for nothing if its variable is not set.
func mayBeEmpty(spelled string) bool { return strings.HasSuffix(spelled, ":-}") }

// isReference reports whether the whole of text is one reference.
func (s *Server) isReference(text string) bool {
	return text != "" && s.Editor.references().FindString(text) == text
}

func (s *Server) reference(spelled string) reference {
	inner := strings.Trim(spelled, "${}\x00")
	if s.Editor == VSCode || s.Editor == Cursor {
		switch inner {
		case "userHome":
			home, _ := os.UserHomeDir()
			return reference{"HOME", home}
		case "workspaceFolder":
			return reference{variable: "WORKSPACE_FOLDER", value: s.Root}
		case "workspaceFolderBasename":
			return reference{variable: "WORKSPACE_NAME", value: strings.TrimPrefix(filepath.Base(s.Root), ".")}
		case "pathSeparator", "/":
			return reference{variable: "PATH_SEPARATOR", value: string(filepath.Separator)}
		}
	}
	name, fallback, _ := strings.Cut(strings.TrimPrefix(inner, "env:"), ":-")
	r := reference{name, fallback}
	if !validVariable().MatchString(name) {
		r.variable = variableName(name)
	}
	// This leaves out Assay's own secrets. A value that only the editor knows can be given in the carrying variable.
	for _, pair := range (lock.Environment{}).Inherited() {
		if other, value, _ := strings.Cut(pair, "="); value != "" && (other == name || other == r.variable) {
			r.value = value
		}
	}
	return r
}

// expand returns text as the editor would pass it on, and a variable that it has no value for.
func (s *Server) expand(text string) (expanded, missing string) {
	expanded = s.Editor.references().ReplaceAllStringFunc(text, func(spelled string) string {
		r := s.reference(spelled)
		if r.value == "" && !mayBeEmpty(spelled) && s.shape.passed == "" {
			missing = r.variable
		}
		return r.value
	})
	return expanded, missing
}

// passesOn reports whether the entry certainly gives a variable the editor's own value. It accepts only exact
// spellings. An editor passes any other spelling on as plain text, which would be read as a relative path.
func (s *Server) passesOn(name, value string) bool {
	if name == "HOME" && value == "${userHome}" {
		return s.Editor == VSCode || s.Editor == Cursor
	}
	if s.Editor == ClaudeCode && value == "${"+name+":-}" {
		return true
	}
	isExact := value != "" && value == s.Editor.referTo(name) || s.Editor == Gemini && value == "$"+name
	// Only some editors are known to turn a reference to an unset variable into nothing. Others may leave the
	// text. That does no harm in a token, or in a variable that the system sets.
	mayStayText := !isReservedVariable(name) || name == "ASSAY_TOKEN" || hasWord(systemVariables, strings.ToUpper(name))
	return isExact && (s.Editor == VSCode || s.Editor == OpenCode || s.shape.passed != "" || mayStayText)
}

// referTo returns the text by which the editor passes on one of its own variables, or "" if it cannot.
func (e Editor) referTo(variable string) string {
	if syntax := e.profile().variables; syntax.before != "" {
		return syntax.before + variable + syntax.after
	}
	return ""
}

func variableName(words ...string) string {
	name := strings.ToUpper(strings.Trim(notAlphanumeric().ReplaceAllString(strings.Join(words, "_"), "_"), "_"))
	if !validVariable().MatchString(name) || strings.HasPrefix(name, "ASSAY_") {
		return "MCP_" + name
	}
	return name
}

// systemVariables are reserved variables that are always set on the systems where they have an effect.
const systemVariables = "PATH PATHEXT COMSPEC HOME USERPROFILE APPDATA PROGRAMDATA"

// isReservedVariable reports whether a variable decides which program runs as the guard or the server, or what the
// guard trusts. A repository's entry must not set such a variable.
func isReservedVariable(name string) bool {
	name = strings.ToUpper(name)
	return reservedPrefix().MatchString(name) || hasWord(systemVariables, name)
}

// isNetworkVariable reports whether a variable decides where a server's package comes from, or which certificates the
// server trusts. Every server inherits these variables.
func isNetworkVariable(name string) bool {
	name = strings.ToUpper(name)
	return strings.HasPrefix(name, "UV_") || strings.HasPrefix(name, "PIP_") || hasWord(`NETRC
		HTTP_PROXY HTTPS_PROXY ALL_PROXY SSL_CERT_FILE SSL_CERT_DIR
		NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG
		DOCKER_CERT_PATH LOCALAPPDATA SHELL`, name)
}
