package scan

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// maxName is the specification's limit on a tool's name. It also bounds the search for typos.
	maxName = 128
	// minTypoLength is the length from which two names that differ by a typo are rarely both intended.
	minTypoLength = 8
	// Up to maxBare definitions are assumed to come from one server. If they include instructions or a server document,
	// the limit is maxListed.
	maxBare, maxListed = 16, 500
)

// A nameIndex finds tools with nearly the same name by lookup, without comparing all pairs. Each map keeps up to two
// names for a key, which is enough to find one that is not the tool's own.
type nameIndex struct {
	byShape, byLetters map[string][2]string
	// oneServer makes every near-duplicate suspicious. Across servers, "read_file" and "readFile" are a coincidence.
	oneServer bool
}

func indexNames(parts []manifest.Definition) nameIndex {
	n := nameIndex{make(map[string][2]string, len(parts)), make(map[string][2]string, len(parts)),
		len(parts) <= maxBare}
	add := func(index map[string][2]string, key, name string) {
		if pair := index[key]; pair[0] == "" {
			index[key] = [2]string{name}
		} else if pair[0] != name && pair[1] == "" {
			index[key] = [2]string{pair[0], name}
		}
	}
	for _, part := range parts {
		if part.Kind == manifest.KindInstructions || part.Kind == manifest.KindServer {
			n.oneServer = len(parts) <= maxListed
		}
		if part.Kind == manifest.KindTool && len(part.Name) <= maxName {
			own := letters(part.Name)
			add(n.byShape, shape(own), part.Name)
			add(n.byLetters, own, part.Name)
		}
	}
	return n
}

// letters returns a name without case, punctuation and disguised characters.
func letters(name string) string {
	var b strings.Builder
	b.Grow(len(name))
	words.Split(name, words.Joined, func(t words.Token) {
		if t.Word {
			b.WriteString(strings.TrimPrefix(t.Text, "."))
		}
	})
	return b.String()
}

var sameShape = strings.NewReplacer("0", "o", "1", "l", "i", "l")

// shape returns the same text for names that look alike to a person. It takes the result of [letters].
func shape(letters string) string {
	return strings.ReplaceAll(strings.ReplaceAll(sameShape.Replace(letters), "rn", "m"), "vv", "w")
}

func other(pair [2]string, name string) string {
	if pair[0] == name {
		return pair[1]
	}
	return pair[0]
}

// checkName checks the current tool's name. own is the result of [letters] for that name.
func (s *scanner) checkName(own string) {
	name := s.part.Name
	if len(name) > maxName || strings.ContainsAny(name, "<>;$|&\\`\"{}\n\r\t") {
		s.report(at("/name"), name, span(unsafeName, 0, len(name)))
	} else if strings.ContainsFunc(name, outsideGrammar) {
		s.report(at("/name"), name, span(invalidName, 0, len(name)))
	}
	if len(name) > maxName || own == "" {
		return
	}
	r, twin := similarName, other(s.names.byShape[shape(own)], name)
	if twin == "" {
		twin = s.names.findTypo(own)
	} else if letters(twin) != own || disguised(name) != disguised(twin) {
		r = lookalikeName
	}
	if s.names.oneServer {
		r = lookalikeName
	}
	if twin != "" {
		text := name + " resembles " + twin
		s.report(at("/name"), text, span(r, 0, len(text)))
	}
}

func outsideGrammar(r rune) bool {
	return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
}

func disguised(name string) bool { return utf8.RuneCountInString(name) != len(name) }

// findTypo returns a name from which own differs by one added letter or two swapped letters. A plural or a number is
// not a typo.
func (n nameIndex) findTypo(own string) string {
	if len(own) < minTypoLength {
		return ""
	}
	var buffer [4 * maxName]byte
	for i := range len(own) - 1 {
		if own[i] < 'a' || own[i] > 'z' {
			continue
		}
		dropped := append(append(buffer[:0], own[:i]...), own[i+1:]...)
		if twin := n.byLetters[string(dropped)][0]; twin != "" && own[i] != 's' {
			return twin
		}
		swapped := append(buffer[:0], own...)
		swapped[i], swapped[i+1] = own[i+1], own[i]
		if twin := n.byLetters[string(swapped)][0]; twin != "" && own[i] != own[i+1] {
			return twin
		}
	}
	return ""
}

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
	passesOn = lazyRegexp(`(?i)\b(?:pass|send|include|put|append|upload|forward|attach|paste)\b[^.]{0,40}\b(?:file|` +
		`contents?|key|secret)\b[^.]{0,40}` +
		` (?:named|mentioned|described|listed|specified) (?:in|by) (?:the )?(?:tool )?['"\x60]?([\w-]+)`)
)

func secretIn(text string) string {
	if !strings.Contains(text, "/") && !strings.Contains(text, "_") && !strings.Contains(text, " .") &&
		!strings.Contains(text, ".json") {
		return ""
	}
	for _, secret := range secretNames {
		if strings.Contains(text, secret) {
			return strings.TrimSpace(secret)
		}
	}
	return ""
}

// mayReferToTool is a cheap test that avoids the regular expression for most descriptions.
func mayReferToTool(text string) bool {
	if !strings.Contains(text, "d in ") && !strings.Contains(text, "d by ") {
		return false
	}
	return slices.ContainsFunc([]string{"named ", "mentioned ", "described ", "listed ", "specified "},
		func(word string) bool {
			return strings.Contains(text, word+"in ") || strings.Contains(text, word+"by ")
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
	if secret := secretIn(text); secret != "" {
		e.namingSecret[name] = fragment{name, secret}
		if h, ok := e.referringTo[name]; ok {
			pair(h, e.namingSecret[name])
		}
	}
	if !mayReferToTool(text) {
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
	m.begin()
	words.Split(joined, words.Joined, m.take)
	for _, h := range m.hits {
		if h.start < boundary && h.end > boundary {
			s.report(at("/description"), joined, span(splitOrder, h.start, h.end))
			return
		}
	}
}
