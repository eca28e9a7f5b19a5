// Package source downloads the archive of a server's own package, and its provenance, for a reviewer to see.
//
// It runs on the publisher's machine, because the registry fetches nothing. npm and uv say where the package is, so
// their own configuration applies. Nothing is installed or run, and each archive is checked against the code lock.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	timeout          = 10 * time.Minute
	maxMetadataBytes = 32 << 20
)

// errUnavailable means that trying again would not help, so a release is submitted without the file.
var errUnavailable = errors.New("it is not available")

var errHashChanged = errors.New("the mirror's archive does not have the locked hash; " +
	"it has changed since the capture, so find out why before you capture it again")

// A locator finds the files of one package.
type locator interface {
	archive(ctx context.Context) ([]byte, error)
	// provenance returns a Sigstore bundle, or nil if the package has none. It is called after archive.
	provenance(ctx context.Context) ([]byte, error)
}

// Archive returns the archive of the lock's own package. An image has none.
func Archive(ctx context.Context, store *codelock.Store, lock *manifest.Code) (archive []byte, err error) {
	err = locate(ctx, store, lock, func(ctx context.Context, l locator) (err error) {
		archive, err = checkedArchive(ctx, lock, l)
		return err
	})
	return archive, err
}

// Attach adds the archive of the lock's own package, and its provenance, to a push. If one is too large, unreadable or
// refused by the mirror, Attach warns and leaves it out, which the reviewer sees. Any other failure is an error,
// because a release cannot be completed later.
func Attach(
	ctx context.Context, store *codelock.Store, push *model.Push, lock *manifest.Code, warn func(string),
) error {
	tolerate := func(what string, err error) error {
		if errors.Is(err, errUnavailable) {
			warn(fmt.Sprintf("the reviewer will not see the %s of %s, because %v", what, lock, err))
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot get the %s of %s for the reviewer: %w", what, lock, err)
		}
		return nil
	}
	return locate(ctx, store, lock, func(ctx context.Context, l locator) error {
		archive, err := checkedArchive(ctx, lock, l)
		if err := tolerate("archive", err); err != nil {
			return err
		}
		push.Archive = archive
		bundle, err := l.provenance(ctx)
		if len(bundle) > model.MaxProvenanceBytes {
			bundle, err = nil, errTooLarge(model.MaxProvenanceBytes)
		}
		push.Provenance = bundle
		return tolerate("provenance", err)
	})
}

// locate calls f with the locator of the lock's package, unless there is no lock or it locks an image.
func locate(
	ctx context.Context, store *codelock.Store, lock *manifest.Code, f func(context.Context, locator) error,
) error {
	if lock == nil || lock.Ecosystem == manifest.OCI {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return store.InWorkspace(func(w codelock.Workspace) error {
		if lock.Ecosystem == manifest.NPM {
			return f(ctx, npmPackage{w, lock})
		}
		return f(ctx, &pythonPackage{Workspace: w, lock: lock})
	})
}

func checkedArchive(ctx context.Context, lock *manifest.Code, l locator) ([]byte, error) {
	archive, err := l.archive(ctx)
	if err != nil {
		return nil, err
	}
	if !codediff.IsLockedArchive(lock, archive) {
		return nil, errHashChanged
	}
	if err := codediff.CheckArchive(lock, archive); err != nil {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	return archive, nil
}

// download reads a URL, and signs in with any user name and password in it.
func download(ctx context.Context, from *url.URL, accept string, limit int) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", accept)
	resp, err := outbound.RedirectingClient(0).Do(req)
	if err != nil {
		// The outer error repeats the URL, which may hold a token.
		return nil, fmt.Errorf("cannot reach %s: %w", from.Host, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusOK:
		return readAtMost(resp.Body, limit)
	case status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		return nil, fmt.Errorf("%w: %s answers HTTP %d", errUnavailable, from.Host, status)
	}
	return nil, fmt.Errorf("%s answers HTTP %d; try again later", from.Host, resp.StatusCode)
}

func readArchiveFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readAtMost(f, codediff.MaxArchiveBytes)
}

func readAtMost(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(data) > limit {
		return nil, errTooLarge(limit)
	}
	return data, err
}

func errTooLarge(limit int) error {
	return fmt.Errorf("%w: it is larger than the limit of %d bytes", errUnavailable, limit)
}
