package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

// Attach pushes a release's artifact, and attaches its approval. Without a referrers API, this and
// [Remote.Detach] rewrite a tag, so only one call for a release may run at a time.
func (r *Remote) Attach(ctx context.Context, ref manifest.Ref, e ledger.Evidence) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	repository, artifact := r.host.Repo(r.prefix, Repository(ref.Name)), Artifact(e.Manifest)
	referrer, subject := artifact.Referrer(e.Approval), repository.Digest(artifact.descriptor.Digest.String())
	if err := r.push(ctx, repository.Tag(Tag(ref.Version)), artifact); err != nil {
		return err
	}
	if err := r.push(ctx, repository.Digest(referrer.descriptor.Digest.String()), referrer); err != nil {
		return err
	}
	return r.updateReferrers(ctx, subject, func(listed []v1.Descriptor) []v1.Descriptor {
		if slices.ContainsFunc(listed, func(d v1.Descriptor) bool { return d.Digest == referrer.descriptor.Digest }) {
			return listed
		}
		return append(listed, referrer.descriptor)
	})
}

// Detach removes every approval from an artifact, including one that a restored ledger no longer has.
func (r *Remote) Detach(ctx context.Context, server manifest.Name, artifact manifest.Digest) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	repository := r.host.Repo(r.prefix, Repository(server))
	subject := repository.Digest(artifact.String())
	listed, err := r.referrers(ctx, subject)
	if isDenied(err) {
		// The release may have been withdrawn before its repository was made. A denial does not show that there is no
		// approval, so an empty image makes the repository, and then the list must be readable.
		empty := newImage(blobType, []byte(emptyConfig), "", nil, nil)
		if err = r.push(ctx, repository.Digest(empty.descriptor.Digest.String()), empty); err == nil {
			listed, err = r.referrers(ctx, subject)
		}
	}
	if err != nil {
		return err
	}
	var undeleted error
	unwanted := map[v1.Hash]bool{}
	for _, d := range listed {
		at := repository.Digest(d.Digest.String())
		if unwanted[d.Digest], err = r.isApproval(ctx, at); err != nil {
			return err
		}
		if unwanted[d.Digest] {
			undeleted = errors.Join(undeleted, remote.Delete(at, r.options(ctx)...))
		}
	}
	if err := r.updateReferrers(ctx, subject, func(listed []v1.Descriptor) []v1.Descriptor {
		return slices.DeleteFunc(listed, func(d v1.Descriptor) bool { return unwanted[d.Digest] })
	}); err != nil {
		// Many registries have deleting turned off. That matters only if an approval stays listed.
		return errors.Join(err, undeleted)
	}
	return nil
}

// isApproval reads the referrer itself, because not every list of referrers has the annotations.
// A missing referrer counts as an approval that an earlier attempt deleted but left in the list.
func (r *Remote) isApproval(ctx context.Context, at name.Digest) (bool, error) {
	found, err := remote.Get(at, r.options(ctx)...)
	if hasStatus(err, http.StatusNotFound) {
		return true, nil
	}
	var m v1.Manifest
	if err == nil {
		err = json.Unmarshal(found.Manifest, &m)
	}
	return m.Annotations[predicateAnnotation] == ledger.ApprovalPredicateType, err
}

// updateReferrers succeeds once update neither adds to nor removes from the referrers that a client would find.
// If it does, the list under the fallback tag is rewritten once.
func (r *Remote) updateReferrers(
	ctx context.Context, subject name.Digest, update func([]v1.Descriptor) []v1.Descriptor,
) error {
	for rewritten := false; ; rewritten = true {
		listed, err := r.referrers(ctx, subject)
		if err != nil {
			return err
		}
		wanted := update(append([]v1.Descriptor{}, listed...))
		if len(wanted) == len(listed) {
			return nil
		}
		if rewritten {
			return fmt.Errorf("the OCI registry's referrers of %s are not as they should be", subject)
		}
		data, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: wanted})
		if err != nil {
			return err
		}
		if err := remote.Put(fallbackTag(subject), rawManifest{data, types.OCIImageIndex},
			r.options(ctx)...); err != nil {
			return err
		}
	}
}

const (
	maxReferrerPages = 1000
	// maxReferrerBytes bounds all pages of one list together.
	maxReferrerBytes = 16 << 20
)

