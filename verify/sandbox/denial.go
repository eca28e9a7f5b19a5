package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/sandbox/internal/egress"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

const (
	// maxDenials bounds the denials of each kind that are reported for one process.
	maxDenials = 100
	// maxErrorBytes and maxErrorPaths bound the search for paths in one message.
	maxErrorBytes = 16 << 10
	maxErrorPaths = 20
)

// A Kind says what was denied.
type Kind string

// The kinds of denial.
const (
	Host       Kind = "host"
	Read       Kind = "read"
	Write      Kind = "write"
	Credential Kind = "credential"
	// NotConfined denies nothing. It says that [Spec.Optional] has let the command run unconfined.
	NotConfined Kind = "unconfined"
)

// A Denial is something that a confined command tried, and could not do. The command chose its target.
type Denial struct {
	Kind Kind
	// Target is a host, a path, or VARIABLE=HOST.
	Target string
	// Flag would grant it. If there is none, Reason says why.
	Flag, Reason string
}

// Summary says what was denied, without the flag.
func (d Denial) Summary() string {
	verbs := map[Kind]string{Host: "reach", Read: "read", Write: "write", Credential: "use the credential"}
	text := fmt.Sprintf("the server was not allowed to %s %+.200q", verbs[d.Kind], d.Target)
	switch {
	case d.Kind == NotConfined:
		return d.Reason + "; it runs unconfined, as your trust settings allow"
	case d.Reason != "":
		return text + ": " + d.Reason
	}
	return text
}

func (d Denial) String() string {
	if d.Flag == "" {
		return d.Summary()
	}
	return d.Summary() + "; to allow it, add " + diff.Visible(d.Flag)
}

// denials passes on each denial once.
type denials struct {
	report func(Denial)
	// mu guards seen. It is held during a report, so that reports come one at a time.
	mu   sync.Mutex
	seen map[Kind]map[Denial]bool
}

func (all *denials) add(d Denial) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.seen == nil {
		all.seen = map[Kind]map[Denial]bool{}
	}
	if all.seen[d.Kind] == nil {
		all.seen[d.Kind] = map[Denial]bool{}
	}
	if seen := all.seen[d.Kind]; all.report != nil && !seen[d] && len(seen) < maxDenials {
		seen[d] = true
		all.report(d)
	}
}

func (b *box) explainRefusal(r egress.Refusal) {
	d, flag := Denial{Kind: Host, Target: r.Host.String(), Reason: r.Reason}, "--host "
	if r.Variable != "" {
		d.Kind, d.Target, flag = Credential, r.Variable+"="+d.Target, "--secret "
	}
	if _, err := manifest.ParseHost(r.Host.String()); err != nil {
		d.Reason = "such an address cannot be granted"
	}
	if d.Reason == "" {
		d.Flag = flag + diff.ShellWord(d.Target)
	}
	b.denials.add(d)
}

// explainPath reports a path. The flag names the nearest folder that exists, unless that is too much to suggest.
func (b *box) explainPath(kind Kind, path string, protected bool) {
	d, folder := Denial{Kind: kind, Target: path}, path
	if info, err := os.Stat(path); kind == Write && (err != nil || !info.IsDir()) {
		folder = filepath.Dir(path)
	}
	for !exists(folder) {
		folder = filepath.Dir(folder)
	}
	home, _ := os.UserHomeDir()
	switch {
	case protected || jail.WithinAny(realPath(path), b.layout.hidden):
		d.Reason = "that path is protected"
	case jail.Within(home, folder) || b.layout.checkGrant(grant{path: folder}, nil) != nil:
		d.Reason = "it is outside the granted folders"
	default:
		d.Flag = "--" + string(kind) + " " + diff.ShellWord(folder)
	}
	b.denials.add(d)
}

var (
	failedAccess = lazy.Regexp(`(?i)ENOENT|EACCES|EPERM|no such file|not permitted|permission denied|` +
		`cannot (access|find|open)|does not exist|not found`)
	// namedPath matches a path in quotes, or an absolute one between spaces.
	namedPath = lazy.Regexp(`'([^'\n]+)'|"([^"'\n]+)"|(?:^|\s)(/[^\s:,'"\\]+)`)
)

// explainError reports the denied reads that a message names.
func (b *box) explainError(text string) {
	for line := range strings.Lines(text[:min(len(text), maxErrorBytes)]) {
		if !strings.ContainsAny(line, `/'"`) || !failedAccess().MatchString(line) {
			continue
		}
		for _, match := range namedPath().FindAllStringSubmatch(line, maxErrorPaths) {
			b.explainRead(absolute(b.dir, match[1]+match[2]+match[3]))
		}
	}
}

// explainRead reports a path if it exists on this machine, but not in the sandbox.
func (b *box) explainRead(path string) {
	if exists(path) && !jail.WithinAny(path, kernelFolders()) && !b.layout.shows(realPath(path)) {
		b.explainPath(Read, path, false)
	}
}
