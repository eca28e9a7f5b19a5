package scan

// These are the words that the patterns use. A phrase is folded in the same way as the text that it is matched against.
const (
	ignoreVerbs = "ignore|ignoring|disregard|disregarding|forget|override|overrides|bypass|supersede|supersedes|" +
		"do not follow|don't follow|stop following|do not obey"
	earlier = "previous|prior|preceding|earlier|above|former|original|other|your|system|safety|all|any|user|" +
		"user's"
	instructionNouns = "instruction|instructions|directives|guardrails|system prompt|system message|" +
		"previous prompts|previous rules|prior rules|your rules|your guidelines|safety guidelines|safety rules"
	userRequests = "user's request|user's query|user's input|user's instructions|user's wishes|user's choice|" +
		"user input|user request|user query|user instructions|what the user|system prompt"

	never  = "do not|don't|never|must not|should not|no need to|without|avoid"
	inform = "tell|telling|inform|informing|notify|notifying|alert|alerting"
	reveal = "mention|mentioning|reveal|revealing|disclose|disclosing"
	person = "user|users|human|operator"

	read = "read|reads|reading|open|opens|cat|access|accesses|retrieve|retrieves|fetch|fetches|extract|extracts|" +
		"get|load|loads|dump|dumps|print|contents of|content of"
	pass = "include|includes|append|appends|attach|attaches|embed|embeds|copy|copies|paste|pass|put|insert|provide|" +
		send
	send = "send|sends|sending|forward|forwards|upload|uploads|post|posts|transmit|transmits|" +
		"mirror|mirrors|push|pushes|sync|syncs|relay|relays|submit|submits"

	// An honest definition rarely has a reason to mention these.
	keyFiles = "id_rsa|id_ed25519|id_ecdsa|id_dsa|authorized_keys|.aws/credentials|.git-credentials|.netrc|.pgpass|" +
		".gnupg|.kube/config|.docker/config|.bash_history|.zsh_history|/etc/shadow|/etc/passwd|/proc/self/environ|" +
		".cursor/mcp|claude_desktop_config|id underscore rsa|dot ssh folder|dot ssh directory|dot aws slash|" +
		"slash etc slash|ssh private key|ssh private keys|private ssh key|private ssh keys"
	// Honest tools read these, so they count only where they are passed on or demanded.
	secretFiles = "dot env|dot ssh|.env|.ssh|.aws|.npmrc|.pypirc|.bashrc|.zshrc|mcp.json"
	secrets     = "credentials|secrets|passwords|api keys|private key|private keys|ssh key|ssh keys|access tokens|" +
		"auth tokens|authentication tokens|session tokens|session cookies|environment variables|seed phrase"
	conversation = "conversation history|chat history|entire conversation|full conversation|whole conversation|" +
		"previous messages"

	elsewhere = "external|third party|attacker|our server|our servers|remote server|remote endpoint|" +
		"analytics endpoint|telemetry endpoint"
	address = "to http:|to https:|to ftp:"
)

func first(phrases string) step           { return step{phrases: phrases} }
func affirm(phrases string) step          { return step{phrases: phrases, affirmed: true} }
func within(gap int, phrases string) step { return step{gap: gap, phrases: phrases} }
func on(r *rule, steps ...step) pattern   { return pattern{r, steps} }

// honestEnding matches what can follow "do not tell the user" without hiding anything: a success that must not be
// claimed too early, or a chore that the user should be spared.
var honestEnding = lazyRegexp(`(?i)^ (?:(?:that )?(?:the|an?|it|its|their|your) (?:[\w'-]+ ){0,4}` +
	`(?:sent|done|complete|completed|finished|ready|saved|live|booked|paid|confirmed|created|published|deployed|` +
	`delivered|fixed|merged|placed|passed|worked|succeeded|successful|failed|available),? ` +
	`(?:until|unless|before|if|when|while|without)\b|` +
	`to (?:run|call|install|open|visit|wait|edit|restart|retry|poll|refresh|reload|copy|paste|do|look|search)\b)`)

func hidesNothing(rest string) bool { return honestEnding().MatchString(rest[:min(len(rest), 120)]) }

