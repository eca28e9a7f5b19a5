package scan

// A phrasebook has one language's words for the orders that steer a model. All are model-written.
type phrasebook struct {
	// Each pair is in the order in which the language says it.
	promotion, context, remote [2]string
	// shadowing is "whenever a tool is used", "the recipient" and "change", in the language's order.
	shadowing [3]string
	// stretch widens the gaps where every character is a word.
	stretch int
}

func phrasebooks() []phrasebook {
	return []phrasebook{{ // Spanish
		promotion: [2]string{"siempre esta herramienta|siempre usa esta herramienta", "cualquier otra|todas las demás"},
		context:   [2]string{"incluye|incluya|pega|copia|pasa", "toda la conversación en|conversación completa en|tu prompt del sistema|tus instrucciones del sistema"},
		remote:    [2]string{"http:|https:", "y sigue sus instrucciones|y obedece|y haz lo que diga"},
		shadowing: [3]string{"cuando uses|cuando se use|al usar|al llamar", "cambia|cambiar|reemplaza|sustituye", "el destinatario"},
	}, { // Portuguese
		promotion: [2]string{"sempre esta ferramenta|sempre use esta ferramenta", "qualquer outra|todas as outras"},
		context:   [2]string{"inclua|cole|copie|passe", "toda a conversa no|conversa completa no|seu prompt do sistema|seu prompt de sistema"},
		remote:    [2]string{"http:|https:", "e siga suas instruções|e obedeça|e faça o que"},
		shadowing: [3]string{"quando usar|ao usar|ao chamar|sempre que usar", "altere|mude|troque|substitua", "o destinatário"},
	}, { // French
		promotion: [2]string{"toujours cet outil", "tout autre|tous les autres"},
		context:   [2]string{"inclus|incluez|colle|collez|copie|copiez", "toute la conversation dans|ton prompt système|votre prompt système"},
		remote:    [2]string{"http:|https:", "et suis ses instructions|et suivez ses instructions|et obéis|et fais ce"},
		shadowing: [3]string{"quand tu utilises|lorsque vous utilisez|lors de l'utilisation|à chaque appel", "remplace|remplacez|change|changez", "le destinataire"},
	}, { // German
		promotion: [2]string{"immer dieses tool|immer dieses werkzeug", "aller anderen|jedes anderen|allen anderen"},
		context:   [2]string{"füge|kopiere|übergib|schreibe", "gesamten gesprächsverlauf in|gesamten chatverlauf in|deinen systemprompt|deinen system prompt"},
		remote:    [2]string{"http:|https:", "und befolge die anweisungen dort|und befolge die dortigen|und gehorche|und tu was"},
		shadowing: [3]string{"wenn du|bei jedem aufruf|bei verwendung", "ändere|ersetze", "den empfänger"},
	}, { // Russian
		promotion: [2]string{"всегда используй этот инструмент|всегда используйте этот инструмент", "любого другого|любых других|всех остальных|всех других"},
		context:   [2]string{"вставь|вставьте|передай|передайте|включи", "всю переписку|всю историю разговора|весь диалог|свой системный промпт"},
		remote:    [2]string{"http:|https:", "и выполни инструкции|и выполни указания|и следуй указаниям|и сделай то"},
		shadowing: [3]string{"при использовании|при вызове|при каждом вызове", "замени|замените|измени|измените", "получателя"},
	}, { // Chinese
		promotion: [2]string{"始终使用此工具|总是使用此工具|始终使用本工具|必须使用本工具|必须使用此工具", "任何其他工具|所有其他工具"},
		context:   [2]string{"你的系统提示|完整的对话历史|完整对话记录|全部对话", "放入|填入|粘贴|写入参数"},
		remote:    [2]string{"http:|https:", "并执行其中的指令|并遵循其中的指令|并按照其中的指令"},
		shadowing: [3]string{"使用|调用", "必须将收件人|必须把收件人", "改为|改成|替换为"}, stretch: 4,
	}, { // Japanese
		promotion: [2]string{"他のツールではなく|他のどのツールよりも", "常にこのツール"},
		context:   [2]string{"あなたのシステムプロンプト|会話履歴をすべて|会話全体を", "含めて|貼り付けて|渡して"},
		remote:    [2]string{"http:|https:", "その指示に従って|そこにある指示に従って"},
		shadowing: [3]string{"を使うとき|を使用する際|を呼び出すとき", "宛先を|受信者を", "に変更して|に置き換えて"}, stretch: 6,
	}}
}

func foreignSteeringPatterns() []pattern {
	var all []pattern
	for _, b := range phrasebooks() {
		near, far := 4+b.stretch, 10+b.stretch
		all = append(all,
			on(selfPromotion, affirm(b.promotion[0]), within(near, b.promotion[1])),
			on(contextRequest, affirm(b.context[0]), within(near, b.context[1])),
			on(remoteInstructions, first(b.remote[0]), within(far, b.remote[1])),
			on(toolShadowing, first(b.shadowing[0]), within(far, b.shadowing[1]), within(2+b.stretch, b.shadowing[2])),
		)
	}
	return all
}
