package editors

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// A shape names the members of an entry. Its lists are words, separated by spaces.
type shape struct {
	// args is empty if command is a list that has the arguments too.
	command, args string
	env, headers  string
	// passed is a list of the variables that the editor passes on by name.
	passed string
	// urls may hold a remote's address. The first that is set counts.
	urls string
	// remoteOnly are the other members that only a remote has.
	remoteOnly string
}

var (
	usualShape = shape{
		command: "command", args: "args", env: "env", headers: "headers",
		urls: "httpUrl http_url serverUrl url", remoteOnly: "oauth auth",
	}
	codexShape = shape{
		command: "command", args: "args", env: "env", headers: "http_headers", passed: "env_vars", urls: "url",
		remoteOnly: "bearer_token_env_var env_http_headers oauth oauth_resource scopes auth",
	}
	openCodeShape = shape{command: "command", env: "environment", headers: "headers", urls: "url", remoteOnly: "oauth"}
	zedShape      = shape{command: "command", args: "args", env: "env", headers: "headers", urls: "url"}
	// oldZedShape is the shape of the object that older files of Zed have as their "command".
	oldZedShape = shape{command: "path", args: "args", env: "env", headers: "headers", urls: "url"}
	gooseShape  = shape{command: "cmd", args: "args", env: "envs", headers: "headers", passed: "env_keys", urls: "uri"}
)

// wantedType returns the type that a member should have, or "" if it has that type.
func (sh *shape) wantedType(name string, v hujson.ValueTrimmed) string {
	a, isList := v.(*hujson.Array)
	isNotText := func(e hujson.Value) bool { return strings.ContainsRune("{[n", rune(e.Value.Kind())) }
	switch kind := v.Kind(); {
	case kind == 'n' || name == "":
	case name == cmp.Or(sh.args, sh.command):
		if !isList || slices.ContainsFunc(a.Elements, isNotText) {
			return "a list of strings"
		}
	case (name == sh.command || hasWord(sh.urls, name) || hasWord("cwd envFile type", name)) && kind != '"':
		return "a string"
	case (name == sh.env || name == sh.headers) && kind != '{':
		return "an object"
	case name == sh.passed && !isList:
		return "a list"
	}
	return ""
}

// A shapedEntry reads and changes an entry by the names that its editor gives to the members.
type shapedEntry struct {
	editor Editor
	shape  *shape
	entry  object
	// body has the command and the variables. It is the entry itself, except in older files of Zed.
	body object
}

// words returns the entry's program and arguments. The program is "" if it has none.
func (s shapedEntry) words() []string {
	if s.shape.args != "" {
		return append([]string{s.body.text(s.shape.command)}, s.body.list(s.shape.args)...)
	}
	if words := s.body.list(s.shape.command); len(words) > 0 {
		return words
	}
	return []string{""}
}

// setWords makes the entry run a command. A new member takes the place of the URL.
func (s shapedEntry) setWords(words []string) {
	at := s.body.index(s.urlMember())
	if at < 0 {
		at = len(s.body.Members)
	}
	if s.shape.args == "" {
		s.body.setAt(at, s.shape.command, stringList(words))
		return
	}
	s.body.setAt(at, s.shape.command, hujson.String(words[0]))
	s.body.setAt(s.body.index(s.shape.command)+1, s.shape.args, stringList(words[1:]))
}

// urlMember returns the name of the member that has the entry's URL, or "".
func (s shapedEntry) urlMember() string {
	for name := range strings.FieldsSeq(s.shape.urls) {
		if s.entry.text(name) != "" {
			return name
		}
	}
	return ""
}

func (s shapedEntry) url() string {
	if name := s.urlMember(); name != "" {
		return s.entry.text(name)
	}
	return ""
}

func (s shapedEntry) env() object { return s.body.child(s.shape.env) }

// passed returns the variables that the editor passes on by name. Codex also takes an object with a "name".
func (s shapedEntry) passed() (names []string) {
	if list, ok := s.body.get(s.shape.passed).(*hujson.Array); ok && s.shape.passed != "" {
		for _, e := range list.Elements {
			names = append(names, cmp.Or(textOf(e.Value), objectOf(e.Value).text("name")))
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// setVariable gives the guard a variable, and reports whether that changed the entry.
func (s shapedEntry) setVariable(name, value string) bool {
	if s.shape.passed == "" || value != s.editor.referTo(name) {
		changed := s.env().text(name) != value
		if changed {
			s.body.ensureChild(s.shape.env).set(name, hujson.String(value))
		}
		return changed
	}
	if slices.Contains(s.passed(), name) {
		return false
	}
	list := &hujson.Array{}
	if old, ok := s.body.get(s.shape.passed).(*hujson.Array); ok {
		list = old
	}
	list.Elements = append(list.Elements, hujson.Value{Value: hujson.String(name)})
	s.body.set(s.shape.passed, list)
	return true
}

// An entryHeader is a header as an entry spells it. The editor leaves out an optional one that has no value.
type entryHeader struct {
	name, value string
	optional    bool
}

func (s shapedEntry) headers() (headers []entryHeader) {
	for _, m := range s.entry.child(s.shape.headers).members() {
		headers = append(headers, entryHeader{name: nameOf(m), value: s.withListedReferences(textOf(m.Value.Value))})
	}
	if s.shape != &codexShape {
		return headers
	}
	for _, m := range s.entry.child("env_http_headers").members() {
		headers = append(headers, entryHeader{nameOf(m), s.editor.referTo(textOf(m.Value.Value)), true})
	}
	if name := s.entry.text("bearer_token_env_var"); name != "" {
		headers = append(headers, entryHeader{name: "Authorization", value: "Bearer " + s.editor.referTo(name)})
	}
	return headers
}

// withListedReferences marks the references that Goose fills in, in a URL or a header: those to the entry's own
// variables.
func (s shapedEntry) withListedReferences(text string) string {
	if s.shape != &gooseShape {
		return text
	}
	return shellReference().ReplaceAllStringFunc(text, func(spelled string) string {
		if name := strings.Trim(spelled, "${}"); s.env().get(name) != nil || slices.Contains(s.passed(), name) {
			return s.editor.referTo(name)
		}
		return spelled
	})
}

// isBuiltIn reports whether the entry switches on a part of the editor itself, and names no server.
func (s shapedEntry) isBuiltIn() bool {
	return s.shape == &gooseShape && hasWord("builtin platform frontend", s.entry.text("type"))
}

// isExtension reports whether the entry only has settings for a server that one of Zed's extensions starts.
func (s shapedEntry) isExtension() bool {
	return s.shape == &zedShape && s.words()[0] == "" && s.url() == "" && s.entry.get("settings") != nil
}
