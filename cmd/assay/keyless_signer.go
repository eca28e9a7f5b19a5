package main

import (
	"context"

	"github.com/assay-mcp/assay/signing"
)

// A signer makes Sigstore bundles as one identity, with a key or keyless.
type signer struct {
	identity signing.Identity
	sign     func([]byte) ([]byte, error)
}

func (a *app) signer(ctx context.Context, k keylessFlags) (signer, error) {
	if !k.on {
		key, err := a.signingKey(ctx)
		if err != nil {
			return signer{}, err
		}
		return signer{key.Identity(), key.Sign}, nil
	}
	s, err := a.keylessSigner(ctx, k)
	if err != nil {
		return signer{}, err
	}
	return signer{s.Identity(), func(data []byte) ([]byte, error) {
		bundle, err := s.Sign(ctx, data)
		return bundle, sigstoreError(err)
	}}, nil
}
