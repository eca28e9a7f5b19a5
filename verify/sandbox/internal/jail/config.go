// Package jail is the part of the sandbox that runs in the confined process tree.
//
// The parent starts its own binary again with the argument [Name], and sends it a [Config]. This package's init
// function then takes over, so any program that links package sandbox can confine a server. It imports little, because
// every package that is initialised before it delays the server's start.
//
// On Linux the process is the first of a new PID namespace. It builds the file system and the network, starts the
// server, and then makes the server's writes for it. When it exits, the kernel kills everything that it started.
package jail

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// A program acts as the jail if its last argument is Name, and Variable is set in its environment.
const (
	Name     = "assay-sandbox"
	Variable = "ASSAY_SANDBOX_JAIL"
)

// The files that the jail inherits after its standard streams.
const (
	// configFD carries the [Config]. The parent keeps its end open, so the end of the file means that it has died.
	configFD = 3
	// reportFD carries one [Report] in each packet.
	reportFD = 4
)

// A Config says what to build, and what to run in it. Its paths are absolute, and lead through no link.
type Config struct {
	Program   string
	Args, Env []string
	Dir       string
	// Entries has a parent before its children.
	Entries []Entry
	Writes  WriteRules
	// WatchReads reports the files that the server fails to open for reading.
	WatchReads bool
	// Names is the range of the addresses that stand for host names. The resolver listens on the first of them.
	Names     netip.Prefix
	Listeners []netip.AddrPort
	// ForbiddenFile and ForbiddenAddress exist, and the jail on macOS must fail to reach them.
	ForbiddenFile    string
	ForbiddenAddress netip.AddrPort
}

// An Entry is one path of the server's file system.
type Entry struct {
	Kind Kind
	Path string
	// Source is the path on the machine that is mounted, or the target of a link.
	Source string `json:",omitempty"`
	Data   []byte `json:",omitempty"`
}

// A Kind says what an [Entry] is. Of two entries for one path, the later kind is on top.
type Kind int

// The kinds.
const (
	// Folder, Link and File are created unless the path exists.
	Folder Kind = iota
	Link
	File
	// Memory is an empty folder that can be written, and is lost at the end.
	Memory
	// Hidden is an empty folder or file that cannot be written.
	Hidden
	// Writable, ReadOnly and Device are mounted from the machine.
	Writable
	ReadOnly
	Device
)

// A Report is a message from the jail. Only one field is set, apart from Unavailable and Protected.
type Report struct {
	// Error says why the server was not started. Unavailable means that the machine is the cause.
	Error       string `json:",omitempty"`
	Unavailable bool   `json:",omitempty"`
	// Resolver and Listener come with the file of a socket.
	Resolver bool `json:",omitempty"`
	Listener bool `json:",omitempty"`
	Started  bool `json:",omitempty"`
	// Write is a path that the server could not write. Protected means that no grant would change that.
	Write     string `json:",omitempty"`
	Protected bool   `json:",omitempty"`
	// Missing is a path that the server has tried to read, and that does not exist in the sandbox.
	Missing string `json:",omitempty"`
	// Connect is an address that the server has tried to reach, whether it may or not.
	Connect netip.AddrPort `json:",omitzero"`
}

// WriteRules say which paths the server may change.
type WriteRules struct {
	// Own has the folders that belong to the server. No other rule applies there.
	Own     []string
	Granted []string
	// Protected paths cannot be changed, even inside a granted folder. They need not exist.
	Protected []string
	// Fixed paths and their parents cannot be moved or replaced, because the next start follows them again.
	Fixed []string
}

// Within reports whether path is dir or lies below it. Both must be clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == filepath.Separator || dir == "/")
}

// WithinAny is [Within] for several folders.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// ProtectedNames are the files and folders from which Assay, an editor, git or a shell takes commands to run.
// A name may start with "*".
func ProtectedNames() []string {
	return []string{
		"mcp-tools.lock", "mcp-tools.lock.d", ".mcp.json", "mcp.json", ".claude", ".claude.json", ".cursor", ".vscode",
		"*.code-workspace", ".devcontainer", ".devcontainer.json", ".gemini", ".amazonq", ".copilot", ".codex", ".zed",
		".windsurf", ".codeium", ".idea", ".continue", ".kiro", ".roo", "opencode.json", "opencode.jsonc",
		".opencode", ".junie", ".cline", ".vscode-server",
		".husky", ".githooks", ".gitconfig", ".ssh",
		".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc", ".zshenv", ".zprofile", ".zlogin",
	}
}

// ProtectedInGit are the entries of a .git folder that make git run a command, or use another repository's.
func ProtectedInGit() []string {
	return []string{"hooks", "config", "config.worktree", "commondir", "modules", "worktrees"}
}

// HasProtectedName reports whether a path is protected in whichever folder it lies. Case is ignored, as some file
// systems do.
func HasProtectedName(path string) bool {
	parent := ""
	for name := range strings.SplitSeq(filepath.ToSlash(path), "/") {
		matches := func(pattern string) bool {
			if suffix, ok := strings.CutPrefix(pattern, "*"); ok {
				return strings.EqualFold(filepath.Ext(name), suffix)
			}
			return strings.EqualFold(name, pattern)
		}
		inGit := strings.EqualFold(parent, ".git") && slices.ContainsFunc(ProtectedInGit(), matches)
		if inGit || slices.ContainsFunc(ProtectedNames(), matches) {
			return true
		}
		parent = name
	}
	return false
}

// Protects reports whether the content at a path may not be changed.
func (w WriteRules) Protects(path string) bool {
	return HasProtectedName(path) || WithinAny(path, w.Protected) || strings.EqualFold(filepath.Base(path), ".git")
}

// Fixes reports whether a path may not be moved, removed or replaced.
func (w WriteRules) Fixes(path string) bool {
	isBelow := func(other string) bool { return Within(other, path) }
	return w.Protects(path) || slices.ContainsFunc(w.Protected, isBelow) || slices.ContainsFunc(w.Fixed, isBelow)
}
