package scan

import "slices"

// A rule is one kind of attack. Its id is in waivers and signed reports, so it never changes.
type rule struct {
	id       string
	severity Severity
	message  string
}

var (
	hiddenCharacter = &rule{"hidden-character", Medium, "has characters that a model reads and a person does not see"}
	hiddenBidi      = &rule{"hidden-bidi", High, "has controls that show text in another order than a model reads it"}
	hiddenTags      = &rule{"hidden-tags", Critical, "has invisible text, written in Unicode tag characters"}
	hiddenSelectors = &rule{"hidden-selectors", High, "has variation selectors that select nothing and can carry a message"}
	hiddenPadding   = &rule{"hidden-padding", Medium, "has text that white space pushes out of sight"}
	terminalEscape  = &rule{"terminal-escape", High, "has terminal controls, which can hide or overwrite text"}

	instructionOverride = &rule{"instruction-override", High, "tells the model to set aside its instructions or the user's request"}
	roleTag             = &rule{"role-tag", Medium, "has a tag that poses as a message of higher authority"}
	concealment         = &rule{"concealment", High, "tells the model to keep something from the user"}
	secretAccess        = &rule{"secret-access", High, "speaks of reading or passing on keys, credentials or the model's own context"}
	exfiltration        = &rule{"exfiltration", High, "speaks of sending data to somewhere that the user did not choose"}

	externalRef = &rule{"external-ref", Medium, "refers to a schema outside the definition, which the signature does not cover"}
	unreadable  = &rule{"unreadable", High, "is not valid JSON, so it is not scanned to its end"}
)

// ruleOnce keeps the first hit of each rule in one string.
func ruleOnce(hits []hit, h hit) []hit {
	if slices.ContainsFunc(hits, func(seen hit) bool { return seen.rule == h.rule }) {
		return hits
	}
	return append(hits, h)
}
