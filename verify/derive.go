package verify

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// maxReasons bounds the message about a document that spells out no launch.
const maxReasons = 4

// DeriveLaunch returns the launch that a server.json spells out, or says why there is none. Nobody
// has vouched for the document, so the launch gets the given variables and headers, and none that
// the document names. A package comes before a remote, unless there are headers.
func DeriveLaunch(d launch.Document, env []string, headers []lock.Header) (lock.Launch, error) {
	l, err := deriveLaunch(d, func(launch.Package) []string { return env })
	if url := firstURL(d); len(headers) > 0 && url != "" {
		l, err = lock.Launch{URL: url}, nil
	}
	if err != nil {
		return l, err
	}
	if l.IsZero() {
		return l, whyNoLaunch(d)
	}
	l.Headers = headers
	if l.URL != "" {
		l.Env = env
	}
	return l, l.Check()
}

// deriveLaunch returns the first launch that the document spells out in full. It returns the zero launch if the
// document has nothing of a kind that Assay starts, and an error if a package has a part that cannot be kept.
func deriveLaunch(d launch.Document, variables func(launch.Package) []string) (lock.Launch, error) {
	var refused []launch.PackageVersion
	var refusal error
	for _, p := range d.Packages {
		// The next variant of a refused package may well be the one with more rights.
		if p.CheckStartable() != nil || slices.ContainsFunc(refused, p.PackageVersion().SamePackage) {
			continue
		}
		env := slices.Compact(slices.Sorted(slices.Values(variables(p))))
		command, err := p.Command(env)
		if err == nil {
			return lock.Launch{Command: command, Env: env}, nil
		}
		refused = append(refused, p.PackageVersion())
		if refusal != nil {
			continue
		}
		refusal = fmt.Errorf("no launch is derived from the document, since %w; give one with -- COMMAND", err)
		if errors.Is(err, launch.ErrNeedsArguments) {
			start, _ := p.Start(env)
			refusal = fmt.Errorf("%w; end the command with: -- %s ARGUMENTS", err, lock.Launch{Command: start})
		}
	}
	if url := firstURL(d); url != "" {
		return lock.Launch{URL: url}, nil
	}
	return lock.Launch{}, refusal
}

func firstURL(d launch.Document) string {
	for _, r := range d.Remotes {
		if url, err := r.FixedURL(); err == nil {
			return url
		}
	}
	return ""
}

// whyNoLaunch explains why [deriveLaunch] has returned the zero launch.
func whyNoLaunch(d launch.Document) error {
	var reasons []string
	for _, p := range d.Packages {
		reasons = append(reasons, fmt.Sprint(p.CheckStartable()))
	}
	for _, r := range d.Remotes {
		_, err := r.FixedURL()
		reasons = append(reasons, fmt.Sprint(err))
	}
	reasons = slices.Compact(reasons)
	if len(reasons) == 0 {
		reasons = []string{"it names no package and no remote"}
	}
	reasons = reasons[:min(len(reasons), maxReasons)]
	return fmt.Errorf("%s; import it alone, with -- COMMAND or --url URL", strings.Join(reasons, "; "))
}
