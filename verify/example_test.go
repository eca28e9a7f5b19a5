package verify_test

import (
	"context"
	"fmt"
	"log"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

func Example() {
	ctx := context.Background()
	v, err := verify.New(verify.Options{})
	if err != nil {
		log.Fatal(err)
	}
	pins, err := lock.Read(lock.FileName)
	if err != nil {
		log.Fatal(err)
	}
	for _, pin := range pins {
		// Signatures, ledger and status come before the server is started.
		release, err := v.Check(ctx, pin)
		if err != nil {
			log.Fatal(err)
		}
		target, err := v.Target(release)
		if err != nil {
			log.Fatal(err)
		}
		listings, err := capture.List(ctx, target, capture.Options{})
		if err != nil {
			log.Fatal(err)
		}
		problems, _ := release.Compare(listings...)
		for _, p := range problems {
			fmt.Println(p.Code, p.Kind, p.Name)
		}
	}
}
