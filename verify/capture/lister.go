package capture

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/secret"
)

const (
	defaultTimeout      = 30 * time.Second
	defaultPages        = 1000
	defaultMessageBytes = 32 << 20
)

// The newest revision of each era.
const (
	legacyVersion = "2025-11-25"
	modernVersion = "2026-07-28"
)

var versions = []string{"2024-11-05", "2025-03-26", "2025-06-18", legacyVersion, modernVersion}

// A lister holds what the connections of one call share.
type lister struct {
	target  Target
	options Options
	secrets secret.Set
	// fragile is set once the server has exited on a method that it does not know.
	fragile bool
	// outcomes needs no lock, since one connection lists at a time.
	outcomes listOutcomes

	logWarning sync.Once
	warning    sync.Mutex
}

// Check reports whether the options make sense, before any server is started.
func (o Options) Check() error {
	if o.Protocol != "" && !slices.Contains(versions, o.Protocol) {
		return fmt.Errorf("unknown protocol revision %.40q: want one of %s", o.Protocol, strings.Join(versions, ", "))
	}
	for _, name := range o.Capabilities {
		if clientCapabilities[name] == nil {
			return fmt.Errorf("unknown client capability %.40q: want roots, sampling or elicitation", name)
		}
	}
	if o.Timeout < 0 || o.MaxPages < 0 || o.MaxMessageBytes < 0 {
		return errors.New("timeout, max-pages and max-message-bytes cannot be negative")
	}
	return nil
}

func newLister(t Target, o Options) (*lister, error) {
	if (len(t.Command) == 0) == (t.URL == "") {
		return nil, errors.New("give either a command or a URL")
	}
	if err := o.Check(); err != nil {
		return nil, err
	}
	if o.Dynamic == nil {
		o.Dynamic = t.Defaults.Dynamic
	}
	o.Expected = slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.Expected, t.Defaults.Expected))))
	o.Logins = cmp.Or(o.Logins, t.Defaults.Logins)
	o.Timeout = cmp.Or(o.Timeout, t.Defaults.Timeout, defaultTimeout)
	o.MaxPages = cmp.Or(o.MaxPages, defaultPages)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, defaultMessageBytes)
	o.Limits = cmp.Or(o.Limits, t.Defaults.Limits).WithDefaults()
	return &lister{target: t, options: o, secrets: hideSecrets(t)}, nil
}

// grace is how long a server that is known to be up may take before its silence counts as an answer.
func (l *lister) grace() time.Duration {
	wait := time.Second
	if l.target.URL != "" {
		wait = 3 * time.Second
	}
	return min(wait, l.options.Timeout/8)
}

func (l *lister) prefix() string {
	if l.target.Label == "" {
		return ""
	}
	return l.target.Label + ": "
}

func (l *lister) warn(text string) {
	if l.options.Warn != nil {
		l.warning.Lock()
		defer l.warning.Unlock()
		l.options.Warn(l.prefix() + text)
	}
}

func (l *lister) warnOfLog(line []byte) {
	l.logWarning.Do(func() {
		l.warn(fmt.Sprintf("skipped text on stdout that is not JSON-RPC (%s); it breaks some clients, so the server should log to stderr", l.quote(string(line))))
	})
}
