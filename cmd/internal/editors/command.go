package editors

import (
	"errors"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/secret"
)

// A runner is a program that runs other code, which one of its arguments selects: a package, an image, a script or
// another program. That argument stays in the pin, because otherwise the pin would not fix what runs.
// The string fields are lists of words, separated by spaces.
type runner struct {
	// registry is set for npx, uvx, docker and programs that share their options. Package launch reads those
	// options. The lists below add only which of them select code, and what the related programs have besides.
	registry launch.Registry
	// subcommands may come before the code.
	subcommands string
	// codeFlags take code too, as npx --package does. No other code follows one of the finalFlags.
	codeFlags, finalFlags string
	// shellFlags take a shell's command line, and sourceFlags take a program's source text.
	shellFlags, sourceFlags string
	// valueFlags take any other value, and switches take none.
	valueFlags, switches string
}

// A flagKind says whether a flag takes the next word as its value.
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
		registry: launch.NPM, codeFlags: "-p --package", shellFlags: "-c --call",
		valueFlags: "--cwd --filter", switches: "-n --bun",
	}
	pythonPackages = runner{
		registry: launch.PyPI, codeFlags: "--from --spec -w --with --with-editable --package --directory --project",
		finalFlags: "-m --module --script", valueFlags: "--extra --group --pip-args",
		switches: "--frozen --locked --active --all-extras --all-groups --all-packages --dev --exact",
	}
	containers = runner{
		registry: launch.OCI, subcommands: "run exec container compose", codeFlags: "--entrypoint",
		switches: "-T -D --tls --tlsverify --debug --build --service-ports --remove-orphans --replace",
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

	// serverFlags has the short flags that may carry a server's credential, with their long names.
	serverFlags = map[string]string{"-p": "--password", "-k": "--key"}
)