// referrers returns the whole list, or an error. The OCI client's own call reads only the first page.
func (r *Remote) referrers(ctx context.Context, subject name.Digest) ([]v1.Descriptor, error) {
	repository := subject.Context()
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, repository)
	if err != nil {
		return nil, err
	}
	scopes := []string{repository.Scope(transport.PullScope)}
	signedIn, err := transport.NewWithContext(ctx, r.host, auth, r.transport, scopes)
	if err != nil {
		return nil, err
	}
	client := outbound.ClientWith(signedIn)
	client.CheckRedirect = outbound.CheckRedirect
	path := "/v2/" + repository.RepositoryStr() + "/referrers/" + subject.DigestStr()
	next := &url.URL{Scheme: r.host.Scheme(), Host: r.host.RegistryStr(), Path: path}

	var all []v1.Descriptor
	limit := int64(maxReferrerBytes)
	for number := range maxReferrerPages {
		page, err := readReferrerPage(ctx, client, next, limit)
		switch {
		case err != nil:
			return nil, fmt.Errorf("cannot list the referrers of %s: %w", subject, err)
		case page.unsupported && number == 0:
			return r.taggedReferrers(ctx, subject)
		case page.unsupported:
			return nil, fmt.Errorf("page %d of the referrers of %s is missing", number+1, subject)
		}
		all, next, limit = append(all, page.referrers...), page.next, limit-page.size
		if next == nil {
			return all, nil
		}
	}
	return nil, fmt.Errorf("the referrers of %s go on past the limit of %d pages", subject, maxReferrerPages)
}

type referrerPage struct {
	// unsupported is true if the registry has no referrers API.
	unsupported bool
	referrers   []v1.Descriptor
	size        int64
	// next is nil on the last page.
	next *url.URL
}

func readReferrerPage(ctx context.Context, client *http.Client, at *url.URL, limit int64) (referrerPage, error) {
	var page referrerPage
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, at.String(), nil)
	if err != nil {
		return page, err
	}
	req.Header.Set("Accept", string(types.OCIImageIndex))
	resp, err := client.Do(req)
	if err != nil {
		return page, err
	}
	defer resp.Body.Close()
	err = transport.CheckError(resp, http.StatusOK, http.StatusNotFound, http.StatusBadRequest,
		http.StatusNotAcceptable)
	if err != nil {
		return page, err
	}
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	if resp.StatusCode != http.StatusOK || mediaType != string(types.OCIImageIndex) {
		return referrerPage{unsupported: true}, nil
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return page, err
	}
	page.size = int64(len(data))
	if page.size > limit {
		return page, fmt.Errorf("the list is larger than the limit of %d bytes", maxReferrerBytes)
	}
	var index v1.IndexManifest
	if err := json.Unmarshal(data, &index); err != nil {
		return page, err
	}
	page.referrers = index.Manifests
	page.next, err = nextPage(resp.Request.URL, strings.Join(resp.Header.Values("Link"), ","))
	return page, err
}

// nextPage reads a Link header (RFC 8288). It returns nil if no link has the relation "next".
func nextPage(current *url.URL, header string) (*url.URL, error) {
	before, links, found := strings.Cut(header, "<")
	malformed := fmt.Errorf("its Link header %.200q is malformed", header)
	if strings.Trim(before, " \t,") != "" {
		return nil, malformed
	}
	if !found {
		return nil, nil
	}
	for link := range strings.SplitSeq(links, "<") {
		target, parameters, closed := strings.Cut(link, ">")
		// The parameters of a link are written like those of a media type.
		_, values, err := mime.ParseMediaType("link" + strings.TrimRight(parameters, " \t,"))
		if !closed || err != nil || values["rel"] == "" {
			return nil, malformed
		}
		if !slices.Contains(strings.Fields(strings.ToLower(values["rel"])), "next") {
			continue
		}
		next, err := current.Parse(target)
		if err == nil && next.Hostname() != current.Hostname() {
			return nil, fmt.Errorf("its next page is on another host, %.200q", next.Host)
		}
		return next, err
	}
	return nil, nil
}

// fallbackTag names the list of referrers in a registry that has no referrers API.
func fallbackTag(subject name.Digest) name.Tag {
	return subject.Context().Tag(strings.Replace(subject.DigestStr(), ":", "-", 1))
}

func (r *Remote) taggedReferrers(ctx context.Context, subject name.Digest) ([]v1.Descriptor, error) {
	found, err := remote.Get(fallbackTag(subject), r.options(ctx)...)
	if hasStatus(err, http.StatusNotFound) {
		return nil, nil
	}
	var index v1.IndexManifest
	if err == nil {
		err = json.Unmarshal(found.Manifest, &index)
	}
	return index.Manifests, err
}
