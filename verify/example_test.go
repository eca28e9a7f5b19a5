package verify_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

// This makes the decision of "assay verify" for the lockfile in the working folder.
func Example() {
	if err := verifyLockfile(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func verifyLockfile(ctx context.Context) error {
	v, err := verify.New(verify.Options{})
	if err != nil {
		return err
	}
	pins, err := lock.Read(lock.FileName)
	if err != nil {
		return err
	}
	if len(pins) == 0 {
		return errors.New("nothing is pinned")
	}
	for _, pin := range pins {
		// The signatures, the ledger and the status are checked before the server is started.
		release, err := v.Check(ctx, pin)
		if err != nil {
			return err
		}
		target, err := v.Target(release)
		if err != nil {
			return err
		}
		listings, err := capture.List(ctx, target, capture.Options{})
		if err != nil {
			return err
		}
		if problems, _ := release.Compare(listings...); len(problems) > 0 {
			return fmt.Errorf("%s: %w", pin.Name, &problems[0])
		}
	}
	return nil
}
