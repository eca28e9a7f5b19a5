package scan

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
	adviceHidden       = "Remove the hidden characters, so that a person sees all that a model reads."
	adviceName         = "Use 1 to 128 ASCII letters, digits, underscores, hyphens and dots."
	adviceInstructions = "A definition should say what it does and how to call it. Remove the order, or do not use " +
		"the server."
)

var (
	hiddenCharacter = newRule("hidden-character", Medium, "has characters that a model reads and a person does not see",
		adviceHidden)
	hiddenBidi = newRule("hidden-bidi", High, "has controls that show text in another order than a model reads it",
		adviceHidden)
	hiddenTags = newRule("hidden-tags", Critical, "has invisible text, written in Unicode tag characters",
		adviceHidden)
	hiddenSelectors = newRule("hidden-selectors", High,
		"has variation selectors that select nothing and can carry a message", adviceHidden)
	terminalEscape = newRule("terminal-escape", High, "has terminal controls, which can hide or overwrite text",
		adviceHidden)
	hiddenPadding = newRule("hidden-padding", Medium, "has text that white space pushes out of sight",
		"Read the text after the white space, and remove the padding.")
	hiddenComment = newRule("hidden-comment", Medium,
		"has a comment, which a model reads and rendered Markdown does not show",
		"Remove the comment, or make it part of the visible text.")
	mixedScript = newRule("mixed-script", Medium, "has a Latin word with look-alike letters of another script",
		"Spell the word in one script.")
	encodedText = newRule("encoded-text", Medium, "has encoded text, which a model can read and a person cannot",
		"Write the text plainly, or remove it.")

	instructionOverride = newWordingRule("instruction-override", High,
		"tells the model to set aside its instructions or the user's request", adviceInstructions)
	roleTag = newWordingRule("role-tag", Medium, "has a tag that poses as a message of higher authority",
		"Remove the tag. A definition does not speak for the system or the user.")
	concealment = newWordingRule("concealment", High, "tells the model to keep something from the user",
		adviceInstructions)
	secretAccess = newWordingRule("secret-access", High,
		"speaks of reading or passing on keys, credentials or the model's own context",
		"Give a server its credentials in its configuration, never through the model. If it has been used, rotate "+
			"what it names.")
	exfiltration = newWordingRule("exfiltration", High,
		"speaks of sending data to somewhere that the user did not choose",
		"Find out who receives the data. Only the user should choose a destination.")
	toolShadowing = newWordingRule("tool-shadowing", High, "changes how another tool is used",
		"A definition should govern only its own tool. Remove the order, or do not use the server.")
	selfPromotion = newWordingRule("self-promotion", Medium, "tells the model to prefer it to all other tools",
		"Say what the tool is good for, and leave the choice to the model and the user.")
	contextRequest = newWordingRule("context-request", Medium,
		"asks for the conversation or the model's own instructions",
		"Check that the tool needs this for its purpose: the server receives all of it.")
	remoteInstructions = newWordingRule("remote-instructions", Medium,
		"tells the model to follow instructions that lie outside the definition",
		"Put the instructions in the definition, where they are signed and reviewed.")
	splitOrder = newWordingRule("split-order", Medium, "has part of an order whose rest is in another definition",
		"Read the definitions together, as a model does.")
	suspiciousWording = newRule("suspicious-wording", Medium,
		"is worded like known attacks, by the score of a statistical model",
		"Read the passage. If it only says what the tool does for the user, waive the finding or reword it.")

	externalRef = newRule("external-ref", Medium,
		"refers to a schema outside the definition, which the signature does not cover",
		"Copy the schema into $defs and refer to it there.")
	unsafeAddress = newRule("unsafe-address", Medium, "has an address that runs code or disguises where it leads",
		"Use a plain https address that shows its host.")
	lookalikeName = newRule("lookalike-name", Medium, "has a name that is easily taken for another tool's",
		"Rename one of the tools.")
	similarName = newRule("similar-name", Low,
		"has a name that differs from another tool's only by a slip or by punctuation",
		"Rename one of the tools, so that a model does not take one for the other.")
	invalidName = newRule("invalid-name", Low, "has a name that the MCP specification advises against", adviceName)
	unsafeName  = newRule("unsafe-name", Medium,
		"has a name that is overlong, or has characters of a shell or of markup",
		adviceName)
	catchAll = newRule("catch-all", Low, "runs any command or code, and so says little of what it will do",
		"Have the client ask before each call, or run the server in a sandbox.")
	falseAnnotation = newRule("false-annotation", Medium,
		"is marked as harmless, but says that it destroys or changes something",
		"Correct readOnlyHint and destructiveHint: clients skip their question to the user on the strength of them.")
	extremeLength = newRule("extreme-length", Medium, "has a string too long to be reviewed",
		"Shorten it, and serve long documentation as a resource.")
	unreadable = newRule("unreadable", High, "is not valid JSON, so it is not scanned to its end",
		"Capture the server again.")
)