func hasWord(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// runnerOf finds a program's runner. It ignores a version in the name, as in python3.12.
func runnerOf(program string) (runner, bool) {
	r, ok := runners[strings.TrimRight(launch.ProgramName(program), "0123456789.")]
	return r, ok
}

// kindOf says whether the word after a flag is that flag's value.
func (r runner) kindOf(flag string) flagKind {
	withValue := strings.Join([]string{r.codeFlags, r.finalFlags, r.shellFlags, r.sourceFlags, r.valueFlags}, " ")
	_, hasValue, known := launch.LookUpOption(r.registry, flag)
	switch {
	case hasWord(withValue, flag):
		return takesValue
	case flag == "--" || hasWord(r.switches, flag) || strings.HasPrefix(flag, "--no-") || known && !hasValue:
		return takesNothing
	case known || takesSecret(flag) || isSetting(flag):
		return takesValue
	case r.registry != "":
		return mayTakeValue
	}
	return takesNothing
}

// command rewrites a program and its arguments.
func (s *sanitizer) command(words []string) []string {
	var result []string
	for len(words) > 0 {
		// A shell and env take variables before the program.
		if name, _, assigned := strings.Cut(words[0], "="); assigned && validVariable().MatchString(name) {
			result, words = append(result, s.value("-e", words[0])), words[1:]
			continue
		}
		start := s.programAndCode(words)
		result, words = append(result, start...), words[len(start):]
		arguments := s.arguments(words)
		result, words = append(result, arguments...), words[len(arguments):]
	}
	return result
}

// programAndCode rewrites the first words of a command: the program and, if that is a runner, its options and the code
// that it runs.
func (s *sanitizer) programAndCode(words []string) []string {
	result := []string{s.code(words[0])}
	r, isRunner := runnerOf(words[0])
	for isRunner && len(result) < len(words) {
		word := words[len(result)]
		flag, value, assigned := strings.Cut(word, "=")
		isOption := strings.HasPrefix(word, "-") || hasWord(r.shellFlags, word)
		switch {
		case hasWord(r.subcommands, word):
			result = append(result, word)
		case !isOption && assigned && validVariable().MatchString(flag) && r == wrapper:
			result = append(result, s.value("-e", word))
		case !isOption:
			result = append(result, s.code(word))
			r, isRunner = runnerOf(word)
		case assigned && isFlag(flag):
			result = append(result, s.keep(flag)+"="+s.option(r, flag, value))
			isRunner = !r.endsWith(flag)
		case assigned || len(result)+1 == len(words) || r.kindOf(word) == takesNothing:
			result = append(result, s.argument("", word))
		case r.kindOf(word) == mayTakeValue:
			if !strings.HasPrefix(words[len(result)+1], "-") {
				s.err = errUnclearCode
			}
			result = append(result, s.argument("", word))
		case !isFlag(word) && !hasWord(r.shellFlags, word) && (r.registry != launch.OCI || word[1] == '-'):
			// The word may hold a value itself. Docker's short options, such as -ie, are known not to.
			result = append(result, s.argument("", word))
		default:
			next := words[len(result)+1]
			result = append(result, s.keep(word), s.option(r, word, next))
			// cmd /c takes its command line as several words.
			isRunner = !r.endsWith(word)
			if hasWord(r.shellFlags, word) {
				r, isRunner = runnerOf(next)
			}
		}
	}
	return result
}

// endsWith reports whether the value of a flag is the last code that the runner takes.
func (r runner) endsWith(flag string) bool {
	return hasWord(r.finalFlags, flag) || hasWord(r.shellFlags, flag) || hasWord(r.sourceFlags, flag)
}

// option rewrites the value of one of a runner's own flags.
func (s *sanitizer) option(r runner, flag, value string) string {
	switch {
	case hasWord(r.codeFlags, flag) || hasWord(r.finalFlags, flag):
		return s.code(value)
	case hasWord(r.shellFlags, flag):
		return s.commandLine(value)
	case hasWord(r.sourceFlags, flag):
		return s.source(value)
	case r == containers:
		flag, _, _ = launch.LookUpOption(r.registry, flag)
	}
	// Unlike a server's flags, a runner's are known: they take the name of a network, a volume or a platform.
	takesName := r.registry != "" && isSetting(flag) && !takesSecret(flag)
	if takesName && all(splitAt(value, ":"), isPlainPath) && !s.vars.holdsSecret(value) {
		return s.keep(value)
	}
	return s.value(flag, value)
}

// arguments rewrites words until it meets the next runner, such as npx in "op run -- npx server".
func (s *sanitizer) arguments(words []string) (result []string) {
	flag := ""
	for _, word := range words {
		if _, isRunner := runnerOf(word); isRunner && (flag == "" || flag == "--") && isPlainPath(word) {
			break
		}
		if long, ok := serverFlags[flag]; ok && !isFlag(word) && !isHarmless("", word) {
			flag = long
		}
		result = append(result, s.argument(flag, word))
		flag = ""
		if isFlag(word) {
			flag = word
		}
	}
	return result
}

var (
	// codeName matches a path, a package with its version, or an image with its tag or digest.
	codeName     = lazy.Regexp(`^(` + markClass + `|[\pL\pM\pN_@~./\\:=<>^+\[\](),*!#$%"' -])+$|^[{}]$`)
	bareLogin    = lazy.Regexp(`^[^/@]+:[^@]+@[^@]+$`)
	packageAlias = lazy.Regexp(`^(npm|jsr|github):`)
	urlInCode    = lazy.Regexp(`(?s)^([\w@/.\[\],-]+ ?@ ?)?([a-z][a-z0-9+.:-]*://.*)$`)

	errUnclearCode = errors.New("an option comes before its package, and may or may not take a value; " +
		"write it as --option=value, or put it before another option")
	errSecretInCode = errors.New("the program, package or script that it runs seems to hold a secret, " +
		"and a pin must name that in full; move the secret to a variable in the entry's env")
)

// code rewrites a word that selects code. Only the login and the query of a URL in it can be hidden.
func (s *sanitizer) code(word string) string {
	if parts := urlInCode().FindStringSubmatch(word); parts != nil {
		return parts[1] + s.url(parts[2], true)
	}
	if s.isLocalFile(word) {
		return s.keep(word)
	}
	// Some editors take a whole command line for the program.
	if strings.Contains(word, " ") && !isHarmless("", word) && len(shellToken().FindAllString(word, 2)) > 1 {
		return s.commandLine(word)
	}
	name := packageAlias().ReplaceAllString(commitID().ReplaceAllString(word, ""), "")
	isLogin := bareLogin().MatchString(name) && !pathStart().MatchString(name)
	if !codeName().MatchString(word) || isLogin || s.vars.holdsDistinctiveSecret(word) {
		s.err = errSecretInCode
	}
	return s.keep(word)
}

var (
	// shellToken matches a word with its quotes, a run of operators, or a quote that is never closed.
	shellToken    = lazy.Regexp(`(?s)(?:[^\s'"\\;&|<>()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|[<>]+&?|[;&|()\n]+|['"\\].*`)
	quotedWord    = lazy.Regexp(`(?s)^(?:'[^']*'|"[^"]*")$`)
	stringLiteral = lazy.Regexp(`(?s)(?:(\w+)["'\]]* *[=:] *)?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`)")
	importBefore  = lazy.Regexp(`\b(require|import|from|run_module|run_path)[ (]*$`)
)

// commandLine rewrites the text that a shell is given, one command at a time.
func (s *sanitizer) commandLine(line string) string {
	// The lines of a here-document would be mistaken for commands.
	if _, after, found := strings.Cut(line, "<<"); found && strings.Contains(after, "\n") {
		s.err = errSecretInCode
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
		for i, word := range s.shellCommand(words) {
			result.WriteString(line[end:spans[i][0]] + word)
			end = spans[i][1]
		}
		spans = spans[min(count+1, len(spans)):]
	}
	return result.String() + line[end:]
}

// shellCommand rewrites the words of one command, and leaves their quotes and redirections in place.
func (s *sanitizer) shellCommand(words []string) []string {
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
	for i, word := range s.command(unquoted) {
		at := places[i]
		if quotedWord().MatchString(words[at]) {
			word = words[at][:1] + word + words[at][:1]
		}
		result[at] = word
	}
	return result
}

// source rewrites a program's text, as given to node -e. The code is kept, and its strings are treated as values.
func (s *sanitizer) source(text string) string {
	var result strings.Builder
	end := 0
	keepUntil := func(at int) {
		if code := text[end:at]; s.vars.holdsDistinctiveSecret(code) || secret.LooksRandom(code) {
			s.err = errSecretInCode
		}
		result.WriteString(s.keep(text[end:at]))
	}
	for _, match := range stringLiteral().FindAllStringSubmatchIndex(text, -1) {
		name, start, stop := text[max(match[2], 0):max(match[3], 0)], match[4]+1, match[5]-1
		keepUntil(start)
		if importBefore().MatchString(text[end : start-1]) {
			result.WriteString(s.code(text[start:stop]))
		} else {
			result.WriteString(s.argument(name, text[start:stop]))
		}
		end = stop
	}
	keepUntil(len(text))
	return result.String()
}
