package policy

import (
	"errors"
	"net/mail"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/verify/outbound"
)

// This file has the functions that a condition can call. They only read text, and never look up a name in DNS.

var errAmbiguous = errors.New("programs would disagree about this address")

// host returns the host in an address, or "" if the text has none. More than one host is an error.
func host(text string) (string, error) {
	found, err := findHosts(text)
	switch {
	case err != nil || len(found) == 0:
		return "", err
	case len(found) > 1:
		return "", errors.New("this address has more than one host")
	}
	return found[0], nil
}

// isPrivate reports whether the spelling of any host in an address shows that it is not on the public internet.
func isPrivate(text string) (bool, error) {
	found, err := findHosts(text)
	return slices.ContainsFunc(found, outbound.IsPrivateHost), err
}

// domain returns the domain of one mail address, or "" for text without an "@". Several addresses are an error.
func domain(text string) (string, error) {
	if !strings.Contains(text, "@") {
		return "", nil
	}
	a, err := mail.ParseAddress(strings.TrimPrefix(text, "mailto:"))
	if err != nil || strings.Count(a.Address, "@") != 1 || strings.Count(text, "@") != 1 {
		return "", errors.New("this is not exactly one mail address")
	}
	name, ok := outbound.NormalHost(a.Address[strings.Index(a.Address, "@")+1:])
	if !ok {
		return "", errAmbiguous
	}
	return name, nil
}

type addressSyntax struct {
	// wrapped matches a URL that follows other schemes, such as jdbc:mysql://db or git::https://git.example.
	wrapped *regexp.Regexp
	// settings matches the start of a connection string. hostSetting matches each of its settings that names hosts.
	settings, hostSetting *regexp.Regexp
	// afterProtocol matches the host in tcp:db.example:5432, and inParentheses the one in user@tcp(db.example:3306).
	afterProtocol, inParentheses *regexp.Regexp
}

var syntax = sync.OnceValue(func() addressSyntax {
	const hostKeys = `host|hostaddr|hostname|server|servername|data source|address|addr`
	return addressSyntax{
		wrapped:       regexp.MustCompile(`(?i)^(?:[a-z][a-z0-9+-]*::?)+([a-z][a-z0-9+.-]*://)`),
		settings:      regexp.MustCompile(`(?i)^\(?[a-z][a-z _]*=`),
		hostSetting:   regexp.MustCompile(`(?i)(?:^|[\s;?&(])(?:` + hostKeys + `)\s*=\s*['"]?([^\s;&)'"]+)`),
		afterProtocol: regexp.MustCompile(`(?i)^[a-z][a-z0-9+-]*:(\[[^\]]*\]|[^:;\\]*)`),
		inParentheses: regexp.MustCompile(`(?:^|@)tcp[46]?\((\[[^\]]*\]|[^:)]*)`),
	}
})

// findHosts returns each host that a program could take from an address, in the form of [outbound.NormalHost].
// It fails on a URL that a browser and another parser would read differently.
func findHosts(text string) ([]string, error) {
	text = trimControls(text)
	var found hostList
	if _, err := netip.ParseAddr(text); err == nil {
		found.add(text)
		return found, nil
	}
	jdbc := strings.HasPrefix(strings.ToLower(text), "jdbc:")
	if match := syntax().wrapped.FindStringSubmatchIndex(text); match != nil && !hasWebScheme(text) {
		text = text[match[2]:]
	}
	scheme, rest, isURL := strings.Cut(text, "://")
	isURL = isURL && !strings.ContainsAny(scheme, " \t\r\n/?#@:=")
	var err error
	switch {
	case hasWebScheme(text) && !isURL:
		err = errAmbiguous
	case hasWebScheme(text):
		err = found.addAuthority(before(rest, "/?#"))
	case isURL && jdbc:
		found.addSettings(rest)
		err = found.addURL(scheme, before(rest, ";"))
	case isURL:
		found.addSettings(rest)
		err = found.addURL(scheme, rest)
	case jdbc:
		// Oracle's form is jdbc:oracle:thin:user/password@host:port:name.
		found.addSettings(text)
		found.addWithoutScheme(text[strings.LastIndex(text, "@")+1:])
	default:
		if syntax().settings.MatchString(text) {
			found.addSettings(text)
		}
		found.addWithoutScheme(text)
		found.dropNumbers(text)
	}
	slices.Sort(found)
	return slices.Compact(found), err
}

// hasWebScheme reads the scheme as a browser does, which drops tabs and line breaks anywhere.
func hasWebScheme(text string) bool {
	scheme, _, ok := strings.Cut(text, ":")
	return ok && isWeb(strings.ToLower(dropLineBreaks(scheme)))
}

// before returns text up to the first of the given characters.
func before(text, characters string) string {
	if i := strings.IndexAny(text, characters); i >= 0 {
		return text[:i]
	}
	return text
}

type hostList []string

