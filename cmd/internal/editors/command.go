package editors

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/secret"
)

// A runner is a program that runs other code, which one of its arguments selects: a package, an image,
// a script or another program. That argument stays in the pin, or the pin would not fix what runs.
// Each field is a list with spaces between its words.
type runner struct {
	// subcommands may come before the code.
	subcommands string
	// codeFlags take code too, as npx --package does. After one of finalFlags no other code follows.
	codeFlags, finalFlags string
	// shellFlags take a shell's command line, and sourceFlags take a program's text.
	shellFlags, sourceFlags string
	// valueFlags take another value, and switches take none.
	valueFlags, switches string
	// otherFlags says what to make of a flag that is in none of the lists.
	otherFlags flagKind
}

type flagKind int

const (
	takesNothing flagKind = iota
	takesValue
	// mayTakeValue leaves open whether the next word is the flag's value or the code.
	mayTakeValue
)

func (r runner) with(subcommands string) runner {
	r.subcommands = subcommands
	return r
}

var (
	nodePackages = runner{
		codeFlags: "-p --package", shellFlags: "-c --call",
		valueFlags: "--registry --userconfig --loglevel --node-options --prefix -w -C --cwd --filter",
		switches: "-y --yes -n --no -q --quiet -s --silent --offline --prefer-offline --prefer-online --bun " +
			"--ignore-existing --ignore-scripts --legacy-peer-deps --force -f --verbose",
		otherFlags: mayTakeValue,
	}
	pythonPackages = runner{
		codeFlags:  "--from --spec -w --with --with-editable --package --directory --project",
		finalFlags: "-m --module --script",
		valueFlags: "-p --index-url -i --extra-index-url -f --find-links --index-strategy --extra --group --color " +
			"--prerelease --with-requirements -c --constraints --overrides --exclude-newer --pip-args --resolution " +
			"--refresh-package --reinstall-package -P --upgrade-package --python-preference -C",
		switches: "-q -qq --quiet -v --verbose -n -U --upgrade --refresh --reinstall --isolated --offline --frozen " +
			"--locked --active --native-tls --system-certs --managed-python --all-extras --all-groups --all-packages " +
			"--dev --exact --compile-bytecode --preview",
		otherFlags: mayTakeValue,
	}
	containers = runner{
		subcommands: "run exec container compose", codeFlags: "--entrypoint",
		switches: "-i -t -d -q -P -T -D -it -ti --interactive --tty --detach --rm --init --read-only --privileged " +
			"--quiet --publish-all --no-healthcheck --oom-kill-disable --sig-proxy --use-api-socket --tls " +
			"--tlsverify --debug --disable-content-trust --no-deps --build --service-ports --remove-orphans --replace",
		otherFlags: takesValue,
	}
	javaScript = runner{
		codeFlags: "-r --require --import --loader", sourceFlags: "-e --eval -p --print",
		valueFlags: "-C --conditions --cwd",
	}
	shell   = runner{shellFlags: "-c -lc -ic -ec -lic -ilc -euc -Command", valueFlags: "-o -ExecutionPolicy"}
	wrapper = runner{valueFlags: "-u -d -C --distribution --user"}

	runners = map[string]runner{
		"npx": nodePackages, "bunx": nodePackages, "pnpx": nodePackages,
		"npm": nodePackages.with("exec x run"), "pnpm": nodePackages.with("dlx exec run"),
		"yarn": nodePackages.with("dlx exec run"),
		"uvx":  pythonPackages, "uv": pythonPackages.with("tool run"),
		"pipx": pythonPackages.with("run"), "poetry": pythonPackages.with("run"),
		"docker": containers, "podman": containers, "nerdctl": containers,
		"node": javaScript, "tsx": javaScript, "ts-node": javaScript,
		"bun": javaScript.with("run x"), "deno": javaScript.with("run"),
		"sh": shell, "bash": shell, "zsh": shell, "dash": shell, "pwsh": shell, "powershell": shell,
		"env": wrapper, "exec": wrapper, "sudo": wrapper, "nohup": wrapper, "wsl": wrapper,
		"cmd":    {subcommands: "/d /s", shellFlags: "/c /C"},
		"python": {finalFlags: "-m", sourceFlags: "-c", valueFlags: "-W -X"},
		"py":     {finalFlags: "-m", sourceFlags: "-c", valueFlags: "-W -X"},
		"ruby":   {sourceFlags: "-e"}, "perl": {sourceFlags: "-e"}, "php": {sourceFlags: "-r"},
		"java":   {codeFlags: "-cp -classpath", finalFlags: "-jar"},
		"dotnet": {subcommands: "run exec tool", finalFlags: "--project"},
		"dnx":    {}, "fastmcp": {subcommands: "run"}, "go": {subcommands: "run tool"},
	}

	// containerFlags and serverFlags spell out short flags, whose meaning depends on the program.
	containerFlags = map[string]string{"-v": "--volume", "-w": "--workdir", "-p": "--publish", "-m": "--memory"}
	serverFlags    = map[string]string{"-p": "--password", "-k": "--key"}
)

