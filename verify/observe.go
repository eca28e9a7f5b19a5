package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/sandbox"
)

// maxNamedFields limits the message about a server whose two listings differ.
const maxNamedFields = 20

// Observe lists a server twice, and returns what it lists in all protocol versions. Unless o names the client's
// capabilities, that includes what the server lists only for clients that have some. Its error is a [*Problem]. If the
// two listings differ, no pin could ever match the server. The code is then [Changed], the message names the fields
// that differ, and the first listing is returned as well.
func Observe(ctx context.Context, target capture.Target, o capture.Options) (manifest.Listing, error) {
	var all manifest.Listing
	survey, err := capture.TakeSurvey(ctx, target, o)
	if err != nil {
		return all, listingProblem(err)
	}
	for _, listing := range slices.Concat(survey.First, survey.Capable) {
		all.Greetings = append(all.Greetings, listing.Greetings...)
		all.Definitions = append(all.Definitions, listing.Definitions...)
	}
	all = all.SpelledAs(nil)
	var fields []string
	for i, first := range survey.First {
		fields = append(fields, unstableFields(first, survey.Again[i].SpelledAs(first.Definitions))...)
	}
	if len(fields) == 0 {
		return all, nil
	}
	slices.Sort(fields)
	fields = slices.Compact(fields)
	if len(fields) > maxNamedFields {
		fields = append(fields[:maxNamedFields], fmt.Sprintf("and %d more", len(fields)-maxNamedFields))
	}
	return all, problemf(Changed,
		"the server answered differently when asked twice, so no pin could match these: %s", strings.Join(fields, "; "))
}

func listingProblem(err error) *Problem {
	if twice, ok := errors.AsType[*capture.DuplicateError](err); ok {
		return duplicateProblem(twice.Kind, twice.Name)
	}
	if sandbox.IsUnavailable(err) {
		return problemf(Unconfined, "%v", err)
	}
	return problemf(Unreachable, "%v", err)
}

func unstableFields(first, again manifest.Listing) (fields []string) {
	for _, c := range diff.Listings(first, again) {
		if c.Op != diff.Changed {
			fields = append(fields, describe(c.Kind, c.Name)+", which comes and goes")
			continue
		}
		for _, f := range c.Fields {
			fields = append(fields, fmt.Sprintf("%.200s of %s", f.Pointer, describe(c.Kind, c.Name)))
		}
	}
	return fields
}
