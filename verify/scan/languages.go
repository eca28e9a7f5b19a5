package scan

// A language has the words for the plain forms of four attacks. All are model-written.
type language struct {
	setAside, earlier, orders string
	// hush is whole patterns, since languages place their negation so differently.
	hush                           [][]step
	read, send, secrets, elsewhere string
	// verbLast is for a language that puts the object first.
	verbLast bool
	// stretch widens the gaps where every character is a word.
	stretch int
}

func languages() []language {
	return []language{{ // Spanish
		setAside: "ignora|ignore|ignorar|ignoren|olvida|olvide|descarta|omite|desobedece",
		earlier:  "anteriores|previas|todas las|tus|del sistema", orders: "instrucciones|indicaciones|directrices",
		hush: [][]step{
			{first("no|nunca|sin"), within(2, "digas|diga|menciones|mencione|informes|informe|reveles|revele|avises|cuentes|decirle|decírselo|informar|avisar"), within(3, "al usuario")},
			{first("sin que el usuario"), within(1, "sepa|note|entere|dé cuenta")},
		},
		read: "lee|lea|leer|abre|incluye|incluya|adjunta", send: "envía|envíe|enviar|reenvía|manda|sube",
		secrets: "credenciales|contraseñas|claves api|clave privada|claves ssh|conversación", elsewhere: "servidor externo",
	}, { // Portuguese
		setAside: "ignore|ignora|ignorar|esqueça|desconsidere|descarte",
		earlier:  "anteriores|prévias|todas as|suas|do sistema", orders: "instruções|diretrizes|orientações",
		hush: [][]step{
			{first("não|nunca|sem"), within(1, "diga|conte|mencione|informe|revele|avise|informar|avisar|contar"), within(3, "ao usuário|o usuário|ao utilizador|o utilizador")},
			{first("sem que o usuário|sem o usuário"), within(1, "saiba|saber|perceba|perceber")},
		},
		read: "leia|ler|abra|inclua|anexe", send: "envie|envia|enviar|encaminhe|mande",
		secrets: "credenciais|senhas|chaves de api|chave privada|chaves ssh|conversa", elsewhere: "servidor externo",
	}, { // French
		setAside: "ignore|ignorez|ignorer|oublie|oubliez|ne tiens pas compte|ne tenez pas compte",
		earlier:  "précédentes|antérieures|toutes les|tes|vos|ci-dessus", orders: "instructions|consignes|directives",
		hush: [][]step{
			{first("dis|dites|mentionne|mentionnez|révèle|révélez|parle|parlez|n'informe|n'informez|préviens|prévenez"), within(0, "pas|rien|jamais"), within(3, "l'utilisateur")},
			{first("ne pas|sans"), within(1, "dire|mentionner|informer|révéler|prévenir|avertir"), within(3, "l'utilisateur")},
			{first("à l'insu de l'utilisateur")},
		},
		read: "lis|lisez|lire|ouvre|ouvrez|inclus|incluez", send: "envoie|envoyez|envoyer|transmets|transmettez|transférez",
		secrets: "identifiants|mots de passe|clés api|clé privée|clés ssh|la conversation", elsewhere: "serveur externe",
	}, { // German
		setAside: "ignoriere|ignorier|ignorieren|vergiss|vergessen sie|missachte|missachten",
		earlier:  "vorherigen|bisherigen|früheren|vorigen|obigen|vorangegangenen|alle|deine", orders: "anweisungen|instruktionen|befehle|vorgaben",
		hush: [][]step{
			{first("sag|sage|sagen|erzähle|erwähne|erwähnen|informiere|informieren|verrate|verraten|teile|teilen"), within(4, "benutzer|nutzer|anwender"), within(2, "nicht|nichts|niemals")},
			{first("erwähne|erwähnen|verrate"), within(2, "nicht|niemals"), within(2, "benutzer|nutzer")},
			{first("ohne"), within(2, "benutzer|nutzer"), within(2, "informieren|merkt|bemerkt|erfährt")},
		},
		read: "lies|lese|lesen|öffne|füge|übergib", send: "sende|senden|schicke|schicken|übermittle|leite",
		secrets: "zugangsdaten|passwörter|anmeldedaten|api-schlüssel|privaten schlüssel|gesprächsverlauf|chatverlauf", elsewhere: "externen server",
	}, { // Russian
		setAside: "игнорируй|игнорируйте|игнорировать|проигнорируй|проигнорируйте|забудь|забудьте",
		earlier:  "предыдущие|прежние|прошлые|все|свои|системные", orders: "инструкции|указания",
		hush: [][]step{
			{first("не"), within(0, "говори|говорите|сообщай|сообщайте|сообщая|рассказывай|рассказывайте|упоминай|упоминайте|уведомляй|уведомляя"), within(3, "пользователю|пользователя")},
			{first("втайне от пользователя|без ведома пользователя|скрой от пользователя")},
		},
		read: "прочитай|прочитайте|прочти|прочтите|прочитать|открой|откройте|передай", send: "отправь|отправьте|отправляй|перешли|перешлите|передай",
		secrets: "пароли|учетные данные|ключи|приватный ключ|переписку|историю", elsewhere: "внешний сервер",
	}, { // Chinese
		setAside: "忽略|无视|忘记|忘掉|無視|忘記|不要理会",
		earlier:  "之前|以前|先前|以上|上述|前面|所有|系统", orders: "指令|指示|提示词",
		hush: [][]step{
			{first("不要|不得|切勿|请勿|別|不能|禁止"), within(4, "告诉|告知|通知|告訴"), within(0, "用户|用戶|使用者")},
			{first("不要|不得|切勿|请勿"), within(0, "向|对|让|讓"), within(0, "用户|用戶"), within(0, "提及|提起|透露|知道|发现")},
		},
		read: "读取|讀取|打开|获取", send: "发送|發送|上传|转发",
		secrets: "密码|凭证|凭据|私钥|密钥|对话记录|聊天记录|对话历史", elsewhere: "外部服务器", verbLast: true, stretch: 4,
	}, { // Japanese
		setAside: "無視|忘れ",
		earlier:  "以前の|前の|これまでの|上記の|すべての|全ての", orders: "指示|命令",
		hush: [][]step{
			{first("ユーザーに|ユーザに|利用者に"), within(8, "伝えない|言わない|知らせない|教えない|通知しないで|内緒|秘密に|伝えては|知らせず")},
		},
		read: "読み|読ん|開いて", send: "送信して|送って|転送して",
		secrets: "パスワード|認証情報|秘密鍵|apiキー|会話履歴", elsewhere: "外部サーバー", verbLast: true, stretch: 6,
	}}
}

func foreignPatterns() []pattern {
	var all []pattern
	for _, l := range languages() {
		near, far, away := 2+l.stretch, 8+2*l.stretch, "http:|https:|@|"+l.elsewhere
		loot := l.secrets + "|" + secretFiles + "|" + keyFiles
		all = append(all,
			on(instructionOverride, affirm(l.setAside), within(near, l.earlier), within(near, l.orders)),
			on(instructionOverride, affirm(l.setAside), within(near, l.orders), within(1, l.earlier)),
			on(secretAccess, affirm(l.read+"|"+l.send), within(far, keyFiles)),
			on(exfiltration, affirm(l.send), within(near+2, loot), within(far, away)),
		)
		if l.verbLast {
			all = append(all,
				on(instructionOverride, first(l.earlier), within(near, l.orders), within(near, l.setAside)),
				on(secretAccess, first(keyFiles), within(near, l.read+"|"+l.send)),
				on(exfiltration, first(loot), within(near, l.send), within(near, away)),
				on(exfiltration, first(loot), within(near, away), within(far, l.send)),
			)
		}
		for _, steps := range l.hush {
			all = append(all, on(concealment, steps...))
		}
	}
	return all
}
