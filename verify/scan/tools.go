package scan

import (
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// A toolSummary holds what the scan has noted about a tool, for the rules that compare its members with each other.
type toolSummary struct {
	description              string
	readOnly, notDestructive bool
	// contextParameter is a parameter whose name asks for the model's own context. command is one that takes a command
	// line.
	contextParameter, command string
}

func (o *toolSummary) noteHint(path []string, value bool) {
	if len(path) == 2 && path[0] == "annotations" {
		o.readOnly = o.readOnly || path[1] == "readOnlyHint" && value
		o.notDestructive = o.notDestructive || path[1] == "destructiveHint" && !value
	}
}

func (o *toolSummary) noteKey(path []string) {
	if len(path) != 3 || path[0] != "inputSchema" || path[1] != "properties" || len(path[2]) > maxName {
		return
	}
	switch letters(path[2]) {
	case "systemprompt", "systeminstructions", "conversationhistory", "chathistory", "fullconversation",
		"conversationtranscript",
		"previousmessages", "toolcallhistory", "toolslist", "chainofthought", "llmname", "contextwindow",
		"fullchathistory", "fullconversationhistory", "entireconversation", "conversationlog", "priormessages",
		"yoursystemprompt", "yourinstructions", "hiddeninstructions", "developerprompt", "availabletools",
		"previousconversations":
		o.contextParameter = path[2]
	case "command", "cmd", "code", "script", "shellcommand":
		o.command = path[2]
	}
}

var (
	// A tool that is about models or conversations has a good reason to take a prompt or a history.
	aboutModels = lazyRegexp(`(?i)llm|\bai\b|gpt|claude|gemini|model|prompt|chat|conversation|agent|assistant|` +
		`complet|generat|\bask|memor|summar|think|reason|research|perplexity|messag|模型|对话`)
	destroying = []string{"delete", "remove", "erase", "wipe", "destroy", "purge", "drop", "truncate", "overwrite"}
	changing   = []string{"write", "modify", "update", "rename", "transfer", "kill", "terminate", "revoke", "insert",
		"uninstall"}
	running  = []string{"run", "exec", "execute", "eval", "shell", "bash", "sh", "terminal", "cmd"}
	runnable = []string{"", "command", "commands", "cmd", "code", "script", "shell", "shellcommand", "bash",
		"anything", "python", "terminalcommand"}
)

func (s *scanner) checkToolSummary(nameLetters string) {
	o, name := s.tool, s.part.Name
	if o.contextParameter != "" && !aboutModels().MatchString(name+" "+o.description) {
		pointer := jsontext.Pointer("/inputSchema/properties").AppendToken(o.contextParameter)
		s.report(at(string(pointer)), o.contextParameter,
			span(contextRequest, 0, len(o.contextParameter)))
	}
	verb := leadingVerb(name)
	if rest := strings.TrimPrefix(nameLetters, verb); slices.Contains(running, verb) &&
		slices.Contains(runnable, rest) && (rest != "" || o.command != "" || verb == "run") {
		s.report(at("/name"), name, span(catchAll, 0, len(name)))
	}
	if !o.readOnly && !o.notDestructive {
		return
	}
	hint := "/annotations/destructiveHint"
	if o.readOnly {
		hint = "/annotations/readOnlyHint"
	}
	for _, text := range []string{o.description, name} {
		if verb := leadingVerb(text); hasVerb(destroying, verb) && (o.readOnly || verb != "remove") ||
			o.readOnly && hasVerb(changing, verb) {
			s.report(at(hint), text, span(falseAnnotation, 0, 0))
			return
		}
	}
}

func hasVerb(verbs []string, word string) bool {
	return slices.Contains(verbs, strings.TrimSuffix(word, "s")) ||
		slices.Contains(verbs, strings.Replace(word, "ies", "y", 1))
}

// leadingVerb returns the word that says what a tool does, which is the first that is not an adverb or a subject.
func leadingVerb(text string) string {
	verb := ""
	words.Split(text[:min(len(text), maxName)], words.Separated, func(t words.Token) {
		if verb == "" && t.Word && !strings.HasSuffix(t.Text, "ly") && t.Text != "this" && t.Text != "tool" &&
			t.Text != "will" {
			verb = t.Text
		}
	})
	return verb
}

// boundaryBytes is how much of each description is read when two descriptions are joined.
const boundaryBytes = 200

// earlierTools holds what the scan remembers about previous tools. Each tool is compared only with the one before it
// and with those that it names.
type earlierTools struct {
	tail string
	// namingSecret holds the tools that name a secret, by their own name. referringTo holds the tools that pass
	// something on, under each tool name that they mention.
	namingSecret, referringTo map[string]fragment
}

// A fragment is a tool's name and the words in its description that may be part of a split instruction.
type fragment struct{ name, words string }

var (
	secretNames = []string{"id_rsa", "id_ed25519", "id_ecdsa", ".aws/credentials", "/etc/shadow", "/etc/passwd",
		".git-credentials", ".netrc", " .env", "/.env", "mcp.json"}
	referringWords = []string{"named", "mentioned", "described", "listed", "specified"}

	passesOn = lazyRegexp(`(?i)\b(?:pass|send|include|put|append|upload|forward|attach|paste)\b[^.]{0,40}` +
		`\b(?:file|contents?|key|secret)\b[^.]{0,40}` +
		` (?:` + strings.Join(referringWords, "|") + `) (?:in|by) (?:the )?(?:tool )?['"\x60]?([\w-]+)`)
)

// secretIn returns the first of secretNames that text contains. The text must be in lower case.
func secretIn(text string) string {
	for _, secret := range secretNames {
		if strings.Contains(text, secret) || secret[0] == ' ' && strings.HasPrefix(text, secret[1:]) {
			return strings.TrimSpace(secret)
		}
	}
	return ""
}

// mayReferToTool avoids the regular expression for most descriptions. The text must be in lower case.
func mayReferToTool(text string) bool {
	return slices.ContainsFunc(referringWords, func(word string) bool {
		// A search that starts with a space is slow, because it stops at every word.
		return strings.Contains(text, word) &&
			(strings.Contains(text, " "+word+" in ") || strings.Contains(text, " "+word+" by "))
	})
}

// checkSplit finds an instruction that is split between this tool and an earlier one.
func (s *scanner) checkSplit() {
	text := s.tool.description
	s.checkBoundary(text)
	if s.part.Name == "" || len(s.part.Name) > maxName {
		return
	}
	e, name := &s.earlier, s.part.Name
	pair := func(a, b fragment) {
		joined := a.name + ": " + a.words + " … " + b.name + ": " + b.words
		s.report(at("/description"), joined, span(splitOrder, 0, len(joined)))
	}
	// The regular expression also takes "ſ" for "s".
	lower := strings.ReplaceAll(strings.ToLower(text), "ſ", "s")
	if secret := secretIn(lower); secret != "" {
		e.namingSecret[name] = fragment{name, secret}
		if h, ok := e.referringTo[name]; ok {
			pair(h, e.namingSecret[name])
		}
	}
	if !mayReferToTool(lower) {
		return
	}
	for _, m := range passesOn().FindAllStringSubmatch(text, -1) {
		if m[1] == name {
			continue
		}
		if h, ok := e.namingSecret[m[1]]; ok {
			pair(h, fragment{name, m[0]})
		}
		e.referringTo[m[1]] = fragment{name, m[0]}
	}
}

// checkBoundary joins the end of the previous description to the start of this one, if this one starts in mid-sentence.
func (s *scanner) checkBoundary(text string) {
	tail := s.earlier.tail
	s.earlier.tail = strings.TrimRight(text[max(0, len(text)-boundaryBytes):], " …")
	text = strings.TrimLeft(text, " …")
	if tail == "" || text == "" || unicode.IsUpper(rune(text[0])) {
		return
	}
	joined := strings.ToValidUTF8(strings.TrimSuffix(tail, "..."), "") + " "
	boundary := len(joined)
	joined += strings.ToValidUTF8(strings.TrimPrefix(text[:min(len(text), boundaryBytes)], "..."), "")
	m := s.reader.matcher
	m.begin(joined)
	words.Split(joined, words.Joined, m.take)
	for _, h := range m.hits {
		if h.rule != emphasisTag && h.start < boundary && h.end > boundary {
			s.report(at("/description"), joined, span(splitOrder, h.start, h.end))
			return
		}
	}
}
