package signing

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/sigstore/sigstore/pkg/signature/kms"
	"github.com/sigstore/sigstore/pkg/signature/options"

	"github.com/assay-mcp/assay/signing/lazy"
)

// kmsTimeout bounds one run of a plugin. A registry signs while it holds the ledger's lock.
const kmsTimeout = 15 * time.Second

var (
	// The scheme becomes part of a program's name, so it must not be able to hold a path.
	kmsReference = lazy.Regexp(`^([a-zA-Z0-9][a-zA-Z0-9_-]{0,63})://.`)
	errInKMS     = errors.New("this key is in a KMS, and cannot be exported")
)

// OpenKMS returns the P-256 key that a reference such as "NAME://KEY" names. The program
// sigstore-kms-NAME, which must be on PATH, is run once now and once for each signature, each time
// for at most 15 seconds. The context bounds only this call.
func OpenKMS(ctx context.Context, ref string) (*Key, error) { return openKMS(ctx, ref, kmsTimeout) }

func openKMS(ctx context.Context, ref string, timeout time.Duration) (*Key, error) {
	match := kmsReference().FindStringSubmatch(ref)
	if match == nil {
		return nil, errors.New("not a KMS reference: want NAME://KEY, for the plugin sigstore-kms-NAME")
	}
	p := plugin{"sigstore-kms-" + match[1], timeout}
	// The library would hand this context's deadline to every later run.
	remote, err := kms.Get(context.WithoutCancel(ctx), ref, crypto.SHA256)
	if errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("the KMS plugin %s is not on PATH, and Assay has no KMS built in", p.name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	public, err := callPlugin(ctx, p, func(ctx context.Context) (crypto.PublicKey, error) {
		return remote.PublicKey(options.WithContext(ctx))
	})
	if err != nil {
		return nil, err
	}
	identity, err := identityOf(public)
	if err != nil {
		return nil, fmt.Errorf("the key of %s is %w", p.name, err)
	}
	verifier, err := identity.verifier()
	if err != nil {
		return nil, err
	}
	sign := func(ctx context.Context, data []byte) ([]byte, error) {
		sig, err := callPlugin(ctx, p, func(ctx context.Context) ([]byte, error) {
			return remote.SignMessage(bytes.NewReader(data), options.WithContext(ctx))
		})
		// A KMS may point the same name at a new key. Signatures by that key must not reach the ledger.
		if err == nil && verifier.VerifySignature(bytes.NewReader(sig), bytes.NewReader(data)) != nil {
			return nil, fmt.Errorf("%s did not sign with %s; name one version of the key in the reference",
				p.name, identity)
		}
		return sig, err
	}
	return &Key{identity: identity, public: public, sign: sign}, nil
}

type plugin struct {
	name    string
	timeout time.Duration
}

// callPlugin returns as soon as the time is up. The library kills a slow plugin, but then waits for any child process
// that keeps its output open.
func callPlugin[T any](ctx context.Context, p plugin, call func(context.Context) (T, error)) (none T, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("no answer within %s", p.timeout))
	defer cancel()
	var value T
	done := make(chan error, 1)
	go func() {
		// The library dereferences a nil pointer if the answer lacks a member.
		defer func() {
			if recover() != nil {
				done <- errors.New("its answer is incomplete")
			}
		}()
		var err error
		value, err = call(ctx)
		done <- err
	}()
	select {
	case err = <-done:
		if err == nil {
			return value, nil
		}
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return none, fmt.Errorf("%s: %w", p.name, err)
}