// add appends text if it is a valid host, and reports whether it did.
func (l *hostList) add(text string) bool {
	name, ok := outbound.NormalHost(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if ok {
		*l = append(*l, name)
	}
	return ok
}

// addIfUnambiguous is like add, but skips text that could also be an ordinary word or number.
func (l *hostList) addIfUnambiguous(text string) {
	_, err := netip.ParseAddr(strings.Trim(text, "[]"))
	isName := strings.Contains(text, ".") && strings.Trim(text, "0123456789.") != ""
	if err == nil || isName || outbound.IsLoopback(text) {
		l.add(text)
	}
}

// dropNumbers removes the addresses that were read from an ordinary number in text, such as 42 or 0.5. They lie in
// 0.0.0.0/8, where only 0.0.0.0 leads to a host.
func (l *hostList) dropNumbers(text string) {
	*l = slices.DeleteFunc(*l, func(host string) bool {
		address, err := netip.ParseAddr(host)
		isUnused := err == nil && address.Is4() && address.As4()[0] == 0 && !address.IsUnspecified()
		return isUnused && !strings.HasPrefix(text, host)
	})
}

// addAuthority reads [user@]host[:port].
func (l *hostList) addAuthority(authority string) error {
	u, err := url.Parse("//" + authority)
	if err != nil || !l.add(u.Hostname()) {
		return errAmbiguous
	}
	return nil
}

// addURL reads what follows "://" in a URL that is not a web URL. A database URL may list several hosts.
func (l *hostList) addURL(scheme, rest string) error {
	authority := before(rest, "/?#")
	if authority == "" {
		// These have the host in the path: file:////host/share, and gRPC's dns:///host:port.
		if strings.EqualFold(scheme, "file") && startsWithTwoSlashes(rest) || strings.EqualFold(scheme, "dns") {
			l.addWithoutScheme(strings.TrimLeft(rest, `/\`))
		}
		return nil
	}
	at := strings.LastIndex(authority, "@") + 1
	for one := range strings.SplitSeq(authority[at:], ",") {
		if err := l.addAuthority(authority[:at] + one); err != nil {
			return err
		}
		at = 0
	}
	return nil
}

// addSettings reads the hosts of a connection string, such as "host=db port=5432" or "Server=tcp:db,1433;".
func (l *hostList) addSettings(text string) {
	for _, match := range syntax().hostSetting.FindAllStringSubmatch(text, -1) {
		for i, one := range strings.Split(strings.TrimPrefix(unescape(match[1]), "tcp:"), ",") {
			isPort := i > 0 && strings.Trim(one, "0123456789") == ""
			if !isPort && !l.add(one) {
				l.addWithoutScheme(one)
			}
		}
	}
}

func startsWithTwoSlashes(text string) bool { return len(text)-len(strings.TrimLeft(text, `/\`)) >= 2 }

// addWithoutScheme adds the hosts that any known syntax finds in text. Ordinary text adds none.
func (l *hostList) addWithoutScheme(text string) {
	if startsWithTwoSlashes(text) {
		// This is a URL without its scheme, or a Windows share: \\host\share, \\host@SSL\share or \\?\UNC\host\share.
		share := text[0] == '\\'
		text = strings.TrimPrefix(strings.TrimLeft(text, `/\`), `?\UNC\`)
		if share {
			l.add(before(text, `/\@`))
		}
	}
	text = before(text, "/?#")
	_ = l.addAuthority(text)
	if start := before(text, `\`); start != text {
		l.addIfUnambiguous(start)
	}
	for one := range strings.SplitSeq(text, ",") {
		l.addRemotePath(one)
		if at := strings.LastIndex(one, "@"); at >= 0 {
			l.addIfUnambiguous(before(one[at+1:], ":;"))
		}
		for _, form := range []*regexp.Regexp{syntax().afterProtocol, syntax().inParentheses} {
			if match := form.FindStringSubmatch(one); match != nil {
				l.addIfUnambiguous(match[1])
			}
		}
	}
}

// addRemotePath reads [user@]host[:path], as git, scp and rsync do.
func (l *hostList) addRemotePath(text string) {
	// Git also takes [user@host:port]:path.
	if inside, ok := strings.CutPrefix(before(text, "]"), "["); ok && strings.Contains(inside, "@") {
		text = inside
	}
	start := before(text, ":[")
	at := strings.LastIndex(start, "@") + 1
	name, path := start[at:], text[len(start):]
	if name == "" && strings.HasPrefix(path, "[") {
		l.addIfUnambiguous(before(path[1:], "]"))
		return
	}
	normal, _ := outbound.NormalHost(name)
	_, err := netip.ParseAddr(normal)
	// A number before a path is an address, as in 127.1:repo, unless it reads as a time or a numbered line.
	isNumeric := err == nil && len(path) > 1 && !strings.ContainsAny(path[1:2], " 0123456789")
	if path != "" && (at > 0 || isNumeric) {
		l.add(name)
	} else {
		l.addIfUnambiguous(name)
	}
}
