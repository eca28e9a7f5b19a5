package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Suspect is a destination that a responder asks about, and what the guards know of it.
type Suspect struct {
	Host string `json:"host"`
	// Mark is what stands for it in an [Event].
	Mark string `json:"mark,omitempty"`
	// LastSeen is zero if no call that is remembered has named it.
	LastSeen time.Time `json:"lastSeen,omitzero"`
}

// Recall says whether calls to a server have named a destination: a host, a URL or a mail address.
func Recall(v *verify.Verifier, pin lock.Pin, destination string) (Suspect, error) {
	destination = strings.TrimPrefix(strings.TrimSpace(destination), "@")
	s := Suspect{Host: cmp.Or(slices.Collect(hostsIn(destination, true))...)}
	if s.Host == "" {
		return s, fmt.Errorf("%.80q is not a host, a URL or a mail address", destination)
	}
	if _, err := readMarkKey(v.Home()); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	b, err := loadBaseline(v.Home(), pin.Name)
	if err != nil {
		return s, err
	}
	s.Mark = markOf(b.key, s.Host)
	if seen, known := b.Destinations[s.Mark]; known {
		s.LastSeen = time.Unix(seen, 0).UTC()
	}
	return s, nil
}
