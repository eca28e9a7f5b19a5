package trustroot

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

func TestHeldLockStopsNoUpdateAndHidesNoRollback(t *testing.T) {
	c := newClient(t)
	later := time.Now().Add(48 * time.Hour)
	older := c.publish("one", later)
	c.publish("two", later)
	c.gets("two")

	held := flock.New(filepath.Join(c.Cache, c.Fingerprint().Hex(), "lock"))
	must(0, held.Lock())
	defer held.Close()
	c.age(true)
	c.publish("three", later)
	c.gets("three")

	c.age(true)
	c.serve(older)
	_ = c.refuses("version")
}
