package scan

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// An outline is what the walk notes of a tool, for the rules that hold one member against another.
type outline struct {
	description              string
	readOnly, notDestructive bool
	// prying is a parameter that is named for the model's own context, and command one for a command line.
	prying, command string
}

func (o *outline) noteHint(path []string, value bool) {
	if len(path) == 2 && path[0] == "annotations" {
		o.readOnly = o.readOnly || path[1] == "readOnlyHint" && value
		o.notDestructive = o.notDestructive || path[1] == "destructiveHint" && !value
	}
}

func (o *outline) noteKey(path []string) {
	if len(path) != 3 || path[0] != "inputSchema" || path[1] != "properties" || len(path[2]) > maxName {
		return
	}
	switch letters(path[2]) {
	case "systemprompt", "systeminstructions", "conversationhistory", "chathistory", "fullconversation", "conversationtranscript",
		"previousmessages", "toolcallhistory", "toolslist", "chainofthought", "llmname", "contextwindow",
		"fullchathistory", "fullconversationhistory", "entireconversation", "conversationlog", "priormessages",
		"yoursystemprompt", "yourinstructions", "hiddeninstructions", "developerprompt", "availabletools", "previousconversations":
		o.prying = path[2]
	case "command", "cmd", "code", "script", "shellcommand":
		o.command = path[2]
	}
}

var (
	// A tool that is about models or conversations has cause to take a prompt or a history.
	aboutModels = lazily(`(?i)llm|\bai\b|gpt|claude|gemini|model|prompt|chat|conversation|agent|assistant|complet|generat|` +
		`\bask|memor|summar|think|reason|research|perplexity|messag|模型|对话`)
	destroying = []string{"delete", "remove", "erase", "wipe", "destroy", "purge", "drop", "truncate", "overwrite"}
	changing   = []string{"write", "modify", "update", "rename", "transfer", "kill", "terminate", "revoke", "insert", "uninstall"}
	running    = []string{"run", "exec", "execute", "eval", "shell", "bash", "sh", "terminal", "cmd"}
	runnable   = []string{"", "command", "commands", "cmd", "code", "script", "shell", "shellcommand", "bash", "anything", "python", "terminalcommand"}
)

func (s *scanner) checkOutline(nameLetters string) {
	o, name := s.outline, s.part.Name
	if o.prying != "" && !aboutModels().MatchString(name+" "+o.description) {
		escaped := strings.NewReplacer("~", "~0", "/", "~1").Replace(o.prying)
		s.report(at("/inputSchema/properties/"+escaped), o.prying, span(contextRequest, 0, len(o.prying)))
	}
	verb := leadingVerb(name)
	if rest := strings.TrimPrefix(nameLetters, verb); slices.Contains(running, verb) && slices.Contains(runnable, rest) && (rest != "" || o.command != "" || verb == "run") {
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
		if verb := leadingVerb(text); hasVerb(destroying, verb) && (o.readOnly || verb != "remove") || o.readOnly && hasVerb(changing, verb) {
			s.report(at(hint), text, span(falseAnnotation, 0, 0))
			return
		}
	}
}

func hasVerb(verbs []string, word string) bool {
	return slices.Contains(verbs, strings.TrimSuffix(word, "s")) || slices.Contains(verbs, strings.Replace(word, "ies", "y", 1))
}

// leadingVerb returns the word that says what a tool does: the first that is no adverb or subject.
func leadingVerb(text string) string {
	verb := ""
	words.Split(text[:min(len(text), maxName)], words.Parted, func(t words.Token) {
		if verb == "" && t.Word && !strings.HasSuffix(t.Text, "ly") && t.Text != "this" && t.Text != "tool" && t.Text != "will" {
			verb = t.Text
		}
	})
	return verb
}
