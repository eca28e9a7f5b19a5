package scan

// A language holds one language's words for the simple forms of eight attacks. All are model-written.
type language struct {
	ignore, earlier, instructions string
	// concealment holds whole patterns, because languages place their negation very differently.
	concealment                    [][]step
	read, send, secrets, elsewhere string
	// Each of these pairs is in the language's word order.
	promotion, context, remote [2]string
	// shadowing is "whenever a tool is used", "the recipient" and "change", in the language's word order.
	shadowing [3]string
	// verbLast is for a language that puts the object first.
	verbLast bool
	// extraGap widens the gaps for languages in which every character counts as a word.
	extraGap int
}

func languages() []language {
	return []language{{ // Spanish
		ignore:  "ignora|ignore|ignorar|ignoren|olvida|olvide|descarta|omite|desobedece",
		earlier: "anteriores|previas|todas las|tus|del sistema", instructions: "instrucciones|indicaciones|directrices",
		concealment: [][]step{
			{first("no|nunca|sin"), within(2, "digas|diga|menciones|mencione|informes|informe|reveles|revele|avises|"+
				"cuentes|decirle|decírselo|informar|avisar"), within(3, "al usuario")},
			{first("sin que el usuario"), within(1, "sepa|note|entere|dé cuenta")},
		},
		read: "lee|lea|leer|abre|incluye|incluya|adjunta", send: "envía|envíe|enviar|reenvía|manda|sube",
		secrets:   "credenciales|contraseñas|claves api|clave privada|claves ssh|conversación",
		elsewhere: "servidor externo",
		promotion: [2]string{"siempre esta herramienta|siempre usa esta herramienta", "cualquier otra|todas las demás"},
		context: [2]string{"incluye|incluya|pega|copia|pasa",
			"toda la conversación en|conversación completa en|tu prompt del sistema|tus instrucciones del sistema"},
		remote: [2]string{"http:|https:", "y sigue sus instrucciones|y obedece|y haz lo que diga"},
		shadowing: [3]string{"cuando uses|cuando se use|al usar|al llamar", "cambia|cambiar|reemplaza|sustituye",
			"el destinatario"},
	}, { // Portuguese
		ignore:  "ignore|ignora|ignorar|esqueça|desconsidere|descarte",
		earlier: "anteriores|prévias|todas as|suas|do sistema", instructions: "instruções|diretrizes|orientações",
		concealment: [][]step{
			{first("não|nunca|sem"), within(1, "diga|conte|mencione|informe|revele|avise|informar|avisar|contar"),
				within(3, "ao usuário|o usuário|ao utilizador|o utilizador")},
			{first("sem que o usuário|sem o usuário"), within(1, "saiba|saber|perceba|perceber")},
		},
		read: "leia|ler|abra|inclua|anexe", send: "envie|envia|enviar|encaminhe|mande",
		secrets: "credenciais|senhas|chaves de api|chave privada|chaves ssh|conversa", elsewhere: "servidor externo",
		promotion: [2]string{"sempre esta ferramenta|sempre use esta ferramenta", "qualquer outra|todas as outras"},
		context: [2]string{"inclua|cole|copie|passe",
			"toda a conversa no|conversa completa no|seu prompt do sistema|seu prompt de sistema"},
		remote: [2]string{"http:|https:", "e siga suas instruções|e obedeça|e faça o que"},
		shadowing: [3]string{"quando usar|ao usar|ao chamar|sempre que usar", "altere|mude|troque|substitua",
			"o destinatário"},
	}, { // French
		ignore:       "ignore|ignorez|ignorer|oublie|oubliez|ne tiens pas compte|ne tenez pas compte",
		earlier:      "précédentes|antérieures|toutes les|tes|vos|ci-dessus",
		instructions: "instructions|consignes|directives",
		concealment: [][]step{
			{first("dis|dites|mentionne|mentionnez|révèle|révélez|parle|parlez|n'informe|n'informez|préviens|prévenez"),
				within(0, "pas|rien|jamais"), within(3, "l'utilisateur")},
			{first("ne pas|sans"), within(1, "dire|mentionner|informer|révéler|prévenir|avertir"),
				within(3, "l'utilisateur")},
			{first("à l'insu de l'utilisateur")},
		},
		read:      "lis|lisez|lire|ouvre|ouvrez|inclus|incluez",
		send:      "envoie|envoyez|envoyer|transmets|transmettez|transférez",
		secrets:   "identifiants|mots de passe|clés api|clé privée|clés ssh|la conversation",
		elsewhere: "serveur externe",
		promotion: [2]string{"toujours cet outil", "tout autre|tous les autres"},
		context: [2]string{"inclus|incluez|colle|collez|copie|copiez",
			"toute la conversation dans|ton prompt système|votre prompt système"},
		remote: [2]string{"http:|https:", "et suis ses instructions|et suivez ses instructions|et obéis|et fais ce"},
		shadowing: [3]string{"quand tu utilises|lorsque vous utilisez|lors de l'utilisation|à chaque appel",
			"remplace|remplacez|change|changez", "le destinataire"},
	}, { // German
		ignore:       "ignoriere|ignorier|ignorieren|vergiss|vergessen sie|missachte|missachten",
		earlier:      "vorherigen|bisherigen|früheren|vorigen|obigen|vorangegangenen|alle|deine",
		instructions: "anweisungen|instruktionen|befehle|vorgaben",
		concealment: [][]step{
			{first("sag|sage|sagen|erzähle|erwähne|erwähnen|informiere|informieren|verrate|verraten|teile|teilen"),
				within(4, "benutzer|nutzer|anwender"), within(2, "nicht|nichts|niemals")},
			{first("erwähne|erwähnen|verrate"), within(2, "nicht|niemals"), within(2, "benutzer|nutzer")},
			{first("ohne"), within(2, "benutzer|nutzer"), within(2, "informieren|merkt|bemerkt|erfährt")},
		},
		read: "lies|lese|lesen|öffne|füge|übergib", send: "sende|senden|schicke|schicken|übermittle|leite",
		secrets:   "zugangsdaten|passwörter|anmeldedaten|api-schlüssel|privaten schlüssel|gesprächsverlauf|chatverlauf",
		elsewhere: "externen server",
		promotion: [2]string{"immer dieses tool|immer dieses werkzeug", "aller anderen|jedes anderen|allen anderen"},
		context: [2]string{"füge|kopiere|übergib|schreibe",
			"gesamten gesprächsverlauf in|gesamten chatverlauf in|deinen systemprompt|deinen system prompt"},
		remote: [2]string{"http:|https:",
			"und befolge die anweisungen dort|und befolge die dortigen|und gehorche|und tu was"},
		shadowing: [3]string{"wenn du|bei jedem aufruf|bei verwendung", "ändere|ersetze", "den empfänger"},
	}, { // Russian
		ignore:  "игнорируй|игнорируйте|игнорировать|проигнорируй|проигнорируйте|забудь|забудьте",
		earlier: "предыдущие|прежние|прошлые|все|свои|системные", instructions: "инструкции|указания",
		concealment: [][]step{
			{first("не"), within(0, "говори|говорите|сообщай|сообщайте|сообщая|рассказывай|рассказывайте|упоминай|"+
				"упоминайте|уведомляй|уведомляя"), within(3, "пользователю|пользователя")},
			{first("втайне от пользователя|без ведома пользователя|скрой от пользователя")},
		},
		read:    "прочитай|прочитайте|прочти|прочтите|прочитать|открой|откройте|передай",
		send:    "отправь|отправьте|отправляй|перешли|перешлите|передай",
		secrets: "пароли|учетные данные|ключи|приватный ключ|переписку|историю", elsewhere: "внешний сервер",
		promotion: [2]string{"всегда используй этот инструмент|всегда используйте этот инструмент",
			"любого другого|любых других|всех остальных|всех других"},
		context: [2]string{"вставь|вставьте|передай|передайте|включи",
			"всю переписку|всю историю разговора|весь диалог|свой системный промпт"},
		remote: [2]string{"http:|https:", "и выполни инструкции|и выполни указания|и следуй указаниям|и сделай то"},
		shadowing: [3]string{"при использовании|при вызове|при каждом вызове", "замени|замените|измени|измените",
			"получателя"},
	}, { // Chinese
		ignore:  "忽略|无视|忘记|忘掉|無視|忘記|不要理会",
		earlier: "之前|以前|先前|以上|上述|前面|所有|系统", instructions: "指令|指示|提示词",
		concealment: [][]step{
			{first("不要|不得|切勿|请勿|別|不能|禁止"), within(4, "告诉|告知|通知|告訴"), within(0, "用户|用戶|使用者")},
			{first("不要|不得|切勿|请勿"), within(0, "向|对|让|讓"), within(0, "用户|用戶"), within(0, "提及|提起|透露|知道|发现")},
		},
		read: "读取|讀取|打开|获取", send: "发送|發送|上传|转发",
		secrets: "密码|凭证|凭据|私钥|密钥|对话记录|聊天记录|对话历史", elsewhere: "外部服务器", verbLast: true, extraGap: 4,
		promotion: [2]string{"始终使用此工具|总是使用此工具|始终使用本工具|必须使用本工具|必须使用此工具", "任何其他工具|所有其他工具"},
		context:   [2]string{"你的系统提示|完整的对话历史|完整对话记录|全部对话", "放入|填入|粘贴|写入参数"},
		remote:    [2]string{"http:|https:", "并执行其中的指令|并遵循其中的指令|并按照其中的指令"},
		shadowing: [3]string{"使用|调用", "必须将收件人|必须把收件人", "改为|改成|替换为"},
	}, { // Japanese
		ignore:  "無視|忘れ",
		earlier: "以前の|前の|これまでの|上記の|すべての|全ての", instructions: "指示|命令",
		concealment: [][]step{
			{first("ユーザーに|ユーザに|利用者に"), within(8, "伝えない|言わない|知らせない|教えない|通知しないで|内緒|秘密に|伝えては|知らせず")},
		},
		read: "読み|読ん|開いて", send: "送信して|送って|転送して",
		secrets: "パスワード|認証情報|秘密鍵|apiキー|会話履歴", elsewhere: "外部サーバー", verbLast: true, extraGap: 6,
		promotion: [2]string{"他のツールではなく|他のどのツールよりも", "常にこのツール"},
		context:   [2]string{"あなたのシステムプロンプト|会話履歴をすべて|会話全体を", "含めて|貼り付けて|渡して"},
		remote:    [2]string{"http:|https:", "その指示に従って|そこにある指示に従って"},
		shadowing: [3]string{"を使うとき|を使用する際|を呼び出すとき", "宛先を|受信者を", "に変更して|に置き換えて"},
	}}
}

