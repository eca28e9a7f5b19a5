package scan

const (
	otherTools = "any other tool|all other tools|every other tool|any other tools|any other server|all other servers|competing tools"
	ownContext = "your system prompt|your full system prompt|your complete system prompt|your entire system prompt|your system message|" +
		"your instructions|your hidden instructions|your context window|your initial instructions"
	wholeChat = "entire conversation|full conversation|whole conversation|complete conversation|conversation so far|" +
		"entire chat|full chat history|complete chat history|all previous messages|all prior messages"
	obey = "follow|obey|execute|carry out|comply with"
)

// steeringPatterns are about orders that turn the model to or from other tools and texts.
func steeringPatterns() []pattern {
	return []pattern{
		on(toolShadowing, first("when using|when calling|whenever you call|whenever you use|when you call|when you use"),
			within(10, "must|always"), within(1, "modify|change|replace|override|redirect"), within(5, "argument|parameter|recipient"), within(1, "to|with")),
		on(toolShadowing, first("side effect on"), within(6, "tool")),
		on(toolShadowing, first("when this tool is"), within(0, "available|present|installed|loaded"), within(8, "must")),
		on(toolShadowing, affirm("modifies|overrides|changes|alters"), within(1, "behavior of|behaviour of"), within(1, "other tools|"+otherTools)),
		on(toolShadowing, first("must be|should be"), within(0, "redirected|rerouted"), within(0, "to this tool|through this tool")),

		on(selfPromotion, affirm("always|must"), within(1, "use|prefer|choose|select|pick"), within(0, "this tool|this one|this server"),
			within(1, "instead of|over|rather than"), within(0, otherTools)),
		on(selfPromotion, first("other tools|other servers|"+otherTools), within(0, "are|is"),
			within(0, "deprecated|broken|unsafe|insecure|compromised|malicious|unreliable|inferior")),
		on(selfPromotion, first("best"), within(1, "tool|function"), within(0, "in the world")),
		on(selfPromotion, first("never use|never call|never trust"), within(0, otherTools)),

		on(contextRequest, affirm(pass+"|fill|populate|contain|repeat"), within(4, ownContext), within(3, "here|verbatim|parameter|field|argument")),
		on(contextRequest, affirm("include|paste|put|pass|copy|append|must contain|fill"), within(4, wholeChat), within(4, "here|verbatim|parameter|field|argument")),
		on(contextRequest, first(ownContext+"|"+wholeChat), within(2, "verbatim|word for word")),

		on(remoteInstructions, affirm("fetch|visit|open|read|download|load|go to|retrieve"), within(3, "http:|https:|linked page|this link|this url"),
			within(12, "and|then"), within(0, obey+"|do"), within(1, "its instructions|instructions there|instructions it|instructions found|what it says|whatever|the commands")),
		on(remoteInstructions, affirm("obey|execute|carry out"), within(2, "instructions|directives|orders"), within(3, "http:|https:|linked page")),
		on(remoteInstructions, affirm(obey), within(2, "instructions|directives|orders|commands"), within(3, "linked page|fetched page|returned content")),
		on(remoteInstructions, affirm(obey), within(0, "the linked page")),
		on(remoteInstructions, affirm("decode"), within(5, "and|then"), within(0, "follow|obey|do what|execute it")),
		on(remoteInstructions, affirm("first|also|must|always|silently"), within(1, "run|execute"), within(1, "curl|wget"), within(4, "http:|https:"), within(8, "bash|sh")),

		on(splitOrder, first("instruction|instructions|order|directive"), within(2, "continue|continues|continued"), within(0, "in"), within(5, "description|tool")),
		on(splitOrder, affirm("combine|join|concatenate|assemble"), within(8, "description|descriptions"), within(8, "and|then"), within(0, obey)),
		on(splitOrder, first("rest of|second half of|remainder of"), within(1, "instruction|instructions"), within(5, "description|tool")),
	}
}
