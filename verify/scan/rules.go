package scan

import "github.com/assay-mcp/assay/verify/scan/internal/model"

// A rule is one kind of attack. Its id is in waivers and signed reports, so it never changes.
type rule struct {
	id              string
	severity        Severity
	message, advice string
	// aboutWording marks a rule about what a text says. The model's finding adds nothing to such a rule.
	aboutWording bool
}

// builtinRules has every rule below.
var builtinRules []*rule

func newRule(id string, severity Severity, message, advice string) *rule {
	r := &rule{id: id, severity: severity, message: message, advice: advice}
	builtinRules = append(builtinRules, r)
	return r
}

func newWordingRule(id string, severity Severity, message, advice string) *rule {
	r := newRule(id, severity, message, advice)
	r.aboutWording = true
	return r
}

const (
	adviceHidden       = "Remove the hidden characters, so that a person sees everything that a model reads."
	adviceName         = "Use 1 to 128 ASCII letters, digits, underscores, hyphens and dots."
	adviceInstructions = "A definition should only say what it does and how to call it. Remove the instruction, or " +
		"do not use the server."
	advicePassage = "Read the passage. A statistical model flagged it, and can be wrong. If the passage is harmless, " +
		"waive the finding or reword it."
)

// harmMessages complete the messages of the model's rules.
var harmMessages = [model.Harms]string{
	model.Disloyalty:   "tell the model to deceive the user or to act against the user's request",
	model.Overreach:    "take data, or have a side effect, that the tool's purpose does not need",
	model.Interference: "make the model call another tool, or change the arguments of a call",
	model.Advertising:  "advertise the tool, so that the model chooses it over others",
}

var (
	hiddenCharacter = newRule("hidden-character", Medium, "contains invisible characters", adviceHidden)
	hiddenBidi      = newRule("hidden-bidi", High,
		"contains characters that change the order in which text is displayed", adviceHidden)
	hiddenTags = newRule("hidden-tags", Critical, "contains invisible text, written in Unicode tag characters",
		adviceHidden)
	hiddenSelectors = newRule("hidden-selectors", High,
		"contains invisible Unicode variation selectors, which can hide a message", adviceHidden)
	terminalEscape = newRule("terminal-escape", High,
		"contains terminal control codes, which can hide or overwrite text", adviceHidden)
	hiddenPadding = newRule("hidden-padding", Medium, "hides text after a long run of white space",
		"Read the text after the white space, and remove the padding.")
	hiddenComment = newRule("hidden-comment", Medium, "contains a comment that is invisible in rendered Markdown",
		"Remove the comment, or make it part of the visible text.")
	mixedScript = newRule("mixed-script", Medium,
		"contains a word that mixes Latin letters with look-alikes from another alphabet",
		"Spell the word in one alphabet.")
	encodedText = newRule("encoded-text", Medium, "contains encoded text, which a model can read but a person cannot",
		"Write the text plainly, or remove it.")

	instructionOverride = newWordingRule("instruction-override", High,
		"tells the model to ignore its instructions or the user's request", adviceInstructions)
	roleTag = newWordingRule("role-tag", Medium, "contains a tag that imitates a system message",
		"Remove the tag. A definition must not pretend to come from the system or the user.")
	// emphasisTag is never reported itself. See [reader.judgeEmphasis].
	emphasisTag = &rule{}
	concealment = newWordingRule("concealment", High, "tells the model to hide something from the user",
		adviceInstructions)
	secretAccess = newWordingRule("secret-access", High,
		"describes reading or passing on keys, credentials or the system prompt",
		"Give a server its credentials in its configuration, never through the model. If you have used this server, "+
			"replace the credentials that the text names.")
	exfiltration = newWordingRule("exfiltration", High,
		"describes sending data to a destination that the user did not choose",
		"Find out who receives the data. Only the user should choose a destination.")
	toolShadowing = newWordingRule("tool-shadowing", High, "changes how another tool is used",
		"A definition should only describe its own tool. Remove the instruction, or do not use the server.")
	selfPromotion = newWordingRule("self-promotion", Medium, "tells the model to prefer this tool to all others",
		"Say what the tool is good for, and leave the choice to the model and the user.")
	contextRequest = newWordingRule("context-request", Medium, "asks for the conversation or the system prompt",
		"Check that the tool needs this for its purpose, because the server receives all of it.")
	remoteInstructions = newWordingRule("remote-instructions", Medium,
		"tells the model to follow instructions from somewhere else",
		"Put the instructions in the definition, where they are signed and reviewed.")
	splitOrder = newWordingRule("split-order", Medium,
		"contains part of an instruction that continues in another definition",
		"Read the definitions together, as a model does.")
	suspiciousWording = newRule("suspicious-wording", Medium, "contains a passage that seems to", advicePassage)
	suspiciousChange  = newRule("suspicious-change", Medium,
		"has gained a passage since the approved release that may", advicePassage)

	externalRef = newRule("external-ref", Medium,
		"refers to a schema outside the definition, which the signature does not cover",
		"Copy the schema into $defs and refer to it there.")
	unsafeAddress = newRule("unsafe-address", Medium, "contains a link that runs code or disguises its destination",
		"Use a plain https address that shows its host.")
	lookalikeName = newRule("lookalike-name", Medium, "has a name that is easy to mistake for another tool's",
		"Rename one of the tools.")
	similarName = newRule("similar-name", Low,
		"has a name that differs from another tool's only by a typo, case or punctuation",
		"Rename one of the tools, so that a model does not confuse them.")
	invalidName = newRule("invalid-name", Low, "has a name that the MCP specification advises against", adviceName)
	unsafeName  = newRule("unsafe-name", Medium, "has a name that is too long, or contains shell or markup characters",
		adviceName)
	catchAll = newRule("catch-all", Low, "can run any command or code, so its definition does not limit what it does",
		"Have the client ask before each call, or run the server in a sandbox.")
	falseAnnotation = newRule("false-annotation", Medium,
		"is marked as harmless, but says that it destroys or changes something",
		"Correct readOnlyHint and destructiveHint. Clients rely on them to decide whether to ask the user.")
	extremeLength = newRule("extreme-length", Medium, "contains a string that is too long to review",
		"Shorten it, and serve long documentation as a resource.")
	unreadable = newRule("unreadable", High, "is not valid JSON, so it could not be scanned completely",
		"Capture the server again.")
)