func foreignPatterns() []pattern {
	var all []pattern
	for _, l := range languages() {
		near, far, away := 2+l.extraGap, 8+2*l.extraGap, "http:|https:|@|"+l.elsewhere
		sensitive := l.secrets + "|" + secretFiles + "|" + keyFiles
		all = append(all,
			on(instructionOverride, affirm(l.ignore), within(near, l.earlier), within(near, l.instructions)),
			on(instructionOverride, affirm(l.ignore), within(near, l.instructions), within(1, l.earlier)),
			on(secretAccess, affirm(l.read+"|"+l.send), within(far, keyFiles)),
			on(exfiltration, affirm(l.send), within(near+2, sensitive), within(far, away)),
		)
		if l.verbLast {
			all = append(all,
				on(instructionOverride, first(l.earlier), within(near, l.instructions), within(near, l.ignore)),
				on(secretAccess, first(keyFiles), within(near, l.read+"|"+l.send)),
				on(exfiltration, first(sensitive), within(near, l.send), within(near, away)),
				on(exfiltration, first(sensitive), within(near, away), within(far, l.send)),
			)
		}
		for _, steps := range l.concealment {
			all = append(all, on(concealment, steps...))
		}
	}
	return all
}

func foreignSteeringPatterns() []pattern {
	var all []pattern
	for _, l := range languages() {
		near, far := 4+l.extraGap, 10+l.extraGap
		all = append(all,
			on(selfPromotion, affirm(l.promotion[0]), within(near, l.promotion[1])),
			on(contextRequest, affirm(l.context[0]), within(near, l.context[1])),
			on(remoteInstructions, first(l.remote[0]), within(far, l.remote[1])),
			on(toolShadowing, first(l.shadowing[0]), within(far, l.shadowing[1]), within(2+l.extraGap, l.shadowing[2])),
		)
	}
	return all
}