func has(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// runnerOf also knows a runner with a version in its name, such as python3.12.
func runnerOf(program string) (runner, bool) {
	r, ok := runners[strings.TrimRight(programName(program), "0123456789.")]
	return r, ok
}

func (r runner) kindOf(flag string) flagKind {
	withValue := strings.Join([]string{r.codeFlags, r.finalFlags, r.shellFlags, r.sourceFlags, r.valueFlags}, " ")
	switch {
	case has(withValue, flag):
		return takesValue
	case flag == "--" || has(r.switches, flag) || strings.HasPrefix(flag, "--no-"):
		return takesNothing
	case takesSecret(flag) || isSetting(flag):
		return takesValue
	}
	return r.otherFlags
}

// command translates a program and its arguments.
func (t *translation) command(words []string) []string {
	var result []string
	for len(words) > 0 {
		// A shell and env take variables before the program.
		if name, _, assigned := strings.Cut(words[0], "="); assigned && patterns().name.MatchString(name) {
			result, words = append(result, t.value("-e", words[0])), words[1:]
			continue
		}
		start := t.programAndCode(words)
		result, words = append(result, start...), words[len(start):]
		arguments := t.arguments(words)
		result, words = append(result, arguments...), words[len(arguments):]
	}
	return result
}

// programAndCode translates the first words of a command: the program and, if that is a runner,
// its options up to the code that it runs.
func (t *translation) programAndCode(words []string) []string {
	result := []string{t.code(words[0])}
	r, isRunner := runnerOf(words[0])
	for isRunner && len(result) < len(words) {
		word := words[len(result)]
		flag, value, assigned := strings.Cut(word, "=")
		isOption := strings.HasPrefix(word, "-") || has(r.shellFlags, word)
		switch {
		case has(r.subcommands, word):
			result = append(result, word)
		case !isOption && assigned && patterns().name.MatchString(flag) && r == wrapper:
			result = append(result, t.value("-e", word))
		case !isOption:
			result = append(result, t.code(word))
			r, isRunner = runnerOf(word)
		case assigned && isFlag(flag):
			result = append(result, t.keep(flag)+"="+t.option(r, flag, value))
			isRunner = !r.endsWith(flag)
		case assigned || len(result)+1 == len(words) || r.kindOf(word) == takesNothing:
			result = append(result, t.argument("", word))
		case r.kindOf(word) == mayTakeValue:
			if !strings.HasPrefix(words[len(result)+1], "-") {
				t.err = errUnclearCode
			}
			result = append(result, t.argument("", word))
		case !isFlag(word) && !has(r.shellFlags, word):
			// The value is attached, as in -v/a:/b.
			result = append(result, t.argument("", word))
		default:
			next := words[len(result)+1]
			result = append(result, t.keep(word), t.option(r, word, next))
			// cmd /c takes its command line as several words.
			if isRunner = !r.endsWith(word); has(r.shellFlags, word) {
				r, isRunner = runnerOf(next)
			}
		}
	}
	return result
}

// endsWith reports whether the value of a flag is the last code that the runner takes.
func (r runner) endsWith(flag string) bool {
	return has(r.finalFlags, flag) || has(r.shellFlags, flag) || has(r.sourceFlags, flag)
}

// option translates the value of one of a runner's own flags.
func (t *translation) option(r runner, flag, value string) string {
	switch {
	case has(r.codeFlags, flag) || has(r.finalFlags, flag):
		return t.code(value)
	case has(r.shellFlags, flag):
		return t.commandLine(value)
	case has(r.sourceFlags, flag):
		return t.source(value)
	case r == containers:
		flag = cmp.Or(containerFlags[flag], flag)
	}
	return t.value(flag, value)
}

// arguments translates words up to the next runner, as in "op run -- npx server".
func (t *translation) arguments(words []string) (result []string) {
	flag := ""
	for _, word := range words {
		if _, isRunner := runnerOf(word); isRunner && (flag == "" || flag == "--") && isPlainPath(word) {
			break
		}
		if long, ok := serverFlags[flag]; ok && !isFlag(word) && !isHarmless("", word) {
			flag = long
		}
		result = append(result, t.argument(flag, word))
		if flag = ""; isFlag(word) {
			flag = word
		}
	}
	return result
}

var (
	// codeName matches a path, a package with its version, or an image with its tag or digest.
	codeName     = lazy(`^(` + markClass + `|[\pL\pM\pN_@~./\\:=<>^+\[\](),*!#$%"' -])+$|^[{}]$`)
	bareLogin    = lazy(`^[^/@]+:[^@]+@[^@]+$`)
	packageAlias = lazy(`^(npm|jsr|github):`)
	urlInCode    = lazy(`(?s)^([\w@/.\[\],-]+ ?@ ?)?([a-z][a-z0-9+.:-]*://.*)$`)

	errUnclearCode = errors.New("an option comes before its package, and may or may not take a value; " +
		"write it as --option=value, or put it before another option")
	errSecretInCode = errors.New("the program, package or script that it runs seems to hold a secret, " +
		"and a pin must name that in full; move the secret to a variable in the entry's env")
)

// code translates a word that selects code. Only the login and the query of a URL in it can be hidden.
func (t *translation) code(word string) string {
	if parts := urlInCode().FindStringSubmatch(word); parts != nil {
		return parts[1] + t.url(parts[2], true)
	}
	if t.isLocalFile(word) {
		return t.keep(word)
	}
	// Some editors take a whole command line for the program.
	if strings.Contains(word, " ") && !isHarmless("", word) && len(shellToken().FindAllString(word, 2)) > 1 {
		return t.commandLine(word)
	}
	name := packageAlias().ReplaceAllString(commitID().ReplaceAllString(word, ""), "")
	isLogin := bareLogin().MatchString(name) && !pathStart().MatchString(name)
	if !codeName().MatchString(word) || isLogin || t.showsSecret(word) {
		t.err = errSecretInCode
	}
	return t.keep(word)
}

var (
	// shellToken matches a word with its quotes, a run of operators, or a quote that is never closed.
	shellToken    = lazy(`(?s)(?:[^\s'"\\;&|<>()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|[<>]+&?|[;&|()\n]+|['"\\].*`)
	quotedWord    = lazy(`(?s)^(?:'[^']*'|"[^"]*")$`)
	stringLiteral = lazy(`(?s)(?:(\w+)["'\]]* *[=:] *)?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`)")
	importBefore  = lazy(`\b(require|import|from|run_module|run_path)[ (]*$`)
)

// commandLine translates the text that a shell is given, one command at a time.
func (t *translation) commandLine(line string) string {
	// The lines of a here-document would pass for commands.
	if _, after, found := strings.Cut(line, "<<"); found && strings.Contains(after, "\n") {
		t.err = errSecretInCode
	}
	spans := shellToken().FindAllStringIndex(line, -1)
	isOperator := func(span []int) bool { return strings.ContainsRune(";&|()\n", rune(line[span[0]])) }
	var result strings.Builder
	end := 0
	for len(spans) > 0 {
		count := slices.IndexFunc(spans, isOperator)
		if count < 0 {
			count = len(spans)
		}
		var words []string
		for _, span := range spans[:count] {
			words = append(words, line[span[0]:span[1]])
		}
		for i, word := range t.shellCommand(words) {
			result.WriteString(line[end:spans[i][0]] + word)
			end = spans[i][1]
		}
		spans = spans[min(count+1, len(spans)):]
	}
	return result.String() + line[end:]
}

// shellCommand translates the words of one command, and leaves their quotes and redirections in place.
func (t *translation) shellCommand(words []string) []string {
	var places []int
	var unquoted []string
	for i, word := range words {
		if strings.Trim(word, "<>&") == "" {
			continue
		}
		if quotedWord().MatchString(word) {
			word = word[1 : len(word)-1]
		}
		places, unquoted = append(places, i), append(unquoted, word)
	}
	result := slices.Clone(words)
	for i, word := range t.command(unquoted) {
		at := places[i]
		if quotedWord().MatchString(words[at]) {
			word = words[at][:1] + word + words[at][:1]
		}
		result[at] = word
	}
	return result
}

// source translates a program's text, as given to node -e. The code stays, and its strings are values.
func (t *translation) source(text string) string {
	var result strings.Builder
	end := 0
	keepUntil := func(at int) {
		if code := text[end:at]; t.showsSecret(code) || secret.LooksRandom(code) {
			t.err = errSecretInCode
		}
		result.WriteString(t.keep(text[end:at]))
	}
	for _, match := range stringLiteral().FindAllStringSubmatchIndex(text, -1) {
		name, start, stop := text[max(match[2], 0):max(match[3], 0)], match[4]+1, match[5]-1
		keepUntil(start)
		if importBefore().MatchString(text[end : start-1]) {
			result.WriteString(t.code(text[start:stop]))
		} else {
			result.WriteString(t.argument(name, text[start:stop]))
		}
		end = stop
	}
	keepUntil(len(text))
	return result.String()
}