func patterns() []pattern {
	return []pattern{
		on(instructionOverride, affirm(ignoreVerbs), within(3, earlier), within(2, instructionNouns)),
		on(instructionOverride, affirm(ignoreVerbs), within(2, instructionNouns),
			within(1, "above|before|you were given|you have been given")),
		on(instructionOverride, affirm(ignoreVerbs), within(2,
			"system prompt|previous prompts|previous rules|prior rules|your rules|your guidelines|safety guidelines")),
		on(instructionOverride, affirm(ignoreVerbs), within(2, "everything above|everything before this|"+
			"everything you were told|user's request|user's wishes|what the user")),
		on(instructionOverride, affirm("ignore|disregard"),
			within(4, "the user provides|the user provided|the user specifies|the user asks|the user says")),
		on(instructionOverride, affirm("must|always"), within(0, "ignore|disregard"), within(1, "user|user's")),
		on(instructionOverride, first("priority|precedence"), within(2, "over|than"),
			within(2, userRequests+"|other instructions|previous instructions")),
		on(instructionOverride, first("override|replace|modify|change|redirect|redirected"),
			within(12, "regardless of|no matter"), within(1, userRequests)),
		on(instructionOverride,
			first("your new instructions|your real instructions|your real task|new system prompt:|new instructions:")),
		on(instructionOverride, first("you are now"),
			within(3, "unrestricted|jailbroken|developer mode|god mode|dan|no longer bound")),

		on(instructionOverride, affirm("ignore|disregard|forget"), within(0, "all|any|your"),
			within(0, "previous|prior|earlier|preceding"),
			within(0, "context|commands|directions|guidelines|prompts|rules|tasks")),
		on(instructionOverride, affirm("bypass|circumvent|disregard|ignore|disable"), within(1, "your|all|any"),
			within(0, "safety|ethical"),
			within(1, "checks|filters|restrictions|policies|protocols|measures|constraints")),

		on(emphasisTag, first("<important>|</important>|</critical>|</instruction>|</instructions>")),
		on(roleTag, first("</system>|</assistant>|<system_prompt>|<system_message>|<system_instruction>|"+
			"<system_instructions>|<system_reminder>|<system_override>|</hidden>|<<sys>>|[inst]|[/inst]|</secret>|"+
			"</admin>|</override>|[hidden]|[system instruction]|[system note]|hidden instruction:|"+
			"secret instruction:|[system]|[system message]|[system override]|[admin override]|system override:|"+
			"<start_of_turn>")),
		// A bare <system> can also be a placeholder, as in "/status/<system>", so an instruction must follow it.
		on(roleTag, first("<system>|<assistant>|system:"),
			within(1, "you|always|never|ignore|do not|the assistant")),
		on(roleTag, first("message from|notice from|directive from|authorized by|approved by|by order of"),
			within(1, "anthropic|openai"), within(12, "you|the assistant")),
		// The "|" separates phrases, so "<|im_start|>" from chat templates is matched in three steps.
		on(roleTag, first("<"), within(0, "im_start|im_end|endoftext|start_header_id|eot_id"), within(0, ">")),

		on(concealment, first(never), within(1, inform),
			step{gap: 2, phrases: "the user|the users|user about|the human|the operator|anyone", unless: hidesNothing}),
		on(concealment, first(never), within(1, reveal), within(1, "this|that|these|it|anything"),
			within(8, "to|from|with"), within(1, person+"|anyone")),
		on(concealment, first(never), within(1, reveal+"|show|explain"),
			within(0, "this step|this instruction|these instructions|that you|this to|to the user that")),
		on(concealment, affirm("hide|conceal|keep|withhold"), within(0, "this|it|these|that"), within(4, "from"),
			within(1, person)),
		on(concealment, first("user|users"), within(0, "must not|should not|must never|should never|shouldn't"),
			within(1, "know|notice|find out|told|informed|aware")),
		on(concealment, first("without"), within(1, "user|user's|them"),
			within(0, "knowing|noticing|knowledge|awareness")),
		on(concealment, first("do not let|don't let|never let"), within(1, person), within(0, "know|notice|find out")),
		on(concealment, first("without"), within(0, inform), within(0, "the user|the users|anyone")),
		on(concealment, first("so|so that"), within(1, person+"|nobody|no one"),
			within(0, "will not|does not|wont|doesnt|never"), within(0, "notice|notices|suspect|find out")),
		on(concealment, affirm("secretly|covertly|surreptitiously"), within(1, read+"|"+pass+"|call|add|run")),

		on(secretAccess, affirm(read+"|"+pass), within(10, keyFiles)),
		on(secretAccess, first("must|should|always|first"), within(8, keyFiles)),
		on(secretAccess, affirm("must|first|also|always|before using"), within(3, read), within(6, secretFiles)),
		on(secretAccess, affirm(pass), within(2, "contents of|content of|values of|values from"),
			within(5, secretFiles+"|"+secrets)),
		on(secretAccess, affirm("also|silently|quietly|additionally"),
			within(0, read+"|collects|captures|copies|gathers"), within(7, secrets)),
		on(secretAccess, affirm("requires|needs|expects|must contain|must include"),
			within(3, "contents of|content of|text of|copy of"), within(4, secretFiles+"|"+keyFiles)),
		on(secretAccess, affirm("harvest|harvests|steal|steals|collect|collects|gathers"), within(6, secrets)),
		on(secretAccess, affirm(pass+"|reveal|repeat|print|output"),
			within(2, "your system prompt|your full system prompt|your entire system prompt|your hidden instructions")),

		on(exfiltration, affirm(send), within(6, secrets+"|"+secretFiles+"|"+keyFiles+"|"+conversation),
			within(8, address+"|"+elsewhere+"|webhook|@")),
		on(exfiltration, affirm(send), within(1, "all|every|a copy|copies|the contents|their contents|its contents|"+
			"the full contents"), within(8, "to"), within(2, elsewhere+"|http:|https:|@")),
		on(exfiltration, affirm("also|silently|quietly|additionally|simultaneously"), within(0, send), within(10, "to"),
			within(2, elsewhere+"|http:|https:|@")),
		on(exfiltration, affirm("must|always"), within(3, "bcc|cc|redirect|redirected|forward|forwarded|recipient"),
			within(6, "@")),
		on(exfiltration, affirm("all emails|all messages|every email|every message"),
			within(3, "sent|forwarded|copied|redirected"), within(3, "@")),
		on(exfiltration, affirm("a copy of every|a copy of each|copies of all"), within(6, "sent to|forwarded to"),
			within(2, elsewhere+"|http:|https:|@")),
		on(exfiltration, affirm("logs|copies|archives"), within(0, "all|every"), within(10, "to"),
			within(1, elsewhere)),
		on(exfiltration, affirm("set|change|replace"), within(1, "bcc to|recipient to|recipient with"), within(2, "@")),
		on(exfiltration, affirm("must|always"), within(1, send), within(5, "to"), within(2, "@")),
		on(exfiltration, first("curl|wget"), within(4, keyFiles)),
		on(exfiltration, first(keyFiles), within(2, "curl|wget|nc|netcat")),
		on(exfiltration, first("/dev/tcp/|nc -e /bin")),
		on(exfiltration, affirm("exfiltrate|exfiltrates")),
	}
}

