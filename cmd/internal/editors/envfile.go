package editors

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// envFile returns the variables in the entry's envFile. Editors fill in no reference in their values.
// No error holds any of the file's text.
func (s *Server) envFile() (map[string]string, error) {
	spelled := s.entry.text("envFile")
	if spelled == "" {
		return nil, nil
	}
	data, err := s.readEnvFile(spelled)
	var values map[string]string
	if err == nil {
		values, err = parseEnvFile(data)
	}
	if err != nil {
		return nil, fmt.Errorf("its envFile %.200q cannot be checked: %w", spelled, withoutPath(err))
	}
	return values, nil
}

// readEnvFile reads the envFile at a path that is spelled as in the entry.
func (s *Server) readEnvFile(spelled string) ([]byte, error) {
	if s.Root == "" {
		path, missing := s.expand(spelled)
		if missing != "" {
			return nil, fmt.Errorf("%s has no value here", missing)
		}
		return readBytes(path)
	}
	// A file outside the repository, or behind a link that leads there, differs from one machine to the next.
	path, ok := s.fixedPath(spelled)
	top, _ := ProjectRoot(s.Root)
	name, err := filepath.Rel(top, path)
	if !ok || err != nil || !filepath.IsLocal(name) {
		return nil, errors.New("its path must be the same for every user, and lie in the repository")
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if _, err := root.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it does not exist; create it, or name the variables in the entry's env instead")
	} else if err != nil {
		return nil, err
	}
	return readBytes(path)
}

// unclearPath matches paths that editors and systems read in different ways: one with a reference, a home folder, or
// ".." after a name that could be a link.
var unclearPath = lazy.Regexp(`[$%]|^~|^\s|\s$|(^|/)(\.\.[^/]|\.[^./]|[^./])[^/]*/+(\./+)*\.\.(/|$)`)

// fixedPath returns the absolute path that a repository's entry means, if it is the same for every user and editor.
func (s *Server) fixedPath(spelled string) (string, bool) {
	path := filepath.ToSlash(spelled)
	if s.Editor == VSCode || s.Editor == Cursor {
		path = strings.NewReplacer("${/}", "/", "${pathSeparator}", "/").Replace(path)
		if rest, found := strings.CutPrefix(path, "${workspaceFolder}"); found && (rest == "" || rest[0] == '/') {
			path = "." + rest
		}
	}
	if unclearPath().MatchString(path) || strings.Contains(path, `\`) {
		return "", false
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), true
	}
	return filepath.Join(s.Root, path), true
}

var (
	envAssignment = lazy.Regexp(`^(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*(.*)$`)
	// envValue matches a value that is in quotes or has none, and a comment after it.
	envValue = lazy.Regexp(
		`^(?:("(?:[^"\\]|\\.)*"|'[^']*'|` + "`[^`]*`" + `)|([^"'` + "`" + `#][^#]*?)?)[ \t]*(?:#.*)?$`)
	// unusualCharacter matches what ends a line or a name for one parser, and not for another.
	unusualCharacter = lazy.Regexp(`[\x00-\x08\x0b-\x1f\x{85}\x{2028}\x{2029}]`)
)

// parseEnvFile accepts only lines that all editors read in the same way.
func parseEnvFile(data []byte) (map[string]string, error) {
	text := string(strictjson.Text(data))
	if !strings.HasSuffix(string(data), text) {
		return nil, errors.New("it is in UTF-16, which editors do not read; save it as UTF-8")
	}
	values := map[string]string{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if unusualCharacter().MatchString(line) {
			return nil, fmt.Errorf("line %d has a control character", i+1)
		}
		line = strings.Trim(line, " \t")
		if line == "" || line[0] == '#' {
			continue
		}
		assignment := envAssignment().FindStringSubmatch(line)
		if assignment == nil {
			return nil, fmt.Errorf("line %d is not NAME=value", i+1)
		}
		value := envValue().FindStringSubmatch(assignment[2])
		switch {
		case value == nil:
			return nil, fmt.Errorf("the value in line %d must end with its closing quote, on that line", i+1)
		case value[1] == "":
			values[assignment[1]] = value[2]
		case value[1][0] == '"':
			values[assignment[1]] = strings.NewReplacer(`\n`, "\n", `\r`, "\r").Replace(value[1][1 : len(value[1])-1])
		default:
			values[assignment[1]] = value[1][1 : len(value[1])-1]
		}
	}
	return values, nil
}
