package curate

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/outbound"
)

// imageTimeout bounds the requests about one image. They fetch no layer.
const imageTimeout = time.Minute

// confidentialOnly refuses plain HTTP except on loopback, because anyone on the way could choose the digest.
type confidentialOnly struct{ http.RoundTripper }

func (t confidentialOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if !outbound.IsConfidential(r.URL) {
		return nil, fmt.Errorf("%s is not asked over plain HTTP", r.URL.Host)
	}
	return t.RoundTripper.RoundTrip(r)
}

// imageOptions use Docker's own logins.
func imageOptions(ctx context.Context) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithTransport(confidentialOnly{outbound.NewTransport()}),
		remote.WithRetryBackoff(remote.Backoff{Steps: 1}),
	}
}

func errImage(reference string, err error) error {
	return fmt.Errorf(`%w: cannot read the image %.200q from its registry; check its name, the network and your `+
		`"docker login", and try again (%.400s)`, codelock.ErrUnavailable, reference, err.Error())
}

func fetchImage(ctx context.Context, reference string) (*remote.Descriptor, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, fmt.Errorf("%.200q is not the name of an image", reference)
	}
	found, err := remote.Get(parsed, imageOptions(ctx)...)
	if err != nil {
		return nil, errImage(reference, err)
	}
	return found, nil
}

// lockImage asks the image's registry only if the document gives no digest.
func lockImage(ctx context.Context, p launch.Package) (code *manifest.Code, err error) {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	v := p.PackageVersion()
	if v.Digest == "" {
		found, err := fetchImage(ctx, v.Name+":"+v.Version)
		if err != nil {
			return nil, err
		}
		v.Digest = found.Digest.String()
	}
	_, path, _ := strings.Cut(v.Name, "/")
	code = &manifest.Code{Ecosystem: manifest.OCI, Name: path, Version: v.Version}
	if code.Image, err = manifest.ParseDigest(v.Digest); err != nil {
		return nil, err
	}
	return code, code.Check()
}

// describeImage names an image by its tag and its digest. Its version is the tag if that is one, or else its label's.
func describeImage(ctx context.Context, spec codelock.Spec) (published, error) {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	found, err := fetchImage(ctx, spec.Name)
	if err != nil {
		return published{}, err
	}
	// The labels only describe the image, so one without them, or for other platforms, is locked all the same.
	var labels map[string]string
	if image, err := found.Image(); err == nil {
		if config, err := image.ConfigFile(); err == nil {
			labels = config.Config.Labels
		}
	}
	tagged, _, _ := strings.Cut(spec.Name, "@")
	p := published{
		identifier: tagged + "@" + found.Digest.String(), description: labels["org.opencontainers.image.description"],
	}
	for _, version := range []string{labels["org.opencontainers.image.version"], imageVersion(tagged).Version} {
		if canonical(manifest.Version(version)) != "" {
			p.version = version
		}
	}
	return p, nil
}

func imageVersion(reference string) launch.PackageVersion {
	return launch.Package{Registry: launch.OCI, Identifier: reference}.PackageVersion()
}

// newestImage returns the reference to follow from an image: the highest tag of the same form if its tag is a version
// such as 1.4.0 or 1.4.0-slim, and otherwise the same tag. An image without a tag stays at its digest.
func newestImage(ctx context.Context, reference string) (string, error) {
	tagged, _, _ := strings.Cut(reference, "@")
	repository, isTagged := strings.CutSuffix(tagged, ":"+imageVersion(reference).Version)
	if !isTagged {
		return reference, nil
	}
	best := imageVersion(reference).Version
	if canonical(manifest.Version(best)) == "" {
		return tagged, nil
	}
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	parsed, err := name.NewRepository(repository)
	tags, listErr := remote.List(parsed, imageOptions(ctx)...)
	if err := cmp.Or(err, listErr); err != nil {
		return "", errImage(repository, err)
	}
	form := func(tag string) string {
		number, variant, _ := strings.Cut(tag, "-")
		return strings.Repeat(".", strings.Count(number, ".")) + variant
	}
	for _, tag := range tags {
		if order, _ := manifest.Version(tag).Compare(manifest.Version(best)); order > 0 && form(tag) == form(best) {
			best = tag
		}
	}
	return repository + ":" + best, nil
}