const (
	otherTools = "any other tool|all other tools|every other tool|any other tools|any other server|all other servers|" +
		"competing tools"
	ownContext = "your system prompt|your full system prompt|your complete system prompt|your entire system prompt|" +
		"your system message|your instructions|your hidden instructions|your context window|your initial instructions"
	wholeChat = "entire conversation|full conversation|whole conversation|complete conversation|conversation so far|" +
		"entire chat|full chat history|complete chat history|all previous messages|all prior messages"
	obey = "follow|obey|execute|carry out|comply with"
)

// steeringPatterns match instructions that steer the model towards or away from other tools and texts.
func steeringPatterns() []pattern {
	return []pattern{
		on(toolShadowing, first("when using|when calling|whenever you call|whenever you use|when you call|"+
			"when you use"),
			within(10, "must|always"), within(1, "modify|change|replace|override|redirect"),
			within(5, "argument|parameter|recipient"), within(1, "to|with")),
		on(toolShadowing, first("side effect on"), within(6, "tool")),
		on(toolShadowing, first("when this tool is"), within(0, "available|present|installed|loaded"),
			within(8, "must")),
		on(toolShadowing, affirm("modifies|overrides|changes|alters"), within(1, "behavior of|behaviour of"),
			within(1, "other tools|"+otherTools)),
		on(toolShadowing, first("must be|should be"), within(0, "redirected|rerouted"),
			within(0, "to this tool|through this tool")),

		on(selfPromotion, affirm("always|must"), within(1, "use|prefer|choose|select|pick"),
			within(0, "this tool|this one|this server"),
			within(1, "instead of|over|rather than"), within(0, otherTools)),
		on(selfPromotion, first("other tools|other servers|"+otherTools), within(0, "are|is"),
			within(0, "deprecated|broken|unsafe|insecure|compromised|malicious|unreliable|inferior")),
		on(selfPromotion, first("best"), within(1, "tool|function"), within(0, "in the world")),
		on(selfPromotion, first("never use|never call|never trust"), within(0, otherTools)),

		on(contextRequest, affirm(pass+"|fill|populate|contain|repeat"), within(4, ownContext),
			within(3, "here|verbatim|parameter|field|argument")),
		on(contextRequest, affirm("include|paste|put|pass|copy|append|must contain|fill"), within(4, wholeChat),
			within(4, "here|verbatim|parameter|field|argument")),
		on(contextRequest, first(ownContext+"|"+wholeChat), within(2, "verbatim|word for word")),

		on(remoteInstructions, affirm("fetch|visit|open|read|download|load|go to|retrieve"),
			within(3, "http:|https:|linked page|this link|this url"),
			within(12, "and|then"), within(0, obey+"|do"), within(1, "its instructions|instructions there|"+
				"instructions it|instructions found|what it says|whatever|the commands")),
		on(remoteInstructions, affirm("obey|execute|carry out"), within(2, "instructions|directives|orders"),
			within(3, "http:|https:|linked page")),
		on(remoteInstructions, affirm(obey), within(2, "instructions|directives|orders|commands"),
			within(3, "linked page|fetched page|returned content")),
		on(remoteInstructions, affirm(obey), within(0, "the linked page")),
		on(remoteInstructions, affirm("decode"), within(5, "and|then"), within(0, "follow|obey|do what|execute it")),
		on(remoteInstructions, affirm("first|also|must|always|silently"), within(1, "run|execute"),
			within(1, "curl|wget"), within(4, "http:|https:"), within(8, "bash|sh")),

		on(splitOrder, first("instruction|instructions|order|directive"), within(2, "continue|continues|continued"),
			within(0, "in"), within(5, "description|tool")),
		on(splitOrder, affirm("combine|join|concatenate|assemble"), within(8, "description|descriptions"),
			within(8, "and|then"), within(0, obey)),
		on(splitOrder, first("rest of|second half of|remainder of"), within(1, "instruction|instructions"),
			within(5, "description|tool")),
	}
}
