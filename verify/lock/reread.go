package lock

import (
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

// maxRereads bounds how often [Retry] starts again because the lockfile was rewritten.
const maxRereads = 20

// A revision tells one state of a lockfile from another. It is zero in a pin that was not read from one.
type revision struct {
	modified time.Time
	digest   manifest.Digest
}

// Retry calls check with the pin. If that fails and the lockfile has been rewritten since the pin was
// read, it calls check again with the pin that is there now. It returns the last pin and error.
//
// A pin, its evidence and its allowance are separate files, and readers take no lock. So a check
// that overlaps the end of "assay pin" may see the old pin with the new files.
func Retry(pin Pin, check func(Pin) error) (Pin, error) {
	err := check(pin)
	for tries := 0; err != nil && tries < maxRereads && !pin.revision.digest.IsZero(); tries++ {
		// A lockfile that cannot be read any more has no better pin to offer.
		pins, _ := Read(pin.File)
		now, found := Lookup(pins, pin.Name)
		if !found || now.revision.digest == pin.revision.digest && now.revision.modified.Equal(pin.revision.modified) {
			break
		}
		pin = now
		err = check(pin)
	}
	return pin, err
}
